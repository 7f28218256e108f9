import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import inferd
from tests.support.bus import Bus
from tests.support.data import real
from tests.support.tensor_models import bare
from tests.support.waiting import until

ONES = np.ones((1, 4), np.float32)


def try_session(node):
    try:
        return node.session("total")
    except inferd.InferenceError as error:
        assert error.status == "overloaded"
        return None


def test_a_session_keeps_its_state_until_reset_and_ends_on_close(node):
    with node.session("total") as session:
        assert [session.invoke(ONES)["outputs"]["y"][0, 0] for _ in range(3)] == [1, 2, 3]
        assert node.infer("total", ONES)["outputs"]["y"][0, 0] == 1
        session.reset()
        session.set_input("x", ONES * 5)
        session.invoke()
        assert session.get_output("y").tolist() == [[5] * 4]
    with pytest.raises(inferd.InferenceError) as caught:
        session.invoke()
    assert caught.value.status == "unknown_session"


def test_two_interleaved_lstm_sessions_each_match_a_private_interpreter(serve, broker):
    path = next(real("models").rglob("keras_lstm_mnist_ptq.tflite"))
    daemon = serve({"lstm": {"file": path, "task": "tensors"}})
    random, seen = np.random.default_rng(0), set()
    digits = [random.integers(0, 2, (1, 28, 28), np.uint8) * np.uint8(ink) for ink in (60, 255)]
    with inferd.Client(broker.url, node=daemon.name) as node, node.session("lstm") as a, node.session("lstm") as b:
        pairs = [(a, bare(path), digits[0]), (b, bare(path), digits[1])]
        for turn in random.integers(0, 2, 16):
            session, interpreter, digit = pairs[turn]
            session.set_input(0, digit)
            session.invoke()
            interpreter.set_tensor(interpreter.get_input_details()[0]["index"], digit)
            interpreter.invoke()
            expected = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
            np.testing.assert_array_equal(session.get_output(0), expected, strict=True)
            seen.add(expected.tobytes())
    assert len(seen) > 2, "the state made no difference, so this showed nothing"


@pytest.mark.parametrize("end", ["killed", "closed"])
def test_a_client_that_goes_frees_its_sessions(porch, node, end):
    program = f"""
import inferd
client = inferd.Client({porch.url!r}, node="porch")
sessions = [client.session("total"), client.session("total")]
print("open", flush=True)
input()
client.close()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline() == b"open\n"
        assert try_session(node) is None
        other.kill() if end == "killed" else other.communicate(b"\n")
    with until(lambda: try_session(node)), until(lambda: try_session(node)) as second:
        assert second.invoke(ONES)["outputs"]["y"][0, 0] == 1


def test_a_step_that_is_sent_again_runs_once(porch, node):
    """News that the node is back makes the client repeat what is unanswered."""
    requests = "inferd/nodes/porch/infer/total/#"
    [worker] = porch.workers()
    with (
        Bus(porch.broker, [requests]) as watcher,
        node.session("total") as session,
        ThreadPoolExecutor(1) as thread,
    ):
        copies = lambda: [len(heard) for heard in list(watcher.messages.values())]  # noqa: E731
        worker.suspend()
        try:
            step = thread.submit(session.invoke, ONES)
            until(lambda: copies() == [1, 1])
            watcher.publish("inferd/nodes/porch/status", b"online")
            until(lambda: copies() == [1, 2])
        finally:
            worker.resume()
        assert step.result()["outputs"]["y"][0, 0] == 1
        assert session.invoke(ONES)["outputs"]["y"][0, 0] == 2
