"""A Raspberry Pi's ribbon camera. Its /dev/video nodes give no usable picture, so `rpicam-vid` pipes the frames."""

import re
import shutil
import subprocess
from collections import deque
from collections.abc import Iterator
from threading import Thread

import av
from av.container import InputContainer

from inferd.capture.errors import SourceError
from inferd.manifest.streams import SourceSpec

_ROW_STEP = 128  # pixels. A raw frame keeps each row's padding, which differs between boards and is never told
_NAMES = {"video_size": "1280x720", "framerate": "15"}  # as FFmpeg has them, with their defaults
_OURS = ("codec", "output", "timeout", "camera")


class Picam:
    """The program ends with this process, when its pipe closes."""

    def __init__(self, source: SourceSpec) -> None:
        if (program := shutil.which("rpicam-vid")) is None:
            raise SourceError("needs rpicam-vid, which is not installed. Run: sudo apt install rpicam-apps-core")
        options = _NAMES | source.options
        width, _, height = options.pop("video_size").partition("x")
        width, height = options.pop("width", width), options.pop("height", height)
        if not re.fullmatch(r"([1-9][0-9]{0,3}[02468] ?){2}", f"{width} {height}") or options.keys() & {*_OURS}:
            raise SourceError(f"has wrong `options`. Give an even size, as 1280x720, and none of {', '.join(_OURS)}.")
        self._is_raw, self._size = int(width) % _ROW_STEP == 0, f"{width}x{height}"
        options |= {"camera": source.url.removeprefix("picam:"), "width": width, "height": height, "timeout": "0"}
        options |= {"codec": "yuv420" if self._is_raw else "mjpeg", "output": "-"}
        named = (part for name, value in options.items() for part in (f"--{name}", value) if part)
        self._process = subprocess.Popen(
            [program, "--nopreview", "--flush", *named],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self._errors: deque[bytes] = deque(maxlen=1)
        lines = (line for line in self._process.stderr or () if b"ERROR" in line)
        self._listener = Thread(target=self._errors.extend, args=(lines,), daemon=True)
        self._listener.start()

    def open(self, options: dict[str, str]) -> InputContainer:
        assert self._process.stdout is not None
        raw = {"video_size": self._size, "pixel_format": "yuvj420p"} if self._is_raw else {}
        pipe, options = f"pipe:{self._process.stdout.fileno()}", options | raw | {"probesize": "32"}
        try:
            return av.open(pipe, "r", "rawvideo" if self._is_raw else "mjpeg", options)
        except av.FFmpegError:
            raise self._ended() from None

    def packets(self, container: InputContainer) -> "Iterator[av.Packet[av.VideoStream]]":
        for packet in container.demux(container.streams.video[0]):
            if packet.size and not packet.is_corrupt:
                yield packet
        raise self._ended()

    def _ended(self) -> SourceError:
        self._listener.join(2)
        said = b"".join(self._errors).decode(errors="replace").rpartition("ERROR")[2].strip(":* \n")[:200]
        fix = "Check its ribbon cable, that `rpicam-vid --list-cameras` lists it, and that nothing else has it open"
        return SourceError(f"gives no frames: rpicam-vid {f'says: {said}' if said else 'has ended'}. {fix}.")
