"""`code`, through a real daemon."""

from tests.support import tflite
from tests.support.broker import free_port

MOODY = """import os, socket
def decode(outputs):
    red, green, blue = (level > 0.5 for level in outputs[0][0])
    if red and green:
        return [{"class": 0, "score": 1, "box": [10, 10, 200, 200]}]
    if red and blue:
        return "boxes"
    if green and blue:
        os._exit(1)
    if red:
        raise KeyError("anchors")
    while green:
        pass
    if blue:
        socket.create_server(("127.0.0.1", PORT))
    return [{"class": 0, "score": 0.9, "box": [0.25, 0.25, 0.5, 0.75]}]
"""


def test_code_that_fails_costs_one_request(tmp_path, serve):
    (code := tmp_path / "moody.py").write_text(MOODY.replace("PORT", str(free_port())))
    model = tflite.colour_classifier(tmp_path / "m.tflite")
    node = serve({"m": {"file": model, "task": "detect", "code": code, "labels": ["thing"], "timeout_ms": 1500}})
    for colour, cause in (
        ("red", "moody.py, line 11: KeyError: 'anchors'"),
        ("lime", "it has used up `timeout_ms`"),
        ("blue", "moody.py, line 15: PermissionError"),
        ("yellow", "in fractions of the input"),
        ("magenta", "`decode` returned 'boxes'"),
        ("cyan", ""),
    ):
        reply = node.ask("m", tflite.picture(colour))
        assert reply["status"] != "ok" and cause in reply["error"]
        assert node.ask("m", tflite.picture("black"))["detections"][0]["box"] == [0.25, 0.25, 0.5, 0.75]


def test_a_tensors_reply_says_where_the_picture_lies(tmp_path):
    import inferd

    with inferd.load(tflite.colour_classifier(tmp_path / "m.tflite"), task="tensors", resize="letterbox") as model:
        assert model.infer(tflite.picture("red", (64, 32)))["image"]["placed"] == [0, 0.25, 1, 0.75]
