import pytest
import yaml
from click.testing import CliRunner

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.hardware import declared_hardware
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import parse_manifest
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.slips import slips
from farfleet.cli.main import cli

BOTH = "H100-80GB,A30"


def warnings(text, gpus=BOTH):
    manifest = parse_manifest(Document({"version": 1, **yaml.safe_load(text)}, "w"))
    models = [gpu.model for gpu in parse_gpu_list(gpus)] if gpus else []
    return list(map(str, slips(manifest.tasks, manifest.services, models)))


@pytest.mark.parametrize("entry", ["tasks: [{name: a, seconds: %s}]", "services: [{name: a, rate: 9, throughput: %s}]"])
@pytest.mark.parametrize(
    ("table", "gpus", "advice"),
    [
        ("{H100: {7g: 100}, A30: {4g: 900}}", BOTH, "Did you mean H100-80GB?"),
        ("{NVIDIA h100 SXM: {7g: 100}, A30: {4g: 900}}", BOTH, "Did you mean H100-80GB?"),
        ("{H10-80GB: {7g: 100}, A30: {4g: 900}}", BOTH, "Did you mean H100-80GB?"),
        ("{H100: {7g: 100}, other: {4g: 900}}", BOTH, "Did you mean H100-80GB?"),
        ("{hopper: {7g: 100}, A30: {4g: 900}}", BOTH, "Use one of: H100-80GB."),
        ("{H100: {7g: 100}}", "", "Say which: H100-80GB, H100-94GB, H100-96GB."),
        ("{H100-80GB: {1g: 500, 7g.40gb: 100}}", BOTH, "Did you mean 7g.80gb, or just 7g?"),
        ("{1g: 500, 7g.40gb: 100}", BOTH, "Did you mean 7g.80gb, or just 7g?"),
        ("{A30: {1g: 500, 3g: 100}}", BOTH, "A30 has no 3g, so it is not used. Use one of: 1g.6gb"),
        ("{1g: 500, 8g: 100}", BOTH, "H100-80GB and A30 have no 8g"),
    ],
)
def test_a_key_that_matches_nothing_draws_a_warning(entry, table, gpus, advice):
    [warning] = warnings(entry % table, gpus)
    assert advice in warning


@pytest.mark.parametrize(
    ("table", "gpus"),
    [
        ("{1g: 5, 3g: 2, 7g: 1, whole: 1}", "A30"),
        ("{7g.40gb: 2, 7g.80gb: 1}", "H100-80GB"),
        ("{7g.40gb: 2, 1g: 9}", "H100-80GB,A100-40GB"),
        ("{H200: {7g: 1}, L40S: {whole: 3}, A30: {4g: 9}}", BOTH),
        ("{h100 pcie: {7g: 1}, nvidia l4: {1g: 9}}", "H100-80GB,L4/no-mig"),
        ("{L40S: {whole: 3}, A30: {4g: 9}}", ""),
    ],
)
def test_keys_for_other_pools_draw_none(table, gpus):
    assert warnings(f"tasks: [{{name: a, seconds: {table}}}]", gpus) == []


def test_a_services_size_is_checked_too():
    [warning] = warnings("services: [{name: a, replicas: 2, size: 1g.5gb}]", "H100-80GB")
    assert warning == "w.services[0]: H100-80GB has no 1g.5gb, so it is not used. Did you mean 1g.10gb, or just 1g?"


def test_a_warning_is_given_once_for_a_sweep():
    [warning] = warnings("tasks: [{name: 'a{k}', matrix: {k: [1, 2, 3]}, seconds: {H100: {7g: 1}, A30: {4g: 9}}}]")
    assert warning.startswith("w.tasks[0] (k=1) and 2 more: no GPU here is called 'H100'")


@pytest.mark.parametrize(
    ("rest", "advice"),
    [
        ("command: 'run {sed}'", ["Did you mean {seed}?"]),
        ("command: [run, '{SEED}']", ["Did you mean {seed}?"]),
        ("command: 'run ${seed}'", ["For the matrix's value, write {seed}."]),
        ("command: 'run ${seed}', env: {seed: '{seed}'}", []),
        ("command: 'seed={seed}; run ${seed} ${seeds} | awk {print}'", []),
    ],
)
def test_a_near_placeholder_draws_a_warning(rest, advice):
    found = warnings(f"tasks: [{{name: 'a{{seed}}', matrix: {{seed: [1, 2]}}, {rest}}}]")
    assert [each.rpartition(". ")[2] for each in found] == advice


@pytest.mark.parametrize("command", [["plan", "--effort=0"], ["validate"]])
def test_the_commands_give_the_warning(tmp_path, command):
    (tmp_path / "w.yml").write_text("version: 1\ntasks:\n  - {name: a, seconds: {H100: {7g: 100}, A30: {4g: 900}}}\n")
    result = CliRunner().invoke(cli, [*command, str(tmp_path / "w.yml"), "--gpus", BOTH])
    assert result.exit_code == 0
    assert result.stderr.startswith("warning: ")
    assert "w.yml:3: tasks[0]: no GPU here is called 'H100'" in result.stderr


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("H100", "Say which: H100-80GB, H100-94GB, H100-96GB."),
        ("NVIDIA H100", "Say which: H100-80GB, H100-94GB, H100-96GB."),
        ("a100_sxm", "Say which: A100-40GB, A100-64GB, A100-80GB."),
        ("A100-80", "Did you mean A100-80GB?"),
        ("h100 sxm5 80gb", "Did you mean H100-80GB?"),
        ("A10", "Use one of: A30, "),
    ],
)
def test_a_model_is_never_taken_for_another_card(name, advice):
    with pytest.raises(InvalidInput) as on_command_line:
        parse_gpu_list(f"{name}:2")
    with pytest.raises(InvalidInput) as in_inventory:
        declared_hardware(lambda _: {"gpus": [{"model": name}]})
    assert on_command_line.value.remedy.startswith(advice)
    assert in_inventory.value.remedy.startswith(advice)


@pytest.mark.parametrize("text", ["A30x2", "2xA30", "A30=2", "A30*2", "2"])
def test_a_count_in_another_form_is_named(text):
    with pytest.raises(InvalidInput, match="is not MODEL:N"):
        parse_gpu_list(text)
