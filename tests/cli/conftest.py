import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from inferd.cli import inferd
from tests.support import tflite


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in a folder with a detector and two pictures. An unexpected exception fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    tflite.colour_detector(Path("colours.tflite"), labels=tflite.COLOURS)
    for colour, fill in (("red", (200, 0, 0)), ("blue", (0, 0, 200))):
        Path(f"{colour}.jpg").write_bytes(tflite.picture(size=(320, 240), boxes=[(fill, (0.25, 0.25, 0.75, 0.75))]))

    def run(*arguments, exit_code=0):
        result = CliRunner().invoke(inferd, list(map(str, arguments)), prog_name="inferd", catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        if result.stdout.startswith('{"'):
            result.replies = [json.loads(line) for line in result.stdout.splitlines()]
        return result

    return run
