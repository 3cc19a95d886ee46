"""`farfleet export kubernetes` and `farfleet export sbatch`."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import click

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import (
    FarfleetError,
    InvalidInput,
    InvalidInputs,
)
from ansible_collections.farfleet.node.plugins.module_utils.core.host import write_atomically
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.schemas import require_none

from ..export import sources
from ..export.devices import Strategy
from ..export.kubernetes import Kubernetes
from ..export.planned import PlannedWork
from ..export.sbatch import Sbatch
from ..inventory.options import AnsibleOptions


def export_work(
    format_name: str,
    workload: str | None,
    ansible: AnsibleOptions,
    *,
    gpus: str | None,
    plan: Path | None,
    pool: str | None,
    env_values: bool,
    out: Path | None,
    strategy: Strategy | None = None,
    no_priorities: bool = False,
    mount_dirs: bool = False,
) -> None:
    is_slurm = format_name == "sbatch"
    target = Sbatch() if is_slurm else Kubernetes(not no_priorities, mount_dirs)
    if env_values and out:
        raise click.UsageError(
            "--env-values prints secrets, so it is for a pipe and takes no --out. Leave out one of the two."
        )
    if ansible.inventory:
        if (workload, gpus, plan) != (None, None, None):
            raise click.UsageError(
                "With -i, the workload and its plan come from farfleet_reconcile. Leave out WORKLOAD, --gpus and"
                " --plan, or leave out -i."
            )
        source = sources.from_inventory(ansible, pool, strategy, _warn, slurm=is_slurm)
    elif workload and pool is None and gpus is not None and plan is None:
        source = sources.from_gpus(Path(workload), gpus, strategy or "mixed", _warn)
    elif workload and pool is None and plan and gpus is None:
        source = sources.from_plan_file(Path(workload), plan, strategy or "mixed")
    else:
        raise click.UsageError("Give WORKLOAD with either --gpus or --plan, or -i INVENTORY with an optional --pool.")
    faults = chain(_out_faults(out, [source.path, plan]), target.faults(source.manifest))
    work = _planned(source, faults)
    if env_values:
        click.echo(target.env_values(work).encode(), nl=False)
        return
    text, warnings = target.export(work)
    for warning in warnings:
        _warn(warning)
    if out:
        write_atomically(out, text.encode(), 0o755 if is_slurm else 0o644)
    else:
        click.echo(text.encode(), nl=False)


def _warn(text: str) -> None:
    click.echo(f"warning: {text}", err=True)


def _out_faults(out: Path | None, inputs: Sequence[Path | None]) -> list[InvalidInput]:
    if out and out.exists() and not out.is_file():
        return [InvalidInput("this is not a regular file", where=str(out), remedy="For a pipe, leave out --out.")]
    if out and out.resolve() in [path.resolve() for path in inputs if path]:
        remedy = "Give --out another file."
        return [InvalidInput("this would overwrite the workload or the plan", where=str(out), remedy=remedy)]
    return []


def _planned(source: sources.Source, faults: Iterable[FarfleetError]) -> PlannedWork:
    """Name the plan's faults together with those that are known already."""
    if not (source.manifest.tasks or source.manifest.services):
        where = str(source.path or "farfleet_reconcile.workload")
        raise InvalidInput("there is no task or service to export", where=where, remedy="Add `tasks` or `services`.")
    try:
        work = source.plan()
    except InvalidInput as error:
        require_none(chain(faults, error.errors if isinstance(error, InvalidInputs) else [error]))
        raise
    require_none(faults)
    return work
