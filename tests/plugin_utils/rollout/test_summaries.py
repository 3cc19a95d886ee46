"""The plan says that a busy instance is kept, and only where its job is safe."""

from dataclasses import replace

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import Refused
from ansible_collections.farfleet.node.plugins.module_utils.core.outcome import Preview
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Disruption, OptIn, Step
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.summaries import summary_of
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.survey import BusyInstance, Survey
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.layouts import GpuChange, Layout, Slice

BUSY, IDLE = (Slice("3g.40gb", start, ("3g.40gb",)) for start in (0, 4))
BOTH = Layout(True, (BUSY, IDLE))
DESTROY = Step("destroy_instance", "GPU 0", "destroy 3g.40gb@4", Disruption.INSTANCE_LOSS)


def kept(step=DESTROY, staying=BUSY, is_drained=False, **fields):
    """Both GPUs have a job, and only GPU 0 changes."""
    layouts = GpuChange(0, "H100-80GB", BOTH, Layout(True, (staying,))), GpuChange(1, "H100-80GB", BOTH, BOTH)
    busy = tuple(BusyInstance(gpu, "3g.40gb@0", ("pid 7 (train.py)",)) for gpu in (0, 1))
    survey = Survey("a", ("mig",), {"mig": Preview((step,))}, layouts=layouts, busy_instances=busy, **fields)
    summary = summary_of(Survey.from_json(survey.to_json()), "to change", is_drained=is_drained)
    return [note.text for note in summary.notes if note.label == "keep"]


def test_a_busy_instance_is_named_where_its_gpu_changes_around_it():
    assert kept() == ["3g.40gb@0 on GPU 0, in use by pid 7 (train.py)"]


@pytest.mark.parametrize(
    "danger",
    [
        {"is_drained": True},
        {"staying": IDLE},
        {"step": replace(DESTROY, occupants=("pid 7 (train.py)",))},
        {"step": replace(DESTROY, needs=(OptIn.RESTART,))},
        {"step": replace(DESTROY, disruption=Disruption.REBOOT)},
        {"faults": (Refused("a card is missing", remedy="").failure,)},
    ],
)
def test_nothing_is_promised_where_the_job_may_end_or_the_change_is_not_made(danger):
    assert kept(**danger) == []
