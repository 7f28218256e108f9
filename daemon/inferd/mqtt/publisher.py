"""QoS 1 messages on their way to the broker, across connections."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from inferd.mqtt.link import Link
from inferd.mqtt.packets import publish_header
from inferd.mqtt.payload_limit import LARGE_BYTES, PayloadLimit, Unacknowledged
from inferd.util.buffers import Payload, Pieces

_HANG_UPS = 8  # in a row, on one message, before the broker is blamed and not the link
_SMALL_BYTES = 512  # no broker's limit is this low, so a hang-up on such a message is a refusal
_MOST_SUSPECTS = 4096


class Delivery(Enum):
    ACCEPTED = auto()  # by the broker at QoS 1, by the socket at QoS 0
    REFUSED = auto()
    TOO_LARGE = auto()
    LOST = auto()  # no connection, or it ended first; the broker may have the message all the same


_NOT_AUTHORIZED, _TOO_LARGE = 0x87, 0x95
_REASONS = {_TOO_LARGE: Delivery.TOO_LARGE}


@dataclass(slots=True)
class Publication:
    topic: bytes
    payload: Payload | Pieces
    retain: bool
    properties: bytes
    done: Callable[[Delivery], None] | None
    keep: bool  # for the next connection, if this one ends
    packet_id: int = 0  # once it has been sent in the broker's present session

    @property
    def likeness(self) -> tuple[bytes, int]:
        """The same for a message that its sender publishes again."""
        return self.topic, len(self.payload)


class Publisher:
    """Keeps to the broker's window and packet size.

    An MQTT 3.1.1 broker refuses a message only by hanging up, as some others do, and a client that resends it never
    stays connected. So whatever was in flight when a connection ended is a suspect, and goes again alone. A suspect on
    which the broker hangs up many times in a row is given up, or at once if it says why. After that, one hang-up is
    enough for a message as large, until the broker takes one. None is called too large without having been tried.
    """

    def __init__(self, limit: PayloadLimit) -> None:
        self.limit, self.unacknowledged = limit, Unacknowledged()
        self.pending_bytes = 0
        self.probing = False  # a suspect is alone in flight
        self._link: Link | None = None
        self._waiting: deque[Publication] = deque()
        self._in_flight: dict[int, Publication] = {}
        self._suspects: dict[tuple[bytes, int], int] = {}  # by likeness: hang-ups while it was alone

    def __len__(self) -> int:
        return len(self._waiting) + len(self._in_flight)

    def add(self, publication: Publication) -> None:
        self.pending_bytes += len(publication.payload)
        if self._link is None and not publication.keep:
            self._finish(publication, Delivery.LOST)
        else:
            self._waiting.append(publication)
            self._send_waiting()

    def attach(self, link: Link) -> None:
        """Call before anything else takes a packet id."""
        self._link = link
        for publication in self._waiting:
            if not link.grants.resumed:
                publication.packet_id = 0
            link.ids_in_use.add(publication.packet_id)
        self._send_waiting()

    def detach(self) -> None:
        if (link := self._link) is None:
            return
        if len(self._suspects) > _MOST_SUSPECTS:  # senders need not publish again what was lost
            self._suspects.clear()
        if link.reason == _TOO_LARGE:
            sizes = [self.unacknowledged.largest(), *(len(sent.payload) for sent in self._in_flight.values())]
            self.limit.refused(max(*sizes, _SMALL_BYTES))
        elif link.hung_up and not link.reason:
            self.limit.hung_up(self.unacknowledged)
        self.unacknowledged = Unacknowledged()
        verdicts = {id(sent): self._judge(sent, link) for sent in self._in_flight.values()}
        publications = [*self._in_flight.values(), *self._waiting]
        self._link, self._in_flight, self._waiting, self.probing = None, {}, deque(), False
        ended = []
        for publication in publications:
            if delivery := verdicts.get(id(publication)) or (None if publication.keep else Delivery.LOST):
                ended.append((publication, delivery))
            else:
                self._waiting.append(publication)
        for publication, delivery in ended:
            self._finish(publication, delivery)

    def acknowledged(self, packet_id: int, reason: int) -> None:
        if self._link is None or (publication := self._in_flight.pop(packet_id, None)) is None:
            return
        self._link.ids_in_use.discard(packet_id)
        if self.probing:
            self.probing = False
            self._suspects.pop(publication.likeness, None)
            if reason != _TOO_LARGE:
                self.limit.accepted(len(publication.payload))
        if reason == _TOO_LARGE:
            self.limit.refused(max(len(publication.payload), _SMALL_BYTES))
        self._finish(publication, _REASONS.get(reason, Delivery.REFUSED if reason >= 0x80 else Delivery.ACCEPTED))
        self._send_waiting()

    def _judge(self, publication: Publication, link: Link) -> Delivery | None:
        """The connection ended with this in flight. Gives why it is given up, if it is."""
        size, struck = len(publication.payload), self.probing and link.hung_up
        hang_ups = self._suspects[publication.likeness] = self._suspects.get(publication.likeness, 0) + struck
        told = link.reason == _TOO_LARGE and size >= self.limit.refused_bytes
        if not told and (not struck or hang_ups < (1 if self._is_large(size) else _HANG_UPS)):
            return None
        del self._suspects[publication.likeness]
        if not told and (link.reason == _NOT_AUTHORIZED or size <= (LARGE_BYTES if link.version_5 else _SMALL_BYTES)):
            return Delivery.REFUSED
        self.limit.refused(size)
        return Delivery.TOO_LARGE

    def _is_large(self, size: int) -> bool:
        return size >= 0.99 * self.limit.refused_bytes  # replies to one request differ by their timings

    def _send_waiting(self) -> None:
        while (link := self._link) and self._waiting and len(self._in_flight) < link.grants.window and not self.probing:
            publication, grants = self._waiting[0], link.grants
            size = len(publication.payload)
            suspect = self._is_large(size) or bool(self._suspects and publication.likeness in self._suspects)
            if suspect and self._in_flight:
                break
            self._waiting.popleft()
            again = publication.packet_id != 0
            packet_id = publication.packet_id = (publication.packet_id or link.take_id()) if grants.qos else 0
            properties = publication.properties if link.version_5 else b""
            header = publish_header(
                publication.topic, size, packet_id, publication.retain and grants.retain, properties, again
            )
            if len(header) + size > grants.max_packet:
                link.ids_in_use.discard(packet_id)
                self._finish(publication, Delivery.TOO_LARGE)
            elif packet_id:
                self._in_flight[packet_id], self.probing = publication, suspect
                link.outgoing.write(header, publication.payload)
            else:  # a broker without QoS 1 would hang up
                link.outgoing.write(header, publication.payload)
                self._finish(publication, Delivery.ACCEPTED)

    def _finish(self, publication: Publication, delivery: Delivery) -> None:
        self.pending_bytes -= len(publication.payload)
        if publication.done is not None:
            publication.done(delivery)
