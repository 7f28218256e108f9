"""What other features may read of the streams, through `host.streams`. All of it is on the event loop."""

from abc import abstractmethod
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any, Literal, Protocol

from inferd.core.feature import Feature
from inferd.core.model_info import ModelInfo
from inferd.core.viewpoint import Viewpoint
from inferd.manifest.models import ModelSpec
from inferd.manifest.streams import StreamSpec

Answering = Literal["tracks", "places"] | None  # what has answers: each track, or zones or the whole picture


@dataclass(slots=True)
class Counters:
    """Totals since the stream started, over all its senders. A sound or a window of readings counts as a frame."""

    frames: int = 0  # that the model answered
    skipped: int = 0  # that were due, but gave way to a newer one
    gated: int = 0  # in which nothing moved
    failed: int = 0  # that the model did not answer
    bad_readings: int = 0
    refused: int = 0  # messages that were too large, or from one sender too many
    events: int = 0
    runs: int = 0  # of the model, one for each region of a frame

    def __add__(self, other: "Counters") -> "Counters":
        return Counters(*map(sum, zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True, slots=True)
class Still:
    jpeg: bytes  # the latest frame that the model answered, with nothing drawn on it
    result: Mapping[str, Any]  # as on the stream's topic
    trails: Mapping[int, Sequence[tuple[float, float]]] = field(default_factory=dict)  # by track: its recent feet


@dataclass(slots=True)
class Trend:
    """One sender's latest values or scores: the highest of each second that had any."""

    result: Mapping[str, Any]  # the last
    seconds: "array[int]" = field(default_factory=lambda: array("I"))  # Unix
    values: "array[float]" = field(default_factory=lambda: array("f"))


class StreamView(Protocol):
    """A sender is the levels that a wildcard matched. It is None for a source without a wildcard."""

    @property
    def spec(self) -> StreamSpec: ...

    @property
    def health(self) -> str:
        """`ok`, `starting`, `stalled`, `failed`, `ended`, `off` or `missing`."""

    @property
    def problem(self) -> str | None: ...

    @property
    def runnable(self) -> bool:
        """False if it lacks its source or does not fit its model, as against a source that is merely down."""

    @property
    def answering(self) -> Answering: ...

    @property
    def counters(self) -> Counters: ...

    def counters_of(self, sender: str | None) -> Counters: ...

    def viewpoint(self, spec: StreamSpec, model: ModelSpec, info: ModelInfo) -> Viewpoint:
        """That of a stream with these settings on this one's source. Raises `SetupError` if there can be none."""

    def trend(self, sender: str | None = None) -> Trend | None:
        """Only on a node with `http`, for a stream without pictures. It outlasts a reload."""

    def labels(self) -> Sequence[str]:
        """Every label that it can count, as far as its model has loaded."""

    def states(self) -> Mapping[str | None, Mapping[str, Any]]:
        """By sender: the payload of its `state`."""

    def latest(self, sender: str | None = None) -> Mapping[str, Any] | None:
        """The latest result, as on the stream's topic."""

    async def still(self, sender: str | None = None) -> Still | None:
        """Drawn on demand. None for a stream without pictures. It may be old: see its result's `time`."""

    async def frame(self, sender: str | None = None) -> bytes | None:
        """What a camera shows now, or a sender's last picture, as a clean JPEG. None while a camera is away."""


class StreamsView(Feature):
    @abstractmethod
    def views(self) -> Mapping[str, StreamView]:
        """By name."""
