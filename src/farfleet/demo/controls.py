"""`./nodes` in a kept demo fleet: it does to the simulated nodes what users and faults do to real ones."""

from pathlib import Path

import click

from ..drawing import story
from .simulated_fleet import GPU_COUNTS, JOB, SimulatedFleet

FLEET = SimulatedFleet(Path())
node_argument = click.argument("name", type=click.Choice(list(GPU_COUNTS)), metavar="NODE")
gpu_option = click.option("--gpu", type=click.IntRange(0), default=0, show_default=True, help="The GPU's index.")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
def controls() -> None:
    """Look at this fleet's simulated nodes, start and end jobs on them, and break and repair them."""


@controls.command()
def show() -> None:
    """Draw each GPU's instances. A star marks a job."""
    story.picture(FLEET.rows())


@controls.command("start-job")
@node_argument
@click.argument("profile")
@gpu_option
def start_job(name: str, profile: str, gpu: int) -> None:
    """Start a job on an idle instance of PROFILE, such as 1g.10gb."""
    _require_gpu(name, gpu)
    row = FLEET.rows(name)[gpu]
    devices = [device for each in (row.gpu["instances"] if row.gpu else ()) for device in each["devices"]]
    idle = {device["name"]: device["uuid"] for device in reversed(devices) if not device["processes"]}
    if profile not in idle:
        raise click.ClickException(
            f"{row.name} has no idle {profile}. Choose an idle one: {', '.join(sorted(idle)) or 'there is none'}."
        )
    FLEET.node(name).occupy(gpu, idle[profile], name=JOB)
    story.picture(FLEET.rows(name))


@controls.command("end-jobs")
@node_argument
def end_jobs(name: str) -> None:
    """End every job on NODE."""
    FLEET.node(name).release()
    story.picture(FLEET.rows(name))


@controls.command("break")
@node_argument
@gpu_option
def break_gpu(name: str, gpu: int) -> None:
    """Make a GPU of NODE fall off the bus."""
    _require_gpu(name, gpu)
    FLEET.node(name).lose(gpu)
    story.picture(FLEET.rows(name))


@controls.command()
@node_argument
def reboot(name: str) -> None:
    """Reboot NODE, which ends its jobs and repairs a broken GPU."""
    if failed := FLEET.node(name).reboot():
        raise click.ClickException(f"{name} is up, but these units failed: {', '.join(failed)}. Run site.yml.")
    story.picture(FLEET.rows(name))


def _require_gpu(name: str, gpu: int) -> None:
    if gpu >= GPU_COUNTS[name]:
        raise click.BadParameter(
            f"the last GPU of {name} is {GPU_COUNTS[name] - 1}. Give a lower index.", param_hint="--gpu"
        )


if __name__ == "__main__":
    controls(prog_name="./nodes")
