import pytest

from tests.support import tflite
from tests.support.home_assistant import AWKWARD


@pytest.fixture
def models(tmp_path):
    return {"objects": {"file": tflite.colour_detector(tmp_path / "m.tflite"), "labels": ["person", AWKWARD, "items"]}}


@pytest.fixture
def streams():
    door = {
        "source": "mqtt:cameras/door",
        "model": "objects",
        "fps": 50,
        "motion": False,
        "classes": ["person", AWKWARD],
        "zones": {"step": [[0, 0.5], [0.5, 0.5], [0.5, 1], [0, 1]]},
        "leave_after_ms": 200,
        "snapshot": True,
    }
    return {"door": door, "yard": {"source": "mqtt:yard/+", "model": "objects", "fps": 50, "motion": False}}
