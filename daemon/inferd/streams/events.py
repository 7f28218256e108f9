"""What a stream says has happened."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from inferd.core.jobs import Box
from inferd.protocol.replies import Answer


class Origin(Struct, frozen=True, omit_defaults=True):
    """Whose result, event or state it is."""

    stream: str
    source: str
    sender: str | None = None  # the levels that the source's wildcard matched


class BestSighting(Struct):
    time: str
    score: float | None
    box: Box | None


class Event(Struct, kw_only=True):
    """As it is on the bus. A subscriber may fill in fields for those that come after it."""

    event: Literal["enter", "leave", "cross", "dwell", "answer", "rule"]
    node: str
    stream: str
    source: str
    sender: str | UnsetType = UNSET
    rule: str | UnsetType = UNSET
    active: bool | UnsetType = UNSET
    value: float | UnsetType = UNSET
    label: str | None = None  # only a sender's rule has neither this nor a track
    zone: str | None = None
    track: int | None = None
    score: float | None = None
    box: Box | None = None
    then: Mapping[str, Any] | UnsetType = UNSET
    answer: Answer | UnsetType | None = UNSET
    votes: int | UnsetType = UNSET
    settled: bool | UnsetType = UNSET
    line: str | UnsetType = UNSET
    direction: Literal["in", "out"] | UnsetType = UNSET
    speed_kmh: float | UnsetType | None = UNSET
    reason: str | UnsetType = UNSET
    seen_until: str | UnsetType = UNSET
    dwell_ms: int | UnsetType = UNSET
    evidence: str | UnsetType = UNSET
    best: BestSighting | UnsetType = UNSET
    clip: str | UnsetType = UNSET
    late: bool | UnsetType = UNSET  # its reading waited at the broker, so it may be older than `time`
    model_sha: str | None = None
    time: str
    boot: str
    seq: int = 0

    @property
    def begins_track(self) -> bool:
        return self.event == "enter" and self.zone is None

    @property
    def ends_track(self) -> bool:
        return self.event == "leave" and self.zone is None

    @property
    def answers_place(self) -> bool:
        """Whether it is the answer of a zone or a whole picture, which has no other event."""
        return self.event == "answer" and self.box is None


def around(events: Sequence[Event], further: Sequence[Event]) -> list[Event]:
    """A rule ends before its track does, and starts after it. What time alone has brought comes first."""
    early = {id(one) for one in further if not one.active or one.time < further[-1].time}
    return [*(one for one in further if id(one) in early), *events, *(one for one in further if id(one) not in early)]
