import pytest

from tests.support import onnx_models
from tests.support.bus import Bus
from tests.support.webhook import Webhook


@pytest.fixture
def life(tmp_path):
    """A regressor that gives its one field."""
    graph = "m (float[N, 1] x) => (float[N, 1] y) { y = Identity(x) }"
    return {"life": {"file": onnx_models.save(tmp_path / "life.onnx", graph), "task": "regress"}}


@pytest.fixture
def webhook():
    yield (server := Webhook())
    server.stop()


@pytest.fixture
def bus(broker):
    with Bus(broker, [*Bus.TOPICS, "relay", "lamp/#", "plc/#"]) as client:
        yield client
