"""The three ways to a manifest and its static plan: a list of GPUs, a stored plan, and an inventory's pool."""

import json
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from ansible_collections.farfleet.node.plugins.module_utils.concerns.scheduler_config.record import BY_BOARD, BY_MODEL
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu import description
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import Gpu
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import (
    Manifest,
    parse_manifest,
    read_manifest,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.schemas import require_none
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import PlanOptions
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.services.devices import model_in_plan
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.slips import slips
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.workloads import plan_manifest
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.survey import Survey
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import host_list

from ..drawing.progress import planning_progress
from ..inventory import ansible_runs
from ..inventory.options import AnsibleOptions
from ..inventory.pool_plan import SurveyedPool, survey_pool
from .devices import Strategy, card_found, card_named
from .planned import PlannedWork
from .stored import read_planned, unserved


@dataclass(frozen=True)
class Source:
    manifest: Manifest
    # None for a manifest that is written in the inventory.
    path: Path | None
    # Planning comes second, so that its faults can be named together with those of the work.
    plan: Callable[[], PlannedWork]


def from_gpus(path: Path, gpu_list: str, strategy: Strategy, warn: Callable[[str], None]) -> Source:
    gpus, manifest = [replace(gpu, strategy=strategy) for gpu in parse_gpu_list(gpu_list)], read_manifest(path)
    for slip in slips(manifest.tasks, manifest.services, (gpu.model for gpu in gpus)):
        warn(str(slip))
    # A board's name says more than its model: an H20 is planned as an H100-96GB, but has types of its own.
    names = [re.split("[:/]", entry)[0].strip() for entry in gpu_list.split(",") for _ in parse_gpu_list(entry)]
    cards = [card_named(name, gpu.model, strategy) for name, gpu in zip(names, gpus, strict=True)]

    def plan() -> PlannedWork:
        with planning_progress() as progress:
            planned = plan_manifest(manifest, gpus, PlanOptions(static=True, progress=progress))
        return PlannedWork(manifest.name or path.stem, manifest, list(zip(planned.gpus, cards, strict=True)))

    return Source(manifest, path, plan)


def from_plan_file(path: Path, plan: Path, strategy: Strategy) -> Source:
    manifest = read_manifest(path)
    return Source(manifest, path, lambda: read_planned(plan, manifest, manifest.name or path.stem, strategy))


def from_inventory(
    ansible: AnsibleOptions, name: str | None, strategy: Strategy | None, warn: Callable[[str], None], *, slurm: bool
) -> Source:
    """`strategy` is for the hosts that declare none."""
    with tempfile.TemporaryDirectory(prefix="farfleet-") as folder:
        told = Path(folder, "manifest.json")
        asking = ansible.with_flags(f"--extra-vars={json.dumps({'farfleet_survey_manifest_to': str(told)})}")
        pool = survey_pool(asking, name, warn)
        declared = json.loads(told.read_text())
    path = Path(declared) if isinstance(declared, str) else None
    manifest = read_manifest(path) if path else parse_manifest(Document(declared, "farfleet_reconcile.workload"))
    if not pool.plan.figures.static:
        raise InvalidInput(
            "it has `mode: run`, so farfleet starts its tasks itself, and an export would run them twice",
            where=f"pool {pool.name}",
            remedy="Set `mode: static` in its `farfleet_reconcile`.",
        )
    if pool.behind:
        warn(f"this plan is not yet applied to {host_list(pool.behind)}. Run site.yml before you start the work.")
    surveys = {host: pool.surveys.get(host, Survey(host)) for host in pool.plan.stamps}
    strategies = {} if slurm else _strategies(surveys, strategy, warn)
    return Source(manifest, path, lambda: _on_hosts(pool, manifest, surveys, strategies, ansible if slurm else None))


def _strategies(
    surveys: Mapping[str, Survey], given: Strategy | None, warn: Callable[[str], None]
) -> dict[str, Strategy]:
    schedulers = {host: survey.membership.scheduler for host, survey in surveys.items()}
    declared = {
        host: cast(Strategy, each.mig_strategy) for host, each in schedulers.items() if each and each.mig_strategy
    }
    if given and (others := [host for host, strategy in declared.items() if strategy != given]):
        cause = f"another `mig_strategy` is declared for {host_list(others)}"
        raise InvalidInput(cause, where="--strategy", remedy="Leave it out: it is for hosts that declare none.")
    # A host that does not answer tells nothing of its variables, and is most likely as the others are.
    usual = set(declared.values())
    assumed: Strategy = given or (usual.pop() if len(usual) == 1 else "mixed")
    unknown = sorted(surveys.keys() - declared)
    # The planner took `mixed` for a host that answered and declares none.
    strategies = {host: given or ("mixed" if surveys[host].declared else assumed) for host in unknown}
    if unknown and not given:
        warn(
            f"no `farfleet_scheduler.mig_strategy` is known for {host_list(unknown)}, so this assumes "
            f"{' or '.join(sorted(set(strategies.values())))}. The GPU Operator's default is single."
        )
    return declared | strategies


def _on_hosts(
    pool: SurveyedPool,
    manifest: Manifest,
    surveys: Mapping[str, Survey],
    strategies: Mapping[str, Strategy],
    slurm: AnsibleOptions | None,
) -> PlannedWork:
    found = {
        host: {gpu["uuid"]: description.parse(gpu) for gpu in survey.member.answer.gpus}
        for host, survey in surveys.items()
        if survey.member
    }
    types = _slurm_types(slurm, found) if slurm else {}
    gpus = []
    for planned in pool.plan.gpus:
        strategy, gpu = strategies.get(planned.node, "mixed"), found.get(planned.node, {}).get(planned.uuid)
        profiles = {instance.profile for instance in planned.instances}
        card = gpu and card_found(gpu, strategy, types.get(planned.node, BY_BOARD))
        if not card or profiles - card.keys():
            # Its host is sick or away and keeps its share, or its driver now spells a profile otherwise.
            card = card_named(gpu.name if gpu else planned.model, model_in_plan(planned.model, profiles), strategy)
        gpus.append((planned, card))
    work = PlannedWork(pool.plan.workload, manifest, gpus, _common_taints(surveys.values()))
    require_none(unserved(work, f"pool {pool.name}"))
    return work


def _slurm_types(ansible: AnsibleOptions, found: Mapping[str, Mapping[str, Gpu]]) -> dict[str, str]:
    """A node keeps the naming that its gres.conf began with. Only those where that makes a difference are asked."""
    hosts = [
        host
        for host, gpus in found.items()
        if any(card_found(gpu, "mixed", BY_BOARD) != card_found(gpu, "mixed", BY_MODEL) for gpu in gpus.values())
    ]
    answers = ansible_runs.node_info(replace(ansible, limit=",".join(hosts))) if hosts else {}
    require_none(each.as_error() for each in answers.values() if each.status != "ok")
    return {host: each.result["slurm_types"] for host, each in answers.items()}


def _common_taints(surveys: Iterable[Survey]) -> dict[str, str]:
    """A taint on every host reserves the pool for its work. One on some hosts is there to keep work off them."""
    labels = [survey.membership.labels for survey in surveys if survey.member]
    taints = [set(each.taints.items()) if each else set() for each in labels]
    return dict(sorted(set.intersection(*taints))) if taints else {}
