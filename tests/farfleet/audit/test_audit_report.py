import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, Refused
from ansible_collections.farfleet.node.plugins.module_utils.core.outcome import Preview
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Disruption, OptIn, Step
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.clusters import ClusterFindings
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.planned_pools import PlannedPools
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.survey import Survey
from farfleet.audit.formats import as_prometheus
from farfleet.audit.report import AuditReport, HostState, report_of
from farfleet.cli.audit import FOR_PEOPLE, FOR_PROGRAMS
from farfleet.drawing.audit import as_markdown
from farfleet.drawing.summary import MARKDOWN_LIMIT
from farfleet.inventory.ansible_runs import TaskResult
from tests.support.mig import make_node, node_info

HOSTILE = "[bold]a|b[/x] <img src=x> [l](http://example.com) @team `c` \\\x1b[2J\n# h"


def step(**fields):
    return Step("destroy", "GPU 0", "destroy 1g.10gb@0", **fields)


def drifted(name="n1", obstacle=None, **fields):
    previews = {
        "mig": Preview(
            (step(disruption=Disruption.INSTANCE_LOSS),), refusal=obstacle and Refused(obstacle, remedy="").failure
        )
    }
    return replace(sorted_host(previews, name=name), **fields)


def sorted_host(previews=(), faults=(), cluster=(), name="n1", declared=("mig",), **fields):
    results = {
        "plan_pools": PlannedPools().to_json(),
        "survey": Survey(name, declared, dict(previews), faults, **fields).to_json(),
        "rollout": {"findings": {name: ClusterFindings(**dict(cluster)).to_json()}},
    }
    return report_of([TaskResult(name, module, "ok", result) for module, result in results.items()]).hosts[0]


FORMATS = FOR_PEOPLE | FOR_PROGRAMS
# They read alike, so only their kind tells them apart.
REFUSAL, FAULT = Refused("in the way", remedy="").failure, FarfleetError("in the way", remedy="").failure


@pytest.mark.parametrize(
    ("found", "state"),
    [
        ({"previews": {"mig": Preview(warnings=("a",))}}, HostState.CLEAN),
        ({"previews": {"runtime": Preview(unverified=("a",))}}, HostState.UNVERIFIED),
        ({"cluster": {"previews": {"scheduler": Preview(unverified=("a",))}}}, HostState.UNVERIFIED),
        ({"previews": {"mig": Preview((step(),), unverified=("a",))}}, HostState.DRIFTED),
        ({"previews": {"mig": Preview((step(disruption=Disruption.REBOOT),))}}, HostState.PENDING_REBOOT),
        ({"previews": {"mig": Preview(failure=REFUSAL)}}, HostState.DRIFTED),
        ({"previews": {"mig": Preview(failure=FAULT)}}, HostState.FAILED),
        ({"previews": {"mig": Preview(failure=REFUSAL), "labels": Preview(failure=FAULT)}}, HostState.FAILED),
        ({"faults": [REFUSAL]}, HostState.DRIFTED),
        ({"faults": [FAULT]}, HostState.FAILED),
        ({"degraded": ("GPU 1 is dead",)}, HostState.DEGRADED),
        ({"degraded": ("4 declared, 3 found",), "faults": [FAULT]}, HostState.DEGRADED),
        ({"declared": ()}, HostState.UNMANAGED),
        ({"declared": (), "degraded": ("GPU 1 is dead",)}, HostState.DEGRADED),
        ({"repair": "a fan"}, HostState.UNDER_REPAIR),
        ({"cluster": {"is_unfinished": True}}, HostState.DRIFTED),
        ({"cluster": {"previews": {"labels": Preview((step(),))}}}, HostState.DRIFTED),
        ({"cluster": {"faults": [FAULT]}}, HostState.FAILED),
        (
            {"cluster": {"previews": {"mlu": Preview((step(needs=(OptIn.DRAIN,)),), refusal=REFUSAL)}}},
            HostState.DRIFTED,
        ),
        ({"cluster": {"previews": {"mlu": Preview(failure=FAULT)}}}, HostState.FAILED),
    ],
)
def test_a_refusal_is_drift_and_a_fault_is_not(found, state):
    assert sorted_host(**found).state is state


