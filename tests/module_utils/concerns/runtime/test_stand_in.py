"""The stand-in nvidia-ctk against recordings of the real one."""

import json
from pathlib import Path

import pytest

from farfleet.simulator.programs import nvidia_ctk

RECORDINGS = json.loads((Path(__file__).parents[3] / "fixtures/nvidia-ctk.json").read_text())


@pytest.mark.parametrize("recording", RECORDINGS)
def test_it_agrees_byte_for_byte(recording, tmp_path, capsys):
    folder = tmp_path / "files"
    folder.mkdir()
    for name, text in recording["before"].items():
        (folder / name).write_text(text)

    status = nvidia_ctk.main([word.replace("$DIR", str(folder)) for word in recording["args"]], tmp_path / "root")

    files = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
    assert status == recording["exit"]
    assert capsys.readouterr().err.replace(str(folder), "$DIR") == recording["stderr"]
    assert {name: text.replace(str(folder), "$DIR") for name, text in files.items()} == recording["after"]
