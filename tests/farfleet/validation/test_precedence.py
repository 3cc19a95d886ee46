import pytest
from click.testing import CliRunner

from farfleet.cli.main import cli

FITS = "farfleet_mig: {gpus: [{devices: [0], profiles: {3g.40gb: 2}}]}\n"
H100 = "farfleet_hardware: {gpus: [{model: H100-80GB}]}\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    write("inventory/hosts.yml", "gpus:\n  hosts:\n    n[1:3]:\n")
    write("inventory/group_vars/gpus.yml", H100 + FITS)
    return write


def validate(*arguments):
    result = CliRunner().invoke(cli, ["validate", ".", *arguments], catch_exceptions=False)
    return result.exit_code, result.output


@pytest.mark.parametrize("given", ["count=2 farfleet_allow=drain,reboot", '{"count": 2}', "{count: 2}", "@extra.yml"])
def test_extra_variables_come_before_the_inventorys(write, given):
    write("inventory/group_vars/gpus.yml", H100 + FITS.replace(": 2", ': "{{ count }}"') + "count: 3\n")
    write("extra.yml", "count: 2\n")
    assert validate()[0] == 1
    assert validate("-e", given)[0] == 0


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("farfleet_allow=drian", "--extra-vars: farfleet_allow"),
        ("farfleet_on_fault=go", "Write stop or skip"),
        ("{farfleet_under_repair: [a]}", "Write true, or the reason"),
        ("extra.yml", "@FILE"),
        ("[a]", "@FILE"),
        ("a='b", "do not pair up"),
        ("{a: ", "Correct the YAML"),
        ("@missing.yml", "missing.yml"),
    ],
)
def test_a_wrong_extra_variable_is_named(write, given, said):
    status, output = validate("-e", given)
    assert status == 1
    assert said in output


def test_a_limit_leaves_out_the_other_hosts_faults(write):
    write("inventory/host_vars/n2.yml", FITS.replace(": 2", ": 3"))
    assert validate("--limit", "gpus:!n2") == (0, "Checked 2 hosts and 3 files: 0 errors, 0 warnings, 0 unchecked.\n")
    assert validate("-l", "n2")[0] == 1
    assert "it selects no host" in validate("-l", "n9")[1]
    assert "error: --limit" in validate("-l", "@missing")[1]


def test_a_host_pattern_in_the_inventory_draws_a_warning(write):
    assert "0 warnings" in validate("-e", "farfleet_hosts=n1")[1]
    write("inventory/group_vars/all.yml", "farfleet_hosts: n1\n")
    assert "group_vars/all.yml:1: farfleet_hosts: this has no effect in the inventory" in validate()[1]


def test_a_group_value_draws_a_warning_only_if_every_host_overrides_it(write):
    for host in ("n1", "n2", "n3"):
        assert "0 warnings" in validate()[1]
        write(f"inventory/host_vars/{host}.yml", FITS.replace(": 2", ": 1"))
    assert "group_vars/gpus.yml:2: farfleet_mig: every host of gpus overrides this" in validate()[1]
    assert "0 warnings" in validate("-e", FITS.join("{}"))[1]
