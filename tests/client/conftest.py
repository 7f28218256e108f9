import pytest

import inferd
from tests.support import tflite
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.daemon import Daemon
from tests.support.tensor_models import identity, sum_and_product


@pytest.fixture(scope="module")
def porch(tmp_path_factory):
    """A node for the tests that do it no harm."""
    folder = tmp_path_factory.mktemp("porch")
    files = {
        "objects": tflite.colour_detector(folder / "objects.tflite", labels=tflite.COLOURS),
        "adder": tflite.adder(folder / "adder.tflite"),
        "total": tflite.accumulator(folder / "total.tflite"),
        "pair": sum_and_product().save(folder / "pair.tflite"),
        "int8": identity("int8", quant=(0.5, 0)).save(folder / "int8.tflite"),
        "text": identity("string", (2,)).save(folder / "text.tflite"),
    }
    sections = {"node": {"name": "porch", "pools": ["vision"]}, "limits": {"max_sessions": 2}}
    with Broker(folder) as broker, Bus(broker) as bus:
        with Daemon(folder, broker, bus, {name: {"file": file} for name, file in files.items()}, **sections) as daemon:
            daemon.broker, daemon.url, daemon.files = broker, broker.url, files
            yield daemon
        assert "Traceback" not in daemon.log


@pytest.fixture
def node(porch):
    with inferd.Client(porch.url, node="porch") as client:
        yield client
