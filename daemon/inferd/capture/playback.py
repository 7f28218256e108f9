"""What playing pictures and playing sound have in common: telling the daemon how it goes."""

import contextlib
import math
from collections.abc import Callable, Iterator

from inferd.capture.errors import SourceError
from inferd.capture.messages import CaptureAnswer, Play, Playing, Stopped
from inferd.capture.trust import Trust, establish
from inferd.manifest.streams import source_kind

_SIGN_OF_LIFE_S = 0.5


class Playback:
    def __init__(self, play: Play, send: Callable[[CaptureAnswer], None]) -> None:
        self.is_file = source_kind(play.source.url) == "file"
        self.notices: dict[str, str | None] = {}  # by subject; each completes "the source ..."
        self._play, self._send = play, send
        self._alive_at = -math.inf

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except SourceError as error:
            self._send(Stopped(str(error)))
        except Exception as error:  # noqa: BLE001  (its text might quote the URL)
            self._send(Stopped(f"met a fault in inferd, {type(error).__name__}. Please report it."))

    def trust(self) -> Trust:
        return establish(self._play, self._send)

    def show_life(self, now: float, pause_s: float = 0.0) -> None:
        if now - self._alive_at >= _SIGN_OF_LIFE_S:
            self._alive_at = now
            self._send(Playing(tuple(filter(None, [*self.notices.values()])), pause_s))

    def end(self) -> None:
        self._send(Stopped(None if self.is_file else "closed the stream."))
