"""`farfleet export`: a node's layout or a plan's work, for other tools."""

import json
from pathlib import Path
from typing import Any

import click
import yaml

from ansible_collections.farfleet.node.plugins.module_utils.concerns.scheduler_config.formats import (
    FORMATS,
    FileOptions,
    render,
)
from ansible_collections.farfleet.node.plugins.module_utils.concerns.scheduler_config.offer import Offer
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import (
    FarfleetError,
    InvalidInput,
    error_of_task,
)
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.hardware.cpu import facts
from ansible_collections.farfleet.node.plugins.module_utils.node import info
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mig.mig_parted import export_config

from ..inventory import ansible_runs
from ..inventory.options import AnsibleOptions
from ._ansible import ansible_options
from ._help import examples

MIG_PARTED = "mig-parted"
DEFAULT_CONFIG_NAME = "current"
NODE_FORMATS = (*FORMATS, MIG_PARTED)
WORK_FORMATS = ("kubernetes", "sbatch")
# The formats that take each option.
ONLY_FOR = {
    "name": (MIG_PARTED,),
    "as_json": NODE_FORMATS,
    **dict.fromkeys(("gpus", "plan", "pool", "env_values", "out"), WORK_FORMATS),
    **dict.fromkeys(("strategy", "no_priorities", "mount_dirs"), ("kubernetes",)),
}
_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)


@click.command(
    "export",
    short_help="Print a node's layout, or planned work, for another tool.",
    epilog=examples(
        "sudo farfleet export slurm",
        "farfleet export mig-parted gpu-07 -i inventory",
        "farfleet export kubernetes tasks.yml --gpus H100-80GB:2 --out jobs.yml",
    ),
)
@click.argument(
    "format_name", type=click.Choice([*NODE_FORMATS, *WORK_FORMATS], case_sensitive=False), metavar="FORMAT"
)
@click.argument("subject", required=False, metavar="[HOST | WORKLOAD]")
@ansible_options("Read HOST, or a pool's plan, from this inventory's nodes.")
@click.option("--name", help=f"The name of the mig-parted config.  [default: {DEFAULT_CONFIG_NAME}]")
@click.option("--json", "as_json", is_flag=True, help="Print a node's configuration as JSON.")
@click.option("--gpus", metavar="MODEL:N[,...]", help="Plan WORKLOAD for these GPUs, with one layout for each.")
@click.option("--plan", type=_FILE, help="Use this plan of WORKLOAD, from `farfleet plan --static --out`.")
@click.option("--pool", metavar="NAME", help="Which pool of the inventory, if it has several.")
@click.option(
    "--strategy",
    type=click.Choice(["mixed", "single", "none"], case_sensitive=False),
    help="The device plugin's MIG strategy, where no host declares it.  [default: mixed]",
)
@click.option(
    "--no-priorities", is_flag=True, help="Use no PriorityClass. A Job may then take an instance meant for a service."
)
@click.option("--mount-dirs", is_flag=True, help="Mount each task's `dir` from the node into its pod.")
@click.option("--env-values", is_flag=True, help="Print only the `env` values: a Secret, or lines for the shell.")
@click.option("--out", type=_FILE, help="Write the objects or the script to this file.")
def command(format_name: str, subject: str | None, ansible: AnsibleOptions, **options: Any) -> None:
    """Print a file for another tool. It changes no node and no cluster.

    With the FORMAT slurm, mesos, nomad or mig-parted, it prints that tool's configuration for the GPUs of this
    machine, or with -i for those of one HOST.

    With kubernetes or sbatch, it prints a manifest's work as Kubernetes objects or as a script for Slurm, each task
    asking for the size of instance that the plan chose. Give the manifest WORKLOAD with --gpus or --plan, or give -i
    for a pool, which is the group of hosts that share a manifest in `farfleet_reconcile`.
    """
    for parameter in click.get_current_context().command.params:
        formats = ONLY_FOR.get(str(parameter.name), [format_name])
        if format_name not in formats and options[str(parameter.name)] not in (None, False):
            raise click.UsageError(
                f"{parameter.opts[0]} is for {', '.join(formats)}. Leave it out, or choose such a format."
            )
    own = {name: value for name, value in options.items() if format_name in ONLY_FOR[name]}
    if format_name in WORK_FORMATS:
        from ._export_work import export_work  # Loads the planner, which a node's export does not need.

        export_work(format_name, subject, ansible, **own)
    else:
        _export_node(format_name, subject, ansible, **own)


def _export_node(
    format_name: str, host: str | None, ansible: AnsibleOptions, as_json: bool, name: str | None = None
) -> None:
    if host and not ansible.inventory:
        raise click.UsageError("HOST needs -i INVENTORY. Add that, or leave out HOST to describe this machine.")
    node = _remote(ansible, host) if ansible.inventory else _local()
    if node["gpu_error"]:
        remedy = "Export again once `nvidia-smi` lists every GPU on the node."
        raise FarfleetError(node["gpu_error"], where=host or "", remedy=remedy)
    if format_name == MIG_PARTED:
        values = export_config(node["gpus"], name or DEFAULT_CONFIG_NAME)
        text = yaml.safe_dump(values, sort_keys=False)
    else:
        rendered = render(Offer.parse(node, "all"), FileOptions.parse({"format": format_name}))
        text, values = rendered.text, rendered.values
        for note in rendered.notes:
            click.echo(f"warning: {note}", err=True)
    click.echo(json.dumps(values, indent=2) if as_json else text, nl=as_json)


def _local() -> dict[str, Any]:
    host = Host.local(read_only=True)
    return {**info.describe_gpus(host), "cpus": facts.describe(host)}


def _remote(ansible: AnsibleOptions, host: str | None) -> dict[str, Any]:
    outcomes = ansible_runs.node_info(ansible.within(host))
    if len(outcomes) > 1:
        raise InvalidInput(
            f"{len(outcomes)} hosts are selected, and an export describes one",
            where=host or ", ".join(ansible.inventory),
            remedy=f"Name one after the format, such as {min(outcomes)}.",
        )
    (outcome,) = outcomes.values()
    if outcome.status != "ok":
        raise error_of_task(outcome.result, where=f"{outcome.host}: {outcome.status}")
    return outcome.result
