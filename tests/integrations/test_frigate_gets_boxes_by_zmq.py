import contextlib
import io
import json

import numpy as np
import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from inferd.core.model_info import ModelInfo, TensorInfo
from inferd.errors import InferenceError
from inferd.integrations import frigate_protocol
from inferd.manifest.loader import load_manifest
from inferd.manifest.problems import ManifestError
from tests.support import tflite
from tests.support.broker import free_port

BOX = (0.125, 0.25, 0.5, 0.875)
ROW = [2, 1, 0.25, 0.125, 0.875, 0.5]  # blue, sure, top, left, bottom, right
HELLO = json.dumps({"model_request": True, "model_name": "cpu_model.tflite"}).encode()


def scene(size=64):
    return np.asarray(Image.open(io.BytesIO(tflite.picture("grey", (size, size), [("blue", BOX)], "PNG"))))[None]


def message(tensor):
    header = {"shape": tensor.shape, "dtype": tensor.dtype.name, "model_type": "ssd"}
    return [json.dumps(header).encode(), tensor.tobytes()]


@contextlib.contextmanager
def frigate(endpoint):
    with zmq.Context() as context, context.socket(zmq.REQ) as socket:
        socket.rcvtimeo, socket.linger = 60_000, 0
        socket.connect(endpoint)
        yield socket


def ask(socket, frames):
    socket.send_multipart(frames)
    return socket.recv()


def detect(socket, tensor):
    return np.frombuffer(ask(socket, message(tensor)), np.float32).reshape(20, 6)


def problem(node, words):
    return node.info(lambda info: any(words in one for one in info["problems"]))


@pytest.fixture
def models(tmp_path):
    return {"objects": {"file": tflite.colour_detector(tmp_path / "m.tflite", dtype="float32")}}


def test_frigate_gets_boxes_and_what_does_not_fit_is_reported(serve, models, tmp_path_factory):
    endpoint = f"ipc://{tmp_path_factory.mktemp('z')}/frigate"
    node = serve(models, frigate={"listen": endpoint, "model": "objects"})
    with frigate(endpoint) as socket:
        assert json.loads(ask(socket, [HELLO])) == {"model_available": True, "model_loaded": True}
        offer = [b'{"model_data": true, "model_name": "../m.tflite"}', b"TFL3"]
        assert json.loads(ask(socket, offer)) == {"model_saved": False, "model_loaded": False}
        for tensor in (scene(), scene().transpose(0, 3, 1, 2), (scene() / 255).astype(np.float32)):
            rows = detect(socket, tensor)
            assert rows[0] == pytest.approx(ROW, abs=0.02) and not rows[1:].any()
        assert node.info(lambda info: info["problems"] == [])

        assert detect(socket, scene(320))[0] == pytest.approx(ROW, abs=0.02)
        assert problem(node, "`width: 64` and `height: 64`")["health"] == "ok"

        assert not detect(socket, scene(32).astype(np.float32)).any()
        assert problem(node, "[1, 32, 32, 3], but the model takes float32 [1, 64, 64, 3]")["health"] == "degraded"
        for garbled in ([b""], [b"{}"], [message(scene())[0], b"short"], [*message(scene()), b"more"]):
            assert ask(socket, garbled) == bytes(480)
        assert detect(socket, scene())[0, 1] > 0.9
        node.info(lambda info: (info["health"], info["problems"]) == ("ok", []))

        assert node.reload(models={"objects": {"file": tflite.adder(node.folder / "adder.tflite")}})
        assert problem(node, "finds no boxes")["health"] == "degraded" and not detect(socket, scene()).any()
    assert node.stop() == 0


