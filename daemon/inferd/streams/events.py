"""What a stream says has happened."""

from collections.abc import Mapping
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

    event: Literal["enter", "leave", "cross", "dwell", "answer"]
    node: str
    stream: str
    source: str
    sender: str | UnsetType = UNSET
    label: str
    zone: str | None
    track: int
    score: float | None
    box: Box | None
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
    model_sha: str | None
    time: str
    boot: str
    seq: int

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
