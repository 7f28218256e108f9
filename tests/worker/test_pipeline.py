"""The loop of a device's worker, on an accelerator that queues its runs as a real one does."""

import socket
import threading
from collections import deque
from contextlib import suppress

import msgspec
import pytest

from inferd.core.devices import CPU
from inferd.core.jobs import Form
from inferd.engine.engine import Engine
from inferd.errors import DeviceError
from inferd.ipc.messages import COMMANDS, Answer, Load, MessageReader, Open, Run, Unload, message_header
from inferd.ipc.parent import ParentSocket
from inferd.manifest.local import Accelerators, Limits
from inferd.runtimes.litert import InterpreterAccelerator
from inferd.worker.serving import serve
from tests.support import tflite


class Queued(InterpreterAccelerator):
    depth = 3

    def __init__(self):
        super().__init__(Open(CPU, Accelerators(), Limits(), ""))
        self.queue, self.deepest, self.unplugged = deque(), 0, False

    def submit(self, executor, inputs, signature=None):
        self.queue.append((executor, inputs))
        self.deepest = max(self.deepest, len(self.queue))

    def collect(self):
        if self.unplugged:
            raise DeviceError("unplugged")
        executor, inputs = self.queue.popleft()
        return executor.run(inputs, None)


def exchange(engine, frames):
    """Serve `frames` to their end, and give the answers."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"".join(message_header(order, len(body)) + body for order, body in frames))
        ours.shutdown(socket.SHUT_WR)
        with suppress(EOFError):
            serve(ParentSocket(theirs, COMMANDS), engine)
        reader = MessageReader(msgspec.msgpack.Decoder(Answer))
        return [(answer, bytes(body)) for answer, body in reader.messages(ours.recv_into(reader.space()))]


def test_runs_overlap_up_to_the_depth_and_are_answered_in_order(bundle, tmp_path):
    model, engine = bundle(tflite.colour_classifier(tmp_path / "m.tflite", labels=tflite.COLOURS)), Engine(Queued())
    engine.load(model)
    prepare, threads = engine.prepare, set()
    engine.prepare = lambda *job: threads.add(threading.current_thread()) or prepare(*job)
    colours = ["red", "lime", "blue", "red", "blue", None] * 5
    frames = [
        (Run(model.id, Form.FILE, session=int(n == 20)), tflite.picture(colour, format="PNG") if colour else b"junk")
        for n, colour in enumerate(colours)
    ]
    answers = exchange(engine, [*frames[:15], (Unload(model.id), b""), (Load(model), b""), *frames[15:]])
    assert answers.pop(15)[0].info.task == "classify"
    labels = [msgspec.json.decode(body)["classes"][0]["label"] if body else None for _, body in answers]
    assert labels == ["green" if colour == "lime" else colour for colour in colours]
    assert engine.accelerator.deepest == 3
    assert threading.current_thread() not in threads


def test_a_device_error_ends_the_loop(bundle, tmp_path):
    model, engine = bundle(tflite.adder(tmp_path / "m.tflite")), Engine(Queued())
    engine.load(model)
    engine.accelerator.unplugged = True
    with pytest.raises(DeviceError, match="unplugged"):
        exchange(engine, [(Run(model.id, Form.JSON), b"[1, 2, 3, 4]")])
