"""The seam between a source and what watches it."""

import asyncio
import statistics
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from inferd.core.appearance import Appearance, Motion
from inferd.core.jobs import Box, Form
from inferd.manifest.streams import Polygon
from inferd.util.buffers import Payload

Drawing = asyncio.Future[bytes | None]  # a JPEG, unless drawing failed


@dataclass(frozen=True, slots=True)
class Sample:
    """A frame, a picture, a window or a whole request, ready to be a job."""

    arrived: float  # on the monotonic clock
    form: Form = Form.FILE
    payload: Payload | None = None  # None if nothing moved


class Sketch(NamedTuple):
    """What to make of a picture."""

    result: dict[str, Any]  # its size as `image`, and whatever is to be drawn on it
    zones: Mapping[str, Polygon]
    longest_side: int
    crop: Box | None = None
    most_bytes: int | None = None


class Recording(Protocol):
    @property
    def is_open(self) -> bool: ...

    def extend(self, until: float) -> None: ...


class Feed(ABC):
    """One camera, or one sending topic, as one stream sees it."""

    def __init__(self, usual_gap_s: float = 0.0) -> None:
        self.heard_at: float | None = None  # when it last brought anything
        self.usual_gap_s = usual_gap_s  # between those
        self._gaps: deque[float] = deque(maxlen=5)

    @abstractmethod
    def condition(self, now: float) -> tuple[str, str | None]:
        """Its health, and its problem."""

    async def ready(self) -> None:  # noqa: B027
        """Wait until it is worth taking one of the stream's turns at the workers."""

    @abstractmethod
    async def take(self, force: bool) -> Sample | None:
        """The newest sample; with `force`, even if nothing moved. None if there turned out to be none."""

    def turn(self, sample: Sample) -> AbstractAsyncContextManager[Sample]:
        """Goes round the job of the sample just taken, and gives that sample or a newer one."""
        return nullcontext(sample)

    def put_back(self, sample: Sample) -> bool:
        """No worker came free for the sample just taken. True if it will be given again, for want of a newer one."""
        return False

    def keep(self, sample: Sample) -> None:  # noqa: B027
        """The sample just taken was answered, and is from now on the one to draw on."""

    async def motion(self, sample: Sample) -> Motion | None:
        """Learn the background from the picture just taken, and say what stands out. None if that cannot be told."""
        return None

    async def describe(self, boxes: Sequence[Box]) -> list[Appearance]:
        """One for each box of the picture that `motion` was last given, or none."""
        return []

    def draw(self, sketch: Sketch) -> Drawing | None:
        """The picture that was last kept. This works even once the source has gone."""
        return None

    @property
    def is_playing(self) -> bool:
        """Whether it has anything to `record`."""
        return False

    def remember(self, seconds: float) -> None:  # noqa: B027
        """From now on, keep what is needed to `record` from so long before."""

    def record(
        self, since: float, until: float, add: Callable[[bytes], None], close: Callable[[str | None], None]
    ) -> Recording:
        """`add` gets each part of an MP4 file, and `close` hears of its end, with any problem."""
        raise NotImplementedError

    def window(self, sample: Sample) -> tuple[bytes, str] | None:
        """A window of sound or readings as a file, and that file's media type."""
        return None

    def rejected(self, problem: str) -> bool:
        """A worker could not read the sample. True if that is the sender's fault rather than the stream's."""
        return False

    def close(self) -> None:  # noqa: B027
        pass

    def _heard(self, now: float) -> None:
        if self.heard_at is not None:
            self._gaps.append(now - self.heard_at)
            self.usual_gap_s = statistics.median_high(self._gaps)
        self.heard_at = now
