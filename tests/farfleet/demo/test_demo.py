"""The demo tells its four acts on a small terminal, and prints no claim that is not true."""

import re
import subprocess
from dataclasses import replace

import pytest
from click.testing import CliRunner

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, InvalidInput
from farfleet.cli.main import cli
from farfleet.demo import tour
from farfleet.demo.controls import controls
from farfleet.demo.simulated_fleet import SimulatedFleet
from farfleet.demo.site_run import SiteRun
from farfleet.drawing import story
from tests.support.fleet import user_environment

HALVES, AROUND_THE_JOB = ["3g.40gb@0", "3g.40gb@4"], ["3g.40gb@0", "1g.10gb@4", "1g.10gb@5", "1g.10gb@6"]
RESULT = "PLAY [Report] ***\n\nResult for 4 hosts: some.\n\nPLAY RECAP ***\n"
SUCCESS = SiteRun(0, RESULT, "")
SKIPPED = SiteRun(2, f"{RESULT}gpu-04   : ok=2    changed=0    unreachable=0    failed=1\n", "")


@pytest.fixture
def simulated(tmp_path):
    made = SimulatedFleet.create(tmp_path)
    for name in ("gpu-03", "gpu-04"):
        made.node(name).set_layout(0, HALVES)
    return made


def test_the_story_fits_a_small_terminal_and_leaves_a_repository(tmp_path):
    folder = tmp_path / "a fleet"
    environment = {**user_environment(tmp_path), "COLUMNS": "80", "ANSIBLE_INVENTORY": "none", "LC_ALL": "C"}
    done = subprocess.run(
        ["farfleet", "demo", "--keep", folder.name], cwd=tmp_path, env=environment, capture_output=True, text=True
    )

    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    lines = done.stdout.splitlines()
    # make adds a line of its own, and the ending without --keep is a line longer.
    assert len(lines) + 2 < 100 and max(map(len, lines)) <= 80
    opening, laid_out, around, sick, again = re.split(r"(?m)^== \d\. .* ==$", done.stdout)
    assert "simulated" in opening and "PLAY" not in done.stdout
    assert all(each in laid_out for each in ("4 changed", "chat 3g", "embed", "finetune", "Checked"))
    kept = SimulatedFleet(folder)
    assert re.search(r"keep +3g.40gb@0 on GPU 0, in use by pid \d+ \(train.py\)", around)
    assert "3g.40gb*" in around and kept.node("gpu-03").uuids(0)["3g.40gb@0"][:12] in around
    assert "gpu-04: to skip" in sick and "GPU is lost" in " ".join(sick.split()) and "Checked" in sick
    assert "3 unchanged, 1 skipped" in again and "Checked" in again

    assert "./nodes" in (folder / "README.md").read_text()
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=folder) == b""
    assert "3g.40gb*" in subprocess.check_output([folder / "nodes", "show"], env=environment, text=True)


def test_an_instance_that_was_made_anew_is_not_called_kept(simulated, monkeypatch, capsys):
    def rebuild(_):
        for name in ("gpu-03", "gpu-04"):
            simulated.node(name).set_layout(0, [])
            simulated.node(name).set_layout(0, AROUND_THE_JOB)
        return SUCCESS

    monkeypatch.setattr(tour, "run_site", rebuild)
    with pytest.raises(FarfleetError, match="could not confirm that the job still runs"):
        tour.Tour(simulated).change_around_a_job()
    assert "Checked" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("act", "run", "error"),
    [
        ("lay_out", SUCCESS, "could not confirm"),
        ("skip_a_sick_node", SKIPPED, "could not confirm"),
        ("skip_a_sick_node", SUCCESS, "did not end as the demo expects"),
        ("run_again", replace(SKIPPED, output=SKIPPED.output.replace("changed=0", "changed=1")), "could not confirm"),
    ],
)
def test_a_run_that_does_something_else_ends_the_story(simulated, monkeypatch, capsys, act, run, error):
    monkeypatch.setattr(tour, "run_site", lambda _: run)
    with pytest.raises(FarfleetError, match=error):
        getattr(tour.Tour(simulated), act)()
    printed = capsys.readouterr().out
    assert "Checked" not in printed and ("PLAY RECAP" in printed) == ("did not end" in error)


def test_ansibles_output_is_shown_on_request(simulated, monkeypatch, capsys):
    monkeypatch.setattr(tour, "run_site", lambda _: SKIPPED)
    tour.Tour(simulated, shows_ansible=True).run_again()
    printed = capsys.readouterr().out
    assert SKIPPED.output in printed and printed.count("Result for") == 1


def test_a_folder_with_files_in_it_is_left_alone(tmp_path):
    (tmp_path / "mine").touch()
    with pytest.raises(InvalidInput, match="not empty"):
        CliRunner().invoke(cli, ["demo", "--keep", str(tmp_path)], catch_exceptions=False)
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


def test_the_controls_start_and_end_jobs_and_break_and_repair_cards(simulated, monkeypatch):
    def nodes(line):
        return CliRunner().invoke(controls, line, catch_exceptions=False).output

    monkeypatch.chdir(simulated.folder)
    assert [nodes("start-job gpu-03 3g.40gb").count("*") for _ in HALVES] == [1, 2]
    assert "has no idle 3g.40gb" in nodes("start-job gpu-03 3g.40gb")
    assert "the last GPU of gpu-03 is 0" in nodes("break gpu-03 --gpu 1")
    assert "*" not in nodes("end-jobs gpu-03")
    assert re.search(r"GPU 0 x+ does not answer x+\n.*GPU 1 \[", nodes("break gpu-01"))
    assert "does not answer" not in nodes("reboot gpu-01")


def test_a_summarys_long_lines_are_wrapped_again_beside_their_labels(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "60")
    story.summary(f"a: skipped\n  error  {'word ' * 9}3 x 1g\n           of it\n         another\n")
    assert capsys.readouterr().out.strip("\n").splitlines() == [
        "  a: skipped",
        "    error  " + " ".join(["word"] * 9),
        "             3 x 1g of it",
        "           another",
    ]
