"""Pieces of a repository for `farfleet validate`, and a way to run it."""

from click.testing import CliRunner

from farfleet.cli.main import cli

HOSTS = "gpus:\n  hosts:\n    n[1:5]:\n"
H100 = "farfleet_hardware: {gpus: [{model: H100-80GB, count: 2}]}\n"
TOO_MANY = "farfleet_mig:\n  gpus:\n    - devices: [0]\n      profiles: {3g.40gb: 3}\n"
TASKS = "version: 1\ntasks:\n  - name: a\n    seconds: {1g: 5, 7g: 1}\n"
MLU = "farfleet_mlu: {mode: dynamic-smlu, plugin_version: 2.0.23, scheduler: {name: hami, version: 2.7.0}}\n"
GROUP = "inventory/group_vars/gpus.yml"


def run(*arguments, level="error"):
    """Return the lines of one level, having checked the exit status."""
    result = CliRunner().invoke(cli, ["validate", *(arguments or ["."])], catch_exceptions=False)
    assert result.exit_code == ("\nerror: " in f"\n{result.stderr}")
    return [line.removeprefix(f"{level}: ") for line in result.output.splitlines() if line.startswith(f"{level}: ")]
