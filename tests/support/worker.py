"""A real worker process, spoken to as the daemon does."""

import socket
import subprocess
import sys
from collections import deque

import msgspec

from inferd.core.devices import CPU
from inferd.core.jobs import Form, Outcome
from inferd.ipc.messages import Answer, Load, MessageReader, Open, Run, message_header
from inferd.manifest.local import Accelerators, Limits
from inferd.protocol.routing import read_routing
from tests.support.waiting import SLOWDOWN


class Worker:
    """`opened` is its answer to `Open`."""

    def __init__(self, device=CPU, accelerators=None, limits=None, state_dir="", env=None):
        self.socket, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-m", "inferd.worker", str(theirs.fileno())]
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()], env=env)
        self.socket.settimeout(120 * SLOWDOWN)
        self._reader, self._answers = MessageReader(msgspec.msgpack.Decoder(Answer)), deque()
        self.opened, _ = self.ask(Open(device, accelerators or Accelerators(), limits or Limits(), str(state_dir)))

    def send(self, *frames):
        """Write (order, body) pairs in one go."""
        self.socket.sendall(b"".join(message_header(order, len(body)) + body for order, body in frames))

    def answer(self):
        while not self._answers:
            if not (count := self.socket.recv_into(self._reader.space())):
                raise EOFError(f"the worker ended with {self.process.wait()}")
            self._answers += [(answer, bytes(body)) for answer, body in self._reader.messages(count)]
        return self._answers.popleft()

    def ask(self, order, body=b""):
        self.send((order, body))
        return self.answer()

    def load(self, bundle):
        loaded, _ = self.ask(Load(bundle))
        assert loaded.error is None, loaded.error
        return loaded.info

    def run(self, bundle, request, session=0):
        """`request` is a payload, or a value to send as JSON. Gives an `Outcome`."""
        payload = request if isinstance(request, bytes) else msgspec.json.encode(request)
        form, body, _ = read_routing(payload, bundle.spec.payload == "raw")
        done, result = self.ask(Run(bundle.id, form, session=session), body)
        return Outcome(done.status, done.error, result, form is Form.MSGPACK)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
