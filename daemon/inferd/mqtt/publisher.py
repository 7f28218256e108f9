"""QoS 1 messages on their way to the broker, across connections."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from inferd.core.jobs import Payload
from inferd.mqtt.link import Link
from inferd.mqtt.packets import LARGEST_PACKET, publish_head


class Delivery(Enum):
    ACCEPTED = auto()  # by the broker at QoS 1, by the socket at QoS 0
    REFUSED = auto()
    TOO_LARGE = auto()
    LOST = auto()  # no connection, or it ended first; the broker may have the message all the same


@dataclass(slots=True)
class Parcel:
    topic: bytes
    payload: Payload
    retain: bool
    properties: bytes
    done: Callable[[Delivery], None] | None
    keep: bool  # for the next connection, if this one ends
    resent: bool = False
    strikes: int = 0


class Publisher:
    """Keeps to the broker's window and packet size.

    An MQTT 3.1.1 broker refuses a message only by hanging up, and a client that resends it never stays connected.
    So leftovers go one at a time, and one that is alone in flight as several connections in a row end is given up.
    If it was large, so is anything as large for a while: the broker has meanwhile redelivered the request behind it.
    """

    _STRIKES_IF_LARGE, _STRIKES = 3, 8
    _CAP_S = 600

    def __init__(self) -> None:
        self._link: Link | None = None
        self._waiting: deque[Parcel] = deque()
        self._flying: dict[int, Parcel] = {}
        self._probing = False
        self._largest_accepted = 1024
        self._cap, self._cap_until = LARGEST_PACKET, 0.0
        self.backlog = 0  # bytes

    def __len__(self) -> int:
        return len(self._waiting) + len(self._flying)

    def add(self, parcel: Parcel) -> None:
        self.backlog += len(parcel.payload)
        if self._link is None and not parcel.keep:
            self._finish(parcel, Delivery.LOST)
        else:
            self._waiting.append(parcel)
            self._pump()

    def attach(self, link: Link) -> None:
        self._link = link
        self._pump()

    def detach(self) -> None:
        told_limit = self._link is not None and self._link.version_5
        parcels = [*self._flying.values(), *self._waiting]
        for parcel in self._flying.values():
            parcel.strikes += self._probing
            parcel.resent = True
        self._link, self._flying, self._waiting, self._probing = None, {}, deque(), False
        ended = []
        for parcel in parcels:
            large = not told_limit and len(parcel.payload) > self._largest_accepted
            if parcel.strikes >= (self._STRIKES_IF_LARGE if large else self._STRIKES):
                ended.append((parcel, Delivery.TOO_LARGE if large else Delivery.REFUSED))
                if large:
                    self._cap, self._cap_until = len(parcel.payload), time.monotonic() + self._CAP_S
            elif parcel.keep:
                self._waiting.append(parcel)
            else:
                ended.append((parcel, Delivery.LOST))
        for parcel, delivery in ended:
            self._finish(parcel, delivery)

    def acknowledged(self, packet_id: int, reason: int) -> None:
        if self._link is None or (parcel := self._flying.pop(packet_id, None)) is None:
            return
        self._link.ids_in_use.discard(packet_id)
        self._probing = False
        self._largest_accepted = max(self._largest_accepted, len(parcel.payload))
        too_large = reason == 0x95
        self._finish(
            parcel, Delivery.TOO_LARGE if too_large else Delivery.REFUSED if reason >= 0x80 else Delivery.ACCEPTED
        )
        self._pump()

    def _pump(self) -> None:
        while (link := self._link) and self._waiting and len(self._flying) < link.window and not self._probing:
            if self._waiting[0].resent and self._flying:
                break
            parcel, packet_id = self._waiting.popleft(), link.take_id()
            properties = parcel.properties if link.version_5 else b""
            head = publish_head(parcel.topic, len(parcel.payload), packet_id, parcel.retain, properties)
            capped = len(parcel.payload) >= self._cap * 0.99 and time.monotonic() < self._cap_until  # timings vary
            if capped or len(head) + len(parcel.payload) > link.max_packet:
                link.ids_in_use.discard(packet_id)
                self._finish(parcel, Delivery.TOO_LARGE)
            else:
                self._flying[packet_id], self._probing = parcel, parcel.resent
                link.outgoing.write(head, parcel.payload)

    def _finish(self, parcel: Parcel, delivery: Delivery) -> None:
        self.backlog -= len(parcel.payload)
        if parcel.done is not None:
            parcel.done(delivery)
