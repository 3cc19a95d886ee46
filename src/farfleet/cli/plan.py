"""`farfleet plan`."""

import json
from pathlib import Path
from typing import Any, Literal

import click
from click.core import ParameterSource

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import Plan
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.core.host import write_atomically
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import read_manifest
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import MAX_EFFORT, PlanOptions
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.slips import slips

from ..drawing.console import show
from ..drawing.gantt import chart_format, write_gantt
from ..drawing.progress import planning_progress
from ..drawing.report import headline, plan_report
from ..inventory.options import AnsibleOptions
from ._ansible import ansible_options
from ._help import examples

_FILE = click.Path(dir_okay=False, path_type=Path)
_OFFLINE_ONLY = ("workload", "gpus", "static", "algorithm", "effort")


@click.command(
    "plan",
    short_help="Work out MIG layouts and a schedule for a manifest.",
    epilog=examples(
        "farfleet plan tasks.yml --gpus H100-80GB:2 --gantt plan.svg",
        "farfleet plan -i inventory --pool batch_nodes --out plans/nightly.json",
    ),
)
@click.argument("workload", type=click.Path(readable=False, path_type=Path), required=False)
@click.option(
    "--gpus",
    metavar="MODEL:N[,...]",
    help="The GPUs to plan for, such as H100-80GB:8,A30:2,L4/no-mig:1. MODEL:4x8 is four nodes of eight.",
)
@click.option("--static", is_flag=True, help="Give each GPU one layout, and never repartition.")
@click.option(
    "--algorithm",
    type=click.Choice(["best", "far"]),
    default="best",
    show_default=True,
    help="best: farfleet's own search. far: only the published FAR algorithm, to compare with. Not for --static.",
)
@click.option(
    "--effort",
    type=click.FloatRange(0, MAX_EFFORT),
    default=1.0,
    show_default=True,
    help="Search this many times as long as usual for a shorter plan.",
)
@ansible_options("Read this inventory's nodes, and plan for their GPUs.")
@click.option("--pool", metavar="NAME", help="Which pool of the inventory, if it has several.")
@click.option("--json", "as_json", is_flag=True, help="Print the plan as JSON.")
@click.option("--out", type=_FILE, help="Write the plan to this file, as JSON.")
@click.option("--gantt", type=_FILE, help="Write a chart to this .svg or .png file.")
def command(
    workload: Path | None,
    gpus: str | None,
    static: bool,
    algorithm: Literal["best", "far"],
    effort: float,
    ansible: AnsibleOptions,
    pool: str | None,
    as_json: bool,
    out: Path | None,
    gantt: Path | None,
) -> None:
    """Work out the MIG layouts and the schedule for the services and tasks in the manifest WORKLOAD, and print them. It
    changes no node and runs no task.

    Give WORKLOAD and --gpus to plan offline. Or give -i to see the plan that site.yml would make for a pool, which is
    the group of hosts that share a manifest in `farfleet_reconcile`.
    """
    _require_writable(workload, out, gantt)
    if ansible.inventory:
        source_of = click.get_current_context().get_parameter_source
        if any(source_of(name) is not ParameterSource.DEFAULT for name in _OFFLINE_ONLY):
            raise click.UsageError(
                "With -i, the workload, the GPUs and how to plan come from farfleet_reconcile. Leave out WORKLOAD,"
                " --gpus, --static, --algorithm and --effort, or leave out -i."
            )
        from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile import plan_file

        from ..inventory.pool_plan import plan_inventory

        plan = plan_inventory(ansible, pool, lambda note: click.echo(f"warning: {note}", err=True))
        # Keep a plan file's order of keys, so that --out writes the same bytes as reconcile, which then leaves it.
        document = json.loads(plan_file.render(plan))
    elif workload is None or gpus is None or pool is not None:
        raise click.UsageError("Give WORKLOAD and --gpus, or -i INVENTORY with an optional --pool.")
    else:
        from ansible_collections.farfleet.node.plugins.plugin_utils.planner.workloads import plan_manifest

        pool_gpus, manifest = parse_gpu_list(gpus), read_manifest(workload)
        for slip in slips(manifest.tasks, manifest.services, (gpu.model for gpu in pool_gpus)):
            click.echo(f"warning: {slip}", err=True)
        with planning_progress() as progress:
            document = plan_manifest(manifest, pool_gpus, PlanOptions(static, algorithm, effort, progress)).to_json()
    _emit(document, as_json, out, gantt)


def _require_writable(workload: Path | None, out: Path | None, gantt: Path | None) -> None:
    """Fail before the search rather than after it."""
    if gantt:
        chart_format(gantt)
    taken = [workload.resolve()] if workload else []
    for path in filter(None, [out, gantt]):
        if path.exists() and not path.is_file():
            raise InvalidInput("this is not a regular file", where=str(path), remedy="For a pipe, use --json.")
        if path.resolve() in taken:
            remedy = "Name another file for the output."
            raise InvalidInput("this would overwrite the workload or the plan", where=str(path), remedy=remedy)
        taken.append(path.resolve())


def _emit(document: dict[str, Any], as_json: bool, out: Path | None, gantt: Path | None) -> None:
    if out:
        write_atomically(out, (json.dumps(document, indent=1) + "\n").encode())
    if as_json:
        click.echo(json.dumps(document))
    if gantt or not as_json:
        plan = Plan.from_json(document)
        if not as_json:
            show(plan_report(plan))
        if gantt:
            write_gantt({headline(plan): plan.gpus}, gantt)
