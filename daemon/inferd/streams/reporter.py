"""What streams say, and which of it the bus keeps: events in the outbox, `state` retained, the rest not at all."""

import asyncio
import copy
import secrets
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal, Self

import msgspec
from msgspec import UNSET

from inferd.core.jobs import Outcome
from inferd.mqtt.connection import Connection, Message
from inferd.protocol.replies import envelope, timestamp
from inferd.protocol.topics import with_parent
from inferd.streams.events import Event, Origin
from inferd.streams.outbox.outbox import Outbox
from inferd.streams.tracking.track import Change
from inferd.streams.tracking.votes import slimmed

_MOST_UNSENT_BYTES = 1 << 20  # on a slow line, live messages give way to events and state
_WAITS_FOR_ROOM = 20
_HALF_A_TICK_S = 0.0005
_encode = msgspec.json.Encoder().encode


class Reporter(ABC):
    """Makes results and events, and sends them wherever a stream's output goes."""

    def __init__(self, node: str, boot: str) -> None:
        self.boot, self._node = boot, node
        self._results: Counter[str] = Counter()
        self._events: Counter[str] = Counter()
        self._is_dated = False

    def dated(self) -> Self:
        """The same, for a stream whose clock is in seconds since 1970."""
        twin = copy.copy(self)
        twin._is_dated = True
        return twin

    def time(self, at: float) -> str:
        """A moment of the stream's clock, as a message gives it."""
        return timestamp(self.date(at) + _HALF_A_TICK_S * self._is_dated)

    def date(self, at: float) -> float:
        """The same, in seconds since 1970."""
        return at if self._is_dated else self._date(at)

    def result(
        self, origin: Origin, model: str, outcome: Outcome, result: Mapping[str, Any], arrived: float
    ) -> dict[str, Any]:
        self._results[origin.stream] += 1
        took_ms = outcome.queue_ms + outcome.prepare_ms + outcome.infer_ms
        total_ms = took_ms if self._is_dated else self._age_s(arrived) * 1000
        fields = envelope(outcome, None, self._node, model, total_ms, self.time(arrived))
        fields |= msgspec.to_builtins(origin)
        fields["boot"], fields["seq"] = self.boot, self._results[origin.stream]
        fields |= result
        return fields

    def event(self, origin: Origin, change: Change, at: float, model_sha: str | None) -> Event:
        """Not yet numbered."""
        seen, verdict = change.sighting, change.verdict
        own = verdict if change.event == "answer" else None
        return Event(
            event=change.event,
            node=self._node,
            **msgspec.to_builtins(origin),
            label=seen.label,
            zone=change.zone,
            track=change.track,
            score=own.score if own else seen.score,
            box=seen.box,
            then=UNSET if seen.then is None else slimmed(seen.then),
            answer=verdict.answer if verdict else UNSET,
            votes=own.votes if own else UNSET,
            settled=verdict.settled if verdict else UNSET,
            line=change.line or UNSET,
            direction=change.direction or UNSET,
            speed_kmh=(change.speed.rough if change.line else change.speed.usual) if change.speed else UNSET,
            reason=change.reason or UNSET,
            seen_until=UNSET if change.seen_until is None else self.time(change.seen_until),
            dwell_ms=UNSET if change.dwell_s is None else round(change.dwell_s * 1000),
            model_sha=model_sha,
            time=self.time(at if change.at is None else change.at),
            boot=self.boot,
        )

    def blank(self, kind: Literal["rule"], origin: Origin, at: float) -> Event:
        return Event(event=kind, node=self._node, **msgspec.to_builtins(origin), time=self.time(at), boot=self.boot)

    def numbered(self, event: Event, model_sha: str | None = None) -> Event:
        """As its stream's next, in this run."""
        self._events[event.stream] += 1
        event.boot, event.seq, event.model_sha = self.boot, self._events[event.stream], event.model_sha or model_sha
        return event

    def most_bytes(self) -> int | None:
        """Of a picture that is to reach the broker."""
        return None

    async def reachable(self, by: float) -> None:  # noqa: B027
        """Wait until results can be sent, or that moment of the monotonic clock."""

    async def room(self) -> None:  # noqa: B027
        """Wait a little for the line to take earlier results. Events must not wait long for a slow one."""

    def snapshot(self, stream: str, jpeg: bytes) -> None:  # noqa: B027
        pass

    def state(self, origin: Origin, state: Mapping[str, Any]) -> None:  # noqa: B027
        pass

    def withdraw(self, origin: Origin) -> None:  # noqa: B027
        pass

    def prune(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def _age_s(self, at: float) -> float: ...

    @abstractmethod
    def _date(self, at: float) -> float:
        """In seconds since 1970."""

    @abstractmethod
    def send_result(self, stream: str, fields: dict[str, Any]) -> None: ...

    @abstractmethod
    def send_event(self, event: Event) -> None: ...


class BusReporter(Reporter):
    def __init__(self, node: str, root: str, control: Connection, outbox: Outbox) -> None:
        super().__init__(node, secrets.token_hex(4))
        self._root, self._control, self._outbox = root, control, outbox
        self._states: set[str] = set()
        self._withdrawn: set[str] = set()

    def start(self) -> None:
        for topic_filter in with_parent(f"{self._root}/+/state/#"):
            self._control.subscribe(topic_filter, self._clear_if_stale, qos=0)

    def most_bytes(self) -> int | None:
        return self._control.most_bytes

    def snapshot(self, stream: str, jpeg: bytes) -> None:
        self._live(f"{stream}/snapshot", jpeg)

    def state(self, origin: Origin, state: Mapping[str, Any]) -> None:
        topic = self._state_topic(origin)
        self._states.add(topic)
        self._withdrawn.discard(topic)
        self._control.retain(topic, _encode(state))

    def withdraw(self, origin: Origin) -> None:
        """The topic is cleared at `prune`, unless a successor has taken it over by then."""
        self._withdrawn.add(self._state_topic(origin))

    def prune(self) -> None:
        while self._withdrawn:
            self._states.discard(topic := self._withdrawn.pop())
            self._control.retain(topic, b"")

    def _age_s(self, at: float) -> float:
        return time.monotonic() - at

    def _date(self, at: float) -> float:
        return time.time() - self._age_s(at)

    async def reachable(self, by: float) -> None:
        while not self._control.connected and time.monotonic() < by:
            await asyncio.sleep(0.01)

    async def room(self) -> None:
        for _ in range(_WAITS_FOR_ROOM):
            if self._control.unsent > _MOST_UNSENT_BYTES / 4:
                await asyncio.sleep(0.005)

    def send_result(self, stream: str, fields: dict[str, Any]) -> None:
        self._live(stream, _encode(fields))

    def send_event(self, event: Event) -> None:
        self._outbox.add(event.stream, _encode(event))

    def _state_topic(self, origin: Origin) -> str:
        return f"{self._root}/{origin.stream}/state" + ("" if origin.sender is None else f"/{origin.sender}")

    def _live(self, levels: str, payload: bytes) -> None:
        if self._control.unsent < _MOST_UNSENT_BYTES:
            self._control.publish(f"{self._root}/{levels}", payload)

    def _clear_if_stale(self, message: Message) -> None:
        """A stream or a sender may have gone while the daemon was down."""
        if message.retained and message.payload and message.topic not in self._states:
            self._control.retain(message.topic, b"")
