import pytest

from inferd.optimize import trial
from tests.support.startup import at_startup


@pytest.fixture
def always_faster(monkeypatch, tmp_path):
    """Leaves this machine's speed out of a verdict, here and in the rewriting process."""
    monkeypatch.setattr(trial, "speedup", lambda *_: 2.0)
    code = "from inferd.optimize import trial; trial.speedup = lambda *_: 2.0"
    monkeypatch.setenv("PYTHONPATH", at_startup(tmp_path, "inferd.optimize", code)["PYTHONPATH"])
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
