"""Checks a manifest, a plan, a mig-parted file or Kubernetes objects, without any host."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.declarations import faults_in
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu.options import RESOURCE_PREFIX
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu.pods import best_fit
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile import plan_file
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.context import Context
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import (
    VariablesLoader,
    read_document,
    read_documents,
    read_text,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import read_manifest
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.guesses import with_guesses
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import PoolGpu
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.sizes import misfits
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.slips import slips

from ..running.taskfile import parse_lines
from .demand import unserved
from .findings import Findings, Level
from .hardware import Gpus


def check_manifest(path: Path, gpus: Gpus | None, findings: Findings) -> None:
    manifest = read_manifest(path)
    for slip in slips(manifest.tasks, manifest.services, gpus or ()):
        findings.add(Level.WARNING, slip)
    if gpus is None:
        return
    pool = [PoolGpu("", index, model) for index, model in enumerate(gpus)]
    # --gpus says nothing of nodes here.
    findings.errors(unserved([replace(each, spare=False) for each in manifest.services], pool, str(path)))
    findings.errors(misfits(with_guesses(manifest.tasks, pool), pool))


def check_task_list(path: Path, findings: Findings) -> None:
    findings.files.add(path)
    parse_lines(read_text(path), path)
    findings.unchecked(
        "this is a FAR task file, for `farfleet run`; whether its scripts exist depends on where it is run", path
    )


def check_plan(path: Path, findings: Findings) -> None:
    document = read_document(path)
    if "hosts" in document.data:
        plan_file.read(path)
        findings.unchecked("whether this plan is current depends on an inventory that names it", path)
    else:
        schemas.require_valid("plan", document)


def check_mig_parted(path: Path, gpus: Gpus | None, findings: Findings) -> None:
    """A file may hold configs for many kinds of card, so `gpus` are checked only if it holds just one."""
    configs = read_document(path).data.get("mig-configs")
    names = list(configs) if isinstance(configs, dict) else []
    fitted = gpus if len(names) == 1 else None
    if gpus and not fitted:
        findings.unchecked("whether a config fits the GPUs depends on the `farfleet_mig` that selects it", path)
    context = Context("", lambda _: None, lambda _: path, lambda _: str(path), fitted)
    for choice in [{"config": str(name)} for name in names] or [{}]:
        findings.errors(faults_in("mig", {"mig_parted": {"file": str(path), **choice}}, context))


def check_pods(path: Path, declarations: Sequence[Mapping[str, Any]], findings: Findings) -> None:
    for document in read_documents(path, VariablesLoader):
        if not declarations and RESOURCE_PREFIX in document.text:
            findings.unchecked("MLU requests are checked against a `farfleet_mlu`, and none was given", path)
        found = best_fit(document, declarations)
        for level, errors in ((Level.ERROR, found.errors), (Level.WARNING, found.warnings)):
            for error in errors:
                findings.add(level, error)
        for note in found.notes:
            findings.add_line(Level.NOTE, note)
