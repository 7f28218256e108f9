import pytest

from tests.support import tflite
from tests.support.web import TOKEN, site

LIMITS = {"max_payload_mb": 1, "queue_mb": 2}


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """A node that wants a token, with a model for each thing that a client may meet."""
    folder = tmp_path_factory.mktemp("guarded")
    detector = tflite.colour_detector(folder / "detector.tflite")
    boxes = [[[0.1, 0.03 * n, 0.2, 0.03 * n + 0.02] for n in range(30)]]
    rising = [[0.5 + n / 100 for n in range(30)]]
    crowd = tflite.canned(folder / "crowd.tflite", [boxes, [[n % 3 == 0 for n in range(30)]], rising, [30]])
    models = {
        "colours": {"file": detector, "labels": tflite.COLOURS},
        "objects": {"file": detector, "labels": ["person", "motorbike", "car"]},
        "crowd": {"file": crowd, "labels": ["bird", "???"], "max_results": 30},
        "flock": {"file": crowd, "labels": ["bird", "kite"], "max_results": 30},
        "nameless": {"file": detector},
        "adder": {"file": tflite.adder(folder / "adder.tflite")},
    }
    streams = {"door": {"source": "mqtt:cameras/door", "model": "objects"}}
    with site(folder, models, TOKEN, limits=LIMITS, streams=streams) as served:
        yield served