def test_only_an_allowed_address_is_served_and_one_that_gives_up_is_noticed(serve, models):
    port = free_port()
    node = serve(models, frigate={"listen": f"tcp://127.0.0.1:{port}", "allow": ["127.0.0.2/31"], "model": "objects"})
    allowed = f"tcp://127.0.0.3:0;127.0.0.1:{port}"
    with frigate(f"tcp://127.0.0.1:{port}") as stranger, frigate(allowed) as socket:
        stranger.send_multipart(message(scene()))
        assert problem(node, "refused 127.0.0.1")["health"] == "ok"
        assert detect(socket, scene())[0, 1] > 0.9 and not stranger.poll(0)
    (worker,) = node.workers()
    worker.suspend()
    with frigate(allowed) as socket:
        socket.send_multipart(message(scene()))
        assert not socket.poll(200)
    with frigate(allowed) as socket:
        ask(socket, [HELLO])
    worker.resume()
    problem(node, "had given up")


def test_loopback_needs_no_allow(serve, models):
    endpoint = f"tcp://localhost:{free_port()}"
    assert serve(models, frigate={"listen": endpoint, "model": "objects"}).info()["problems"] == []
    with frigate(endpoint) as socket:
        assert detect(socket, scene())[0] == pytest.approx(ROW, abs=0.02)


def test_a_file_in_the_sockets_place_is_left_alone(serve, models, tmp_path_factory):
    (path := tmp_path_factory.mktemp("z") / "notes").write_text("mine")
    node = serve(models, frigate={"listen": f"ipc://{path}", "model": "objects"})
    assert problem(node, "no socket")["health"] == "degraded" and path.read_text() == "mine"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"listen": "tcp://0.0.0.0:5555"}, "Add `allow"),
        ({"listen": "tcp://*:5555"}, "Add `allow"),
        ({"listen": "tcp://eth0:5555"}, "not an endpoint"),
        ({"listen": "ipc://frigate"}, "not an endpoint"),
        ({"listen": "tcp://[::]:5555", "allow": ["frigate.local"]}, "not an address"),
        ({"allow": ["10.0.0.0/8"]}, "is for tcp://"),
        ({"model": "object"}, "not in `models`"),
    ],
)
def test_a_section_that_is_unsafe_or_wrong_is_refused(models, tmp_path, keys, words):
    manifest = {"version": 1, "models": models, "frigate": {"model": "objects"} | keys}
    (tmp_path / "inferd.yaml").write_text(json.dumps(manifest, default=str))
    with pytest.raises(ManifestError, match=words):
        load_manifest(tmp_path / "inferd.yaml")


def test_classes_that_frigates_default_labelmap_would_misname_are_noticed():
    def advice(dog, model_type):
        header = frigate_protocol.DetectorHeader(model_type=model_type)
        return frigate_protocol.advice(header, ModelInfo(task="detect", labels=(*[None] * dog, "dog")))

    assert "labelmap_path" in advice(16, "ssd") and advice(17, "ssd") is advice(16, "yologeneric") is None


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(-1, 4), max_size=5), st.sampled_from(["uint8", "float32", "x"]), st.integers(0, 48))
def test_any_header_gives_a_job_of_the_right_size_or_a_refusal(shape, dtype, size):
    model = ModelInfo(task="detect", inputs=(TensorInfo("x", "float32", (1, 2, 2, 3)),))
    with contextlib.suppress(InferenceError):
        header = frigate_protocol.read_header(json.dumps({"shape": shape, "dtype": dtype}).encode())
        frigate_protocol.job_of(header, bytes(size), model)
        assert np.zeros(shape, dtype).nbytes == size and 3 in shape


def test_a_node_that_frigate_has_used_says_when_it_has_not_come_back(serve, models):
    endpoint = f"tcp://127.0.0.1:{free_port()}"
    node = serve(models, frigate={"listen": endpoint, "model": "objects"})
    with frigate(endpoint) as socket:
        detect(socket, scene())
    node.stop()
    with frigate(endpoint) as given_up:
        given_up.send_multipart([HELLO])
        node.start()
        assert problem(node, "restart Frigate")["health"] == "degraded"
    with frigate(endpoint) as socket:
        detect(socket, scene())
    node.info(lambda info: (info["health"], info["problems"]) == ("ok", []))
