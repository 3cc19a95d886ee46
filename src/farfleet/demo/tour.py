"""The demo's four acts. Each claim is checked against the simulated cards before it is printed."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import read_document
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import parse_manifest

from ..drawing import console, story
from .simulated_fleet import GPU_COUNTS, JOB, SimulatedFleet
from .site_run import SiteRun, run_site

BUSY_NODE, SICK_NODE = "gpu-03", "gpu-04"
BUSY_INSTANCE = "3g.40gb@0"
FIRST_LAYOUT = {"3g.40gb": 2}
SECOND_LAYOUT = {"3g.40gb": 1, "1g.10gb": 3}
THIRD_LAYOUT = {"3g.40gb": 1, "2g.20gb": 1, "1g.10gb": 1}


@dataclass(frozen=True)
class Tour:
    fleet: SimulatedFleet
    shows_ansible: bool = False

    def tell(self) -> None:
        story.say(
            "The hardware is simulated: four nodes with six H100 GPUs, which MIG can split into isolated instances."
            " Ansible and farfleet are real. Each act runs `ansible-playbook site.yml`, and shows farfleet's summary."
        )
        self.lay_out()
        self.change_around_a_job()
        self.skip_a_sick_node()
        self.run_again()

    def lay_out(self) -> None:
        story.act(
            "1. A fleet is laid out from services and tasks",
            "gpu-01 and gpu-02 share a list of services and tasks, with made-up run times, and farfleet works out"
            " their layouts. gpu-03 and gpu-04 simply ask for two 3g.40gb. Each box is an instance, and dots are free.",
        )
        self._summarise(self._run().result)
        story.picture(self.fleet.rows())
        plan = self.fleet.plan
        if plan is None:
            raise _untrue("site.yml stored its plan")
        manifest = parse_manifest(read_document(self.fleet.folder / "workloads/demo.yml"))
        replicas = [each.service for gpu in plan.gpus for each in gpu.replicas]
        tasks = [run.name for _, _, run in plan.runs()]
        _claim(
            f"the cards have an instance for each of {len(replicas)} replicas and {len(tasks)} tasks.",
            set(replicas) == {service.name for service in manifest.services},
            sorted(tasks) == sorted(task.name for task in manifest.tasks),
            all(self.fleet.node(gpu.node).layout(gpu.index) == list(map(str, gpu.layout)) for gpu in plan.gpus),
            self._layout(BUSY_NODE) == self._layout(SICK_NODE) == FIRST_LAYOUT,
        )

    def change_around_a_job(self) -> None:
        story.act(
            "2. A layout changes around a running job",
            f"A job (*) starts on {BUSY_NODE}. Then {BUSY_NODE} and {SICK_NODE} are asked for one 3g.40gb and three"
            " 1g.10gb. farfleet prints this plan, and carries it out.",
        )
        node = self.fleet.node(BUSY_NODE)
        pid, uuid = node.occupy(0, BUSY_INSTANCE, name=JOB), node.uuids(0)[BUSY_INSTANCE]
        self.fleet.declare(SECOND_LAYOUT)
        self._summarise(self._run().plan)
        story.picture(self.fleet.rows(BUSY_NODE, SICK_NODE))
        _claim(
            f"the job still runs, and its instance kept its UUID, {uuid[:12]}.",
            node.pids(0) == [pid],
            node.uuids(0).get(BUSY_INSTANCE) == uuid,
            self._layout(BUSY_NODE) == self._layout(SICK_NODE) == SECOND_LAYOUT,
        )

    def skip_a_sick_node(self) -> None:
        story.act(
            "3. A sick node is skipped",
            f"The GPU of {SICK_NODE} falls off the bus. Then both nodes are asked to join two of their 1g.10gb into"
            " a 2g.20gb. This fleet is set to go on without a sick node.",
        )
        self.fleet.node(SICK_NODE).lose(0)
        self.fleet.declare(THIRD_LAYOUT)
        self._summarise(self._run(failing=[SICK_NODE]).plan)
        story.picture(self.fleet.rows(BUSY_NODE, SICK_NODE))
        _claim(
            f"{BUSY_NODE} changed, {SICK_NODE} was left alone, and the exit status is not 0.",
            self._layout(BUSY_NODE) == THIRD_LAYOUT,
            bool(self.fleet.node(BUSY_NODE).pids(0)),
            not self.fleet.node(SICK_NODE).calls(),
        )

    def run_again(self) -> None:
        story.act("4. A second run changes nothing", f"Nothing is edited, and {SICK_NODE} is still waiting for repair.")
        run = self._run(failing=[SICK_NODE])
        self._summarise(run.result)
        _claim(
            "Ansible reports no change, and no card was asked to make one.",
            not run.changed,
            not any(self.fleet.node(name).calls() for name in GPU_COUNTS),
        )

    def _run(self, failing: Collection[str] = ()) -> SiteRun:
        """Afterwards, each node's `calls` are those of this run alone."""
        for name in GPU_COUNTS:
            self.fleet.node(name).clear_calls()
        with console.spinner("ansible-playbook site.yml"):
            run = run_site(self.fleet.folder)
        is_as_told = run.result and run.failed == set(failing) and bool(run.status) == bool(failing)
        if self.shows_ansible or not is_as_told:
            story.verbatim(f"\n$ ansible-playbook site.yml\n{run.output}{run.warnings}")
        if not is_as_told:
            cause = f"site.yml did not end as the demo expects (exit status {run.status})"
            raise FarfleetError(cause, remedy="Its output above says why.")
        return run

    def _summarise(self, summary: str) -> None:
        # Ansible's output has the summary in it.
        if not self.shows_ansible:
            story.summary(summary)

    def _layout(self, name: str) -> dict[str, int]:
        return dict(Counter(device.name for device in self.fleet.node(name).devices(0)))


def _claim(text: str, *facts: bool) -> None:
    if not all(facts):
        raise _untrue(text.removesuffix("."))
    story.checked(text)


def _untrue(claim: str) -> FarfleetError:
    remedy = "That is a bug. Please report it, with the output of `farfleet demo --verbose`."
    return FarfleetError(f"the demo could not confirm that {claim}", remedy=remedy)
