import base64
import json

import msgspec
import numpy as np
import pytest

import inferd
from inferd.protocol.values import read_reply
from tests.support import onnx_models, tflite
from tests.support.startup import at_startup
from tests.support.waiting import until

ROW = np.array([[1, 2, 3, 4]], np.float32)


@pytest.fixture
def models(tmp_path):
    colours = {"file": onnx_models.colour_classifier(tmp_path / "c.onnx"), "normalize": {"mean": 0, "std": 255}}
    return {"add": {"file": onnx_models.adder(tmp_path / "m.onnx")}, "colours": colours | {"task": "tensors"}}


def test_binary_gives_an_outputs_own_bytes_or_their_base64(serve, models):
    daemon, request = serve(models), {"inputs": [ROW.tolist()], "binary": True}
    output = daemon.ask("add", json.dumps(request).encode())["outputs"]["y"]
    assert output == {"dtype": "float32", "shape": [1, 4], "data": base64.b64encode(2 * ROW.astype("<f4")).decode()}
    packed = daemon.bus.wait(daemon.send("add", msgspec.msgpack.encode(request))).payload
    assert msgspec.msgpack.decode(packed)["outputs"]["y"]["data"] == (2 * ROW).astype("<f4").tobytes()


def data_in_replies(daemon, model, count):
    """The type of `data` in each of the model's replies."""

    def heard():
        mine = [topic for topic in [*daemon.bus.messages] if topic.startswith(f"{daemon.root}/result/{model}/")]
        return len(mine) == count and [read_reply(daemon.bus.wait(topic).payload) for topic in mine]

    return [type(*(each["data"] for each in r["outputs"].values())) if "outputs" in r else None for r in until(heard)]


def test_a_client_asks_for_bytes_and_for_a_picture_once_it_has_seen_tensors(serve, broker, models):
    daemon, red = serve(models), tflite.picture("red")
    with inferd.Client(broker.url) as client:
        assert np.array_equal(client.infer("add", ROW)["outputs"]["y"], 2 * ROW)
        first, second = (client.infer("colours", red)["outputs"]["scores"] for _ in range(2))
    assert np.array_equal(first, second) and first.argmax() == 0
    assert data_in_replies(daemon, "add", 1) + data_in_replies(daemon, "colours", 2) == [bytes, list, bytes]


def test_a_client_does_without_on_a_node_that_lacks_the_key(serve, broker, models, tmp_path):
    code = """if 1:
        import msgspec, inferd.protocol.requests as requests
        fields = [(each.name, each.type, each.default) for each in msgspec.structs.fields(requests._Object)]
        requests._Object = msgspec.defstruct("Old", [each for each in fields if each[0] != "binary"],
            kw_only=True, forbid_unknown_fields=True, namespace={"binary": False})"""
    daemon = serve(models, env=at_startup(tmp_path, "inferd", code))
    with inferd.Client(broker.url) as client:
        for _ in range(2):
            assert np.array_equal(client.infer("add", ROW)["outputs"]["y"], 2 * ROW)
    assert data_in_replies(daemon, "add", 3) == [None, list, list]
