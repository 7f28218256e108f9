"""`python -m inferd.capture FD`. PyAV is imported only to play, and numpy and Pillow only for single pictures."""

import contextlib
import os
import socket
import sys
from collections import defaultdict
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import msgspec

from inferd.capture.messages import (
    BoxesDescribed,
    CaptureAnswer,
    CaptureCommand,
    Confine,
    Delivered,
    DescribeBoxes,
    Draw,
    Drawn,
    Forget,
    Look,
    Play,
    Record,
    Remember,
    SceneSurveyed,
    SurveyScene,
)
from inferd.capture.recorder import Recorder
from inferd.capture.scene import Scene
from inferd.errors import InferenceError
from inferd.ipc.child import settle
from inferd.ipc.confinement import confine
from inferd.ipc.parent import ParentSocket
from inferd.util.memory_file import borrow_through

if TYPE_CHECKING:
    from inferd.capture.player import Player
    from inferd.capture.stills import PictureGate


class _Capture:
    def __init__(self, connection: socket.socket) -> None:
        self._daemon: ParentSocket[CaptureCommand] = ParentSocket(connection, msgspec.msgpack.Decoder(CaptureCommand))
        self._player: Player | None = None
        self._gates: dict[int, PictureGate] = {}
        self._recorder = Recorder(self._send)  # the camera's
        self._recorders: dict[int, Recorder] = {}  # each sender's
        self._scenes: defaultdict[int, Scene] = defaultdict(Scene)

    def serve(self) -> None:
        while True:
            for command, body in self._daemon.receive():
                self._obey(command, bytes(body))

    def _send(self, answer: CaptureAnswer, body: bytes = b"") -> None:
        with contextlib.suppress(EOFError):  # `serve` sees the same end
            self._daemon.send(answer, body)

    def _obey(self, command: CaptureCommand, body: bytes) -> None:
        if isinstance(command, Confine):
            if not command.rules.writable:  # it has no frames of its own
                borrow_through(socket.socket(fileno=int(sys.argv[2])))
            confine(command.rules)  # the workers say what the machine lacks
        elif isinstance(command, Play) and command.sound_rate_hz:
            from inferd.capture.listener import Listener

            Listener(command, command.sound_rate_hz, self._send)
        elif isinstance(command, Play):
            from inferd.capture.player import Player

            self._player = Player(command, self._send, self._recorder)
        elif isinstance(command, Draw):
            self._send(Drawn(command.ticket), _drawn(command, body))
        elif isinstance(command, Remember):
            self._remember(command, body)
        elif isinstance(command, Record):
            self._recorders.get(command.tap, self._recorder).record(command)
        elif isinstance(command, Look):
            from inferd.capture.stills import PictureGate

            if command.tap not in self._gates:
                self._gates[command.tap] = PictureGate(command.max_megapixels, command.watched)
            gate = self._gates[command.tap]
            self._send(Delivered(command.tap, None, moved=gate.moved(body), notice=gate.blindness.notice))
        elif isinstance(command, SurveyScene):
            motion = self._scenes[command.tap].take_in(command.frame or body, command.arrived, command.max_megapixels)
            self._send(SceneSurveyed(command.tap, motion))
        elif isinstance(command, DescribeBoxes):
            self._send(BoxesDescribed(command.tap, self._scenes[command.tap].describe(command.boxes)))
        else:
            if isinstance(command, Forget):
                self._gates.pop(command.tap, None)
                self._scenes.pop(command.tap, None)
                self._recorders.pop(command.tap, self._recorder).remember(command.tap, None)
            if self._player is not None:
                self._player.obey(command)

    def _remember(self, command: Remember, picture: bytes) -> None:
        if picture and command.tap not in self._recorders:
            from inferd.capture.clip_writers import Encoder, from_files

            self._recorders[command.tap] = Recorder(self._send)
            self._recorders[command.tap].open_writer = partial(Encoder, from_files(command.max_megapixels), True)
        recorder = self._recorders.get(command.tap, self._recorder)
        recorder.remember(command.tap, command.seconds)
        if picture:
            recorder.keep(picture, len(picture), True, command.arrived)


def _drawn(command: Draw, body: bytes) -> bytes:
    from inferd.capture.stills import scaled
    from inferd.drawing import jpeg_within

    try:
        image = scaled(command.frame or body, command.result, command.longest_side, command.zones, command.crop)
        return jpeg_within(image, command.most_bytes)
    except InferenceError:
        return b""


def main() -> NoReturn:
    settle()
    with contextlib.suppress(EOFError):
        _Capture(socket.socket(fileno=int(sys.argv[1]))).serve()
    os._exit(0)  # a thread may be deep in FFmpeg


if __name__ == "__main__":
    main()
