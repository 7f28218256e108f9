import base64
import json

import msgspec
import pytest

from tests.support import tflite
from tests.support.broker import listening
from tests.support.waiting import until
from tests.support.web import Site

SCENE = tflite.picture("grey", boxes=[("red", (0.25, 0.25, 0.75, 0.75))])


def lasting(reply):
    return {key: value for key, value in reply.items() if key not in ("id", "time", "timing_ms")}


@pytest.mark.parametrize(
    ("model", "payload", "code"),
    [
        ("colours", SCENE, 200),
        ("colours", json.dumps({"image": base64.b64encode(SCENE).decode(), "classes": ["blue"]}).encode(), 200),
        ("colours", msgspec.msgpack.encode({"image": SCENE}), 200),
        ("adder", b"\xef\xbb\xbf[[1, 2, 3, 4]]\r\n", 200),
        ("adder", b'{"inptus": 1}', 400),
        ("adder", b'{"session": "never opened"}', 404),
        ("colours", b"", 400),
        ("colours", bytes(2**20 + 1), 413),
        ("absent", SCENE, 404),
    ],
    ids=["bare", "json", "msgpack", "array", "typo", "session", "empty", "large", "unknown"],
)
def test_a_payload_gets_the_same_reply_either_way(guarded, model, payload, code):
    answer = guarded.post(f"/infer/{model}", payload)
    decode = {"application/json": json.loads, "application/msgpack": msgspec.msgpack.decode}
    reply = decode[answer.headers["Content-Type"]](answer.content)
    assert (answer.status_code, lasting(reply)) == (code, lasting(guarded.daemon.ask(model, payload)))


def test_further_levels_are_the_id_and_may_ask_for_brief(guarded):
    assert guarded.post("/infer/colours/cam1/42", SCENE).json()["id"] == "cam1/42"
    brief = guarded.post("/infer/colours/cam1/brief", SCENE).json()
    assert brief == {"status": "ok", "label": "red", "score": pytest.approx(1, abs=0.05), "count": 1}


def test_a_session_lasts_from_one_post_to_the_next(guarded):
    def ask(**fields):
        return guarded.post("/infer/adder", json={"session": "s"} | fields).json()

    assert ask(open=True, inputs={"x": [[1, 2, 3, 4]]}, invoke=False)["status"] == "ok"
    assert ask(invoke=True, close=True)["outputs"]["y"]["data"] == [2, 3, 4, 5]


def test_a_wrong_method_says_which_is_right(guarded):
    answer = guarded.get("/infer/adder")
    assert (answer.status_code, answer.headers["Allow"], answer.json()["status"]) == (405, "POST", "bad_request")


def test_a_node_is_unavailable_until_loaded_and_answers_what_it_took_before_it_stops(serve, tmp_path):
    site = Site(tmp_path)
    node = serve({"slow": {"file": tflite.slow(tmp_path / "slow.tflite", 300)}}, wait=False, http=site.section)
    until(lambda: listening(site.port))
    early = site.post("/infer/slow", b"[[1, 2, 3, 4]]")
    assert (early.status_code, early.json()["status"]) in [(503, "unavailable"), (200, "ok")]
    node.wait_online()

    with (
        site.connect(),
        site.begin_post("/infer/slow", "Content-Length: 99") as stalled,
        site.begin_post("/infer/slow", "Content-Length: 14") as whole,
    ):
        whole.sendall(b"[[1, 2, 3, 4]]")
        site.get("/healthz")  # by whose answer the daemon has read what came before
        assert node.stop() == 0
        assert whole.recv(4096).startswith(b"HTTP/1.1 200")
        assert stalled.recv(4096) == b""