@pytest.mark.parametrize(
    ("states", "stale", "status"),
    [
        ("clean", [], 0),
        ("clean", ["plan.json"], 3),
        ("pending_reboot", [], 3),
        ("clean unreachable", [], 1),
        ("clean unverified", [], 1),
        ("drifted unverified", [], 3),
        ("drifted unreachable", [], 3),
        ("drifted failed", [], 1),
        ("drifted degraded", [], 1),
        ("clean unmanaged under_repair", [], 0),
    ],
)
def test_the_exit_status(states, stale, status):
    hosts = [drifted(state=HostState(state)) for state in states.split()]
    assert AuditReport(hosts, stale, 0).exit_status == status


@pytest.mark.parametrize("name", ["table", "markdown"])
def test_the_layouts_are_drawn_as_they_are_and_as_declared(tmp_path, name):
    (gpu,) = node_info(make_node(tmp_path, ["3g.40gb@4"]))["gpus"]
    text = FORMATS[name](AuditReport([drifted(gpus=[gpu], declared_gpus=[{**gpu, "instances": []}])], [], 0))
    assert re.search(r"\.{24}\[ +3g\.40gb +\]\n(.*\n)?.*\.{48}\n", text)
    assert "destroy 1g.10gb@0" in text


def test_text_stays_text_in_the_table():
    text = FORMATS["table"](AuditReport([drifted("[red]n", obstacle=HOSTILE)], [], 0))
    assert ("[bold]a|b[/x]" in text, text.count("[red]n"), "\x1b" in text) == (True, 1, False)


@settings(max_examples=50)
@given(st.just(HOSTILE) | st.text("ab|\\`*_[]()<>#!&~\n -:/@", min_size=1))
def test_text_stays_text_in_markdown(text):
    def tags(words):
        page = MarkdownIt("commonmark").enable(["table", "strikethrough"])
        html = page.render(
            as_markdown(AuditReport([drifted(f"n{words}n", obstacle=words.replace("\n", "\t"))], [words], 0))
        )
        return re.findall(r"<(/?\w+)", html)

    assert tags(text) == tags("plain")


def test_markdown_fits_a_comment_and_notifies_nobody():
    text = as_markdown(
        AuditReport([drifted(f"n{number}", obstacle=f"{number}{HOSTILE}") for number in range(1000)], [], 0),
        verbose=True,
    )
    assert MARKDOWN_LIMIT - 1000 < len(text) < 65_536
    assert ("would not fit" in text, "@team" in text, "://" in text) == (True, False, False)


def test_every_prometheus_line_is_well_formed():
    host = drifted('a"b\\c\nd', last_pull={"time": 7, "error": "unsigned"})
    lines = as_prometheus(AuditReport([host], ["plan.json"], 9)).splitlines()
    label = r'\w+="(?:[^"\\]|\\["\\n])*"'
    assert all(re.fullmatch(rf"# (HELP|TYPE) \w+ .+|\w+(\{{{label}(,{label})*\}})? \d+", line) for line in lines)
    assert {
        r'farfleet_host_state{host="a\"b\\c\nd",state="drifted"} 1',
        r'farfleet_host_last_pull_failed{host="a\"b\\c\nd"} 1',
        'farfleet_hosts{state="clean"} 0',
        "farfleet_stale_plans 1",
    } <= set(lines)


@pytest.mark.parametrize("name", ["table", "json", "markdown"])
def test_each_format_says_why_a_host_is_unverified(name):
    host = sorted_host({"runtime": Preview(unverified=("its CRI plugin has failed",))})
    assert "its CRI plugin has failed" in FORMATS[name](AuditReport([host], [], 0))


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_has_degraded_and_unmanaged_hosts(name):
    hosts = [sorted_host(name="sick", degraded=("GPU 1 is dead",)), sorted_host(name="bare", declared=())]
    text = FORMATS[name](AuditReport(hosts, [], 0))
    if name == "prometheus":
        assert 'host="sick",state="degraded"} 1' in text and 'host="bare",state="unmanaged"} 1' in text
    else:
        assert re.search(r"sick\W+(state\W+)?degraded", text) and re.search(r"bare\W+(state\W+)?unmanaged", text)
        assert "GPU 1 is dead" in text


def test_clean_hosts_are_on_one_line():
    hosts = [sorted_host(name=f"gpu-{number}") for number in range(10, 99)]
    assert "gpu-[10:98] (89 nodes): clean\n" in FORMATS["table"](AuditReport([drifted(), *hosts], [], 0))
