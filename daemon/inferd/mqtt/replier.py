"""From a request's outcome to its acknowledgement, whatever the broker does with the reply.

A QoS 1 request is acknowledged only once the broker has its reply. If a connection ends first, the broker delivers the
request again, under the same packet id. It is then recognised, so that it neither runs twice nor repeats a reply on
which the broker hangs up.
"""

import asyncio
import logging
import time
import zlib
from collections import Counter
from collections.abc import Callable

from msgspec import Struct

from inferd.core.host import Host
from inferd.core.jobs import Outcome
from inferd.errors import Status, excerpt
from inferd.mqtt.connection import Connection, Delivery, Message
from inferd.protocol.replies import encode_brief, reply_for
from inferd.util.backoff import Backoff
from inferd.util.buffers import Pieces

log = logging.getLogger(__name__)
Fingerprint = tuple[int, str, bytes | None, int]
_MOST_REMEMBERED = 4096
_MOST_PROBES = 8
_NOTICE_S = 600.0


def fingerprint(message: Message) -> Fingerprint:
    return message.packet_id, message.topic, message.correlation, zlib.crc32(message.payload)


class OpenRequest(Struct, eq=False):
    message: Message  # without its payload
    root: str  # of the node or the pool
    address: str  # MODEL[/ID]
    arrived: float
    fingerprint: Fingerprint | None  # None unless the broker would deliver it again
    finished: Callable[[], None] | None = None  # for one from the backlog


