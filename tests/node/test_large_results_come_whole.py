"""Large tensors reach the daemon through shared memory while that is free, and otherwise through the socket."""

import os

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferd.engine.results import in_pieces
from inferd.ipc.shared_result import SharedResult, new_shared_result
from tests.support import onnx_models

VALUES = 300_000


@pytest.fixture
def descriptor():
    with new_shared_result() as (_, (made,)):
        yield made


def test_the_memory_is_taken_until_the_last_view_goes_and_its_pages_can_then_be_freed(descriptor):
    worker, daemon = SharedResult(descriptor), SharedResult(descriptor)
    end = daemon.take(worker.put([b"x" * 10**6, memoryview(b"first")]))[-5:]
    assert (worker.put([b"second"]), daemon.give_back(), end) == (0, False, b"first")
    del end
    assert daemon.take(worker.put([b"second"])) == b"second"
    assert os.fstat(descriptor).st_blocks > 1000 and daemon.give_back() and os.fstat(descriptor).st_blocks == 0
    assert (worker.put([bytes(1 << 20)] * 64), worker.put([b"third"])) == (0, 5)


def test_a_worker_cannot_cut_off_what_the_daemon_reads(descriptor):
    with pytest.raises(PermissionError):
        os.ftruncate(descriptor, 0)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.recursive(
        st.binary().map(memoryview) | st.text() | st.lists(st.integers(0, 9)),
        lambda inner: st.dictionaries(st.text(), inner) | inner.map(lambda one: dict.fromkeys("abcdefghijklmnop", one)),
        max_leaves=4,
    )
)
def test_pieces_are_the_whole_message(value):
    assert msgspec.msgpack.decode(b"".join(in_pieces(value))) == msgspec.msgpack.decode(msgspec.msgpack.encode(value))


@pytest.mark.parametrize("qos", [0, 1])
def test_each_of_a_burst_has_its_own_values(serve, tmp_path, qos):
    ramp = np.arange(VALUES, dtype=np.float32)[None]
    graph = f"m (float[1, 1] x) => (float[1, {VALUES}] y, float[1, 1] z) {{ y = Add(x, w)  z = Neg(x) }}"
    daemon = serve({"m": {"file": onnx_models.save(tmp_path / "m.onnx", graph, {"w": ramp}), "task": "tensors"}})
    for burst in ([0], [1], range(2, 10), [10]):
        asked = {n: daemon.send("m", msgspec.msgpack.encode({"inputs": [[[n]]], "binary": True}), qos) for n in burst}
        for number, topic in asked.items():
            reply = msgspec.msgpack.decode(daemon.bus.wait(topic).payload)
            assert (reply["status"], reply["model"]) == ("ok", "m")
            assert reply["outputs"]["y"] == {
                "dtype": "float32",
                "shape": [1, VALUES],
                "data": (ramp + number).tobytes(),
            }
            assert np.frombuffer(reply["outputs"]["z"]["data"], np.float32) == -number
