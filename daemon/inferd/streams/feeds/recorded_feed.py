"""What the feeds of pictures share: clips, which the process that has their past writes."""

from collections.abc import Callable

from inferd.streams.feeds.feed import Feed, Recording
from inferd.streams.feeds.process import CaptureProcess


class RecordedFeed(Feed):
    _tap: int
    _remembered_s: float | None = None
    _recorder: CaptureProcess | None = None

    @property
    def is_playing(self) -> bool:
        return self._recorder is not None and self._recorder.alive

    def remember(self, seconds: float) -> None:
        self._remembered_s = seconds

    def record(
        self, since: float, until: float, add: Callable[[bytes], None], close: Callable[[str | None], None]
    ) -> Recording:
        assert self._recorder is not None
        return self._recorder.record(self._tap, since, until, add, close)
