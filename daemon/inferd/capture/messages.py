"""What the daemon and a capture process say to each other, framed as in `ipc/messages.py`.

Frames are pulled. Each stream on a camera is a *tap* with two buffers of shared memory: one holds the frame last
answered, and the other is named in a `Want` once the stream is ready for more. Commands are carried out as sent,
so a `Draw` is done before a later `Want` can overwrite its buffer.
"""

from collections.abc import Mapping
from typing import Any

from inferd.capture.watched import Watched
from inferd.core.appearance import Appearance, Motion
from inferd.core.jobs import Box, Frame
from inferd.ipc.confinement import Confinement
from inferd.ipc.messages import IpcMessage
from inferd.manifest.streams import SourceSpec

CHECK_LOGIN = "Check the user in its URL, and its `password_file`"  # the fix for a refused login


class Confine(IpcMessage, tag=8):
    """Always the first."""

    rules: Confinement


class Play(IpcMessage, tag=1):
    """Comes over the socket, since anyone can read a process's arguments."""

    source: SourceSpec
    max_megapixels: float
    sound_rate_hz: int | None = None  # play its sound at this rate, rather than its pictures
    known: str | None = None  # as its last `Trusted` had it
    pin_file: str = ""  # where the daemon keeps that


class Want(IpcMessage, tag=2):
    """Answered by `Delivered` when a frame is due."""

    tap: int
    buffer: int
    fps: float
    motion: bool
    force: bool  # deliver it even if nothing moved
    at_once: bool = False  # if none is due, answer without a frame
    watched: Watched = Watched()


class Look(IpcMessage, tag=3):
    """The body is a picture file. Answered by `Delivered`, without a frame."""

    tap: int
    max_megapixels: float
    watched: Watched = Watched()


class Forget(IpcMessage, tag=4):
    tap: int


class Draw(IpcMessage, tag=5):
    """Without a `frame`, the body is a picture file. Answered by `Drawn`."""

    ticket: int
    frame: Frame | None
    result: dict[str, Any]
    zones: Mapping[str, tuple[tuple[float, float], ...]]
    longest_side: int
    crop: Box | None = None  # of a picture on which nothing is drawn
    most_bytes: int | None = None  # of the JPEG


class SurveyScene(IpcMessage, tag=6):
    """Learn a tap's background from a picture: `frame`, or else the body. Answered by `SceneSurveyed`."""

    tap: int
    frame: Frame | None
    arrived: float
    max_megapixels: float


class DescribeBoxes(IpcMessage, tag=7):
    """Boxes of the picture that was last surveyed. Answered by `BoxesDescribed`."""

    tap: int
    boxes: list[Box]


class Remember(IpcMessage, tag=9):
    """Keep so much of a camera's past for a tap's clips. For a sender, the body is its next picture file."""

    tap: int
    seconds: float
    arrived: float = 0.0
    max_megapixels: float = 0.0


class Record(IpcMessage, tag=10):
    """Begin a clip, or move its end. Answered by `Recorded`, until one says that it is the last."""

    ticket: int
    tap: int
    since: float  # on the monotonic clock
    until: float


class Recorded(IpcMessage, tag=22):
    """The body is the next part of the file."""

    ticket: int
    is_last: bool = False
    problem: str | None = None


class Delivered(IpcMessage, tag=11):
    ticket: int  # the tap
    frame: Frame | None  # None if nothing moved
    arrived: float = 0.0  # on the monotonic clock
    skipped: int = 0  # since the last one
    moved: bool = False
    notice: str | None = None  # of a sender of picture files; it completes "the source ..."


class SceneSurveyed(IpcMessage, tag=16):
    ticket: int  # the tap
    motion: Motion | None


class BoxesDescribed(IpcMessage, tag=17):
    ticket: int  # the tap
    appearances: list[Appearance]


class Drawn(IpcMessage, tag=13):
    """The body is a JPEG, or empty if the picture cannot be read."""

    ticket: int


class Playing(IpcMessage, tag=14):
    """Sent at the first frame, and then about once a second while frames come."""

    notices: tuple[str, ...] = ()  # each completes "the source ..."
    pause_s: float = 0.0  # until a camera that is polled is next asked


class Heard(IpcMessage, tag=20):
    """The body is the source's next sound, as 16-bit mono PCM."""


class Trusted(IpcMessage, tag=21):
    """What an encrypted camera without `ca_file` must show from now on."""

    known: str  # "system", or its own certificate as PEM


class Stopped(IpcMessage, tag=15):
    problem: str | None  # None at the end of a file


CaptureCommand = Confine | Play | Want | Look | Forget | Draw | SurveyScene | DescribeBoxes | Remember | Record
CaptureAnswer = Delivered | SceneSurveyed | BoxesDescribed | Drawn | Recorded | Heard | Playing | Trusted | Stopped
