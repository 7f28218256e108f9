"""What other features may ask of `host.evidence`. No call blocks the event loop, or raises."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from inferd.core.feature import Feature
from inferd.core.jobs import Form, Outcome


class EventPage(Struct, frozen=True):
    events: list[bytes]  # JSON as on the bus, newest first
    next: int | None = None  # the `before` of the next page


class EvidenceFile(NamedTuple):
    data: bytes
    media_type: str
    sighting: bytes = b""  # JSON: the `score` and `box` of its track in this very picture


class Counted(NamedTuple):
    """A kind of event. What does not apply is empty."""

    stream: str
    sender: str
    event: str
    label: str
    zone: str
    line: str
    direction: str
    rule: str


class Count(NamedTuple):
    hour: int  # its start, in Unix seconds
    of: Counted
    total: int


class CollectedSample(Struct, frozen=True, kw_only=True):
    """An input that `collect` has kept, and what the model made of it."""

    number: int = 0  # rises, and is never used again
    name: str  # a file's stem, unique across nodes
    model: str
    model_sha: str | None = None
    task: str
    labels: tuple[str | None, ...] = ()  # a detector's, by class
    time: float
    suffix: str
    data: bytes = b""
    result: bytes  # JSON


class Evidence(Feature):
    stops_last = True

    @abstractmethod
    def keep_evidence(self, stream: str, evidence_id: str, file: EvidenceFile) -> None:
        """Store a picture or a window in place of any with this id, and deliver it to `S/evidence/ID`."""

    @abstractmethod
    def keep_event(self, stream: str, payload: bytes) -> None:
        """Store an event, a JSON object with `label` and `time`. A node with `http` also counts it."""

    @abstractmethod
    def wants_sample(self, model: str, outcome: Outcome) -> bool:
        """Whether a stream should hand over the input of this result. It is cheap, and seldom true."""

    @abstractmethod
    def keep_sample(self, model: str, outcome: Outcome, data: bytes, form: Form = Form.FILE) -> None:
        """`data` is a whole file or request, never a frame or a window."""

    @abstractmethod
    async def events(
        self,
        *,
        stream: str | None = None,
        label: str | None = None,
        since: float | None = None,
        until: float | None = None,
        before: int | None = None,
        limit: int = 100,
        fields: Mapping[str, str] | None = None,
    ) -> EventPage:
        """`since` and `until` are Unix seconds, and both are included. `fields` are others that must be just so."""

    @abstractmethod
    async def counts(self, stream: str | None, since: float, until: float, most: int) -> list[Count] | None:
        """Of the hours that reach into that time, oldest first. None while they cannot be read."""

    @abstractmethod
    async def evidence(self, evidence_id: str) -> EvidenceFile | None:
        """None once it has made way for newer."""

    @abstractmethod
    async def send_again(self, evidence_id: str, topic: str) -> bool:
        """Publish a kept picture on another topic. Gives whether there is one, and the broker has taken it."""

    @abstractmethod
    async def samples(self, after: int = 0, limit: int = 1) -> list[CollectedSample]:
        """Those with a number above `after`, oldest first. Large ones come fewer at a time."""
