"""Every name that a release documented is still there, with its default. New names are free."""

from tests.promises import names, scenes
from tests.support.fleet import Fleet

FROM_OUTPUTS = ("output ", "metric ")


def promised(release):
    return set((release / "names.txt").read_text().splitlines())


def test_no_name_is_gone_and_no_default_has_changed(fleet, release):
    wanted = {line for line in promised(release) if not line.startswith(FROM_OUTPUTS)}

    assert wanted and sorted(wanted - names.offered(fleet)) == []


def test_no_json_key_or_metric_is_gone(tmp_path, release):
    wanted = {line for line in promised(release) if line.startswith(FROM_OUTPUTS)}
    converged, finished = (scenes.restore(Fleet(tmp_path / name), release / name) for name in ("converged", "finished"))

    outputs = {**names.converged_outputs(converged), "status.json": names.status_output(finished)}

    assert wanted and sorted(wanted - names.in_outputs(outputs)) == []