class Replier:
    """The replies of one connection."""

    def __init__(self, host: Host, connection: Connection, dropped: Counter[str], role: str) -> None:
        self._host, self._connection, self._dropped, self._role = host, connection, dropped, role
        self._name = host.manifest.node.name
        self._most_pending_bytes = host.manifest.limits.queue_mb * 2**20
        self._open: dict[Fingerprint, OpenRequest] = {}
        self._too_large: dict[Fingerprint, Outcome] = {}  # what was said in place of a reply that cost the connection
        self._refused: set[Fingerprint] = set()
        self._probes: dict[str, tuple[bytes, bytes | None]] = {}  # refused replies by topic, with their correlation
        self._backoff = Backoff(1.0, 10.0)
        self._retry: asyncio.TimerHandle | None = None
        self._notice: asyncio.TimerHandle | None = None

    def open(self, request: OpenRequest) -> None:
        if request.fingerprint is not None:
            self._open[request.fingerprint] = request

    def recognises(self, message: Message, root: str, address: str) -> bool:
        """Whether an earlier connection brought this request too. If so, it has now been dealt with."""
        if not (self._open or self._too_large or self._refused):
            return False
        known = fingerprint(message)
        if (request := self._open.get(known)) and not self._connection.holds(request.message.receipt):
            request.message.receipt = message.receipt
        elif known in self._refused:
            self._connection.withhold(message.receipt)
        elif refusal := self._too_large.get(known):
            self.reply(OpenRequest(message, root, address, time.monotonic(), known), refusal)
        else:
            return False
        return True

    def forget(self) -> None:
        """The broker has lost the session, and with it every request that it would have delivered again."""
        self._open.clear()
        self._too_large.clear()
        self._refused.clear()

    def reply(self, request: OpenRequest, outcome: Outcome) -> None:
        message, connection, address = request.message, self._connection, request.address
        live = request.finished is None  # the backlog waits for its replies to be taken
        if message.qos and live and outcome.body and connection.pending_bytes > self._most_pending_bytes:
            outcome = _instead(outcome, Status.OVERLOADED, "replies are piling up for the broker. Try again.")
        payload: bytes | Pieces
        if address.endswith("/brief"):
            payload = encode_brief(outcome)
        else:
            model, slash, request_id = address.partition("/")
            total_ms = (time.monotonic() - request.arrived) * 1000
            payload = reply_for(outcome, request_id if slash else None, self._name, model, total_ms)
        topic = message.response_topic or f"{request.root}/result/{address}"

        def sent(delivery: Delivery) -> None:
            if delivery is not Delivery.ACCEPTED:
                self._failed(request, outcome, topic, payload, delivery)
            elif message.qos:
                self.close(request, acknowledge=True)

        connection.publish(topic, payload, min(message.qos, 1), sent, correlation=message.correlation)

    def close(self, request: OpenRequest, acknowledge: bool) -> None:
        (self._connection.acknowledge if acknowledge else self._connection.withhold)(request.message.receipt)
        if request.fingerprint is not None and self._open.get(request.fingerprint) is request:
            del self._open[request.fingerprint]
        if request.finished is not None:
            request.finished()

    def _failed(
        self, request: OpenRequest, outcome: Outcome, topic: str, payload: bytes | Pieces, delivery: Delivery
    ) -> None:
        message, known, hung_up = request.message, request.fingerprint, not self._connection.connected
        if delivery is Delivery.TOO_LARGE and outcome.status != Status.TOO_LARGE:
            error = f"the reply of {len(payload)} bytes is over the broker's packet limit. Ask for less, or raise it."
            refusal = _instead(outcome, Status.TOO_LARGE, error)
            if hung_up and known is not None:
                self._too_large[known] = refusal
                if len(self._too_large) > _MOST_REMEMBERED:
                    del self._too_large[next(iter(self._too_large))]
            return self.reply(request, refusal)
        self._dropped[f"reply_{delivery.name.lower()}"] += 1
        log.warning("a reply was not delivered: %s", delivery.name.lower(), extra={"model": request.address[:64]})
        if delivery is Delivery.REFUSED and message.response_topic:
            message.response_topic = None
            error = (
                f"the broker refuses this node the response topic {excerpt(topic)}. Choose another, or mend its ACL."
            )
            self._give_notice(f"{self._role}: {error}")
            return self.reply(request, _instead(outcome, Status.BAD_REQUEST, error))
        refused = delivery is Delivery.REFUSED or (hung_up and message.qos > 0)
        if refused:
            if known is not None and len(self._refused) < _MOST_REMEMBERED:
                self._refused.add(known)
            self._probe_with(topic, bytes(payload), message.correlation, hung_up)
        return self.close(request, acknowledge=not (refused and known))

    def _give_notice(self, sentence: str) -> None:
        """A sender chose the topic, and no sender may make the node `degraded`."""
        key = f"{self._role} response topic"
        if self._notice is None:
            self._host.report(key, sentence, degrades=False)
        else:
            self._notice.cancel()

        def withdraw() -> None:
            self._notice = None
            self._host.report(key, None)

        self._notice = asyncio.get_running_loop().call_later(_NOTICE_S, withdraw)

    def _probe_with(self, topic: str, payload: bytes, correlation: bytes | None, hung_up: bool) -> None:
        """A few refused replies are sent again now and then, to learn when the broker takes them."""
        if not self._probes:
            problem = f"{self._role}: the broker refuses replies, such as that on {excerpt(topic)}. Check its ACL."
            self._host.report(f"{self._role} replies", problem)
            self._backoff = Backoff(10.0, 300.0) if hung_up else Backoff(1.0, 10.0)
        if len(self._probes) < (1 if hung_up else _MOST_PROBES):
            self._probes[topic] = (payload, correlation)
        if self._retry is None:
            self._retry = asyncio.get_running_loop().call_later(self._backoff.next(), self._send_probe)

    def _send_probe(self) -> None:
        topic = next(iter(self._probes))
        payload, correlation = self._probes[topic] = self._probes.pop(topic)

        def sent(delivery: Delivery) -> None:
            loop = asyncio.get_running_loop()
            if delivery in (Delivery.REFUSED, Delivery.LOST):
                self._retry = loop.call_later(self._backoff.next(), self._send_probe)
                return
            self._retry = None
            self._probes.clear()
            self._host.report(f"{self._role} replies", None)
            if self._refused:
                self._refused.clear()
                loop.call_soon(self._connection.redial)

        self._connection.publish(topic, payload, 1, sent, correlation=correlation)


def _instead(outcome: Outcome, status: Status, error: str) -> Outcome:
    kept = {key: getattr(outcome, key) for key in ("packed", "accelerator", "release", "model_sha")}
    return Outcome(status, error, **kept)
