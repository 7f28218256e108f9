"""A stream's events as they come, each once."""

import asyncio
import contextlib
import logging
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

import msgspec

from inferd.errors import InferenceError, Status
from inferd.mqtt.connection import Connection, Message
from inferd.protocol.routing import UNREADABLE

log = logging.getLogger(__name__)
MOST_UNREAD = 10_000
_REMEMBERED = 10_000  # a repeat comes only of what was unacknowledged, which is far fewer


class _EventId(msgspec.Struct, frozen=True):
    node: str
    stream: str
    boot: str
    seq: int


class EventReader:
    """`root` is a node's topic, perhaps with a wildcard. With no `stream`, it reads all."""

    def __init__(
        self, connection: Connection, root: str, stream: str | None, closed: Callable[["EventReader"], None]
    ) -> None:
        self._connection, self._stream, self._tell_closed = connection, stream, closed
        self._unread: deque[dict[str, Any]] = deque()
        self._seen: OrderedDict[_EventId, None] = OrderedDict()
        self._latest: dict[tuple[str, str], tuple[str, int]] = {}  # by node and stream: its boot and seq
        self._news = asyncio.Event()
        self._closed = self._overrun = False
        self._subscriptions = {f"{root}/streams/{stream or '+'}/events": self._hear}
        if stream is not None and not root.endswith("+"):
            self._subscriptions[f"{root}/info"] = self._check_stream
        for topic_filter, handler in self._subscriptions.items():
            connection.subscribe(topic_filter, handler)

    async def next(self) -> dict[str, Any] | None:
        """None once it is closed."""
        while not (self._unread or self._closed):
            self._news.clear()
            await self._news.wait()
        if self._unread:
            return self._unread.popleft()
        if self._overrun:
            error = f"over {MOST_UNREAD} events were waiting to be read, and later ones are lost. Read them faster."
            raise InferenceError(Status.OVERLOADED, error)
        return None

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._news.set()
            self._tell_closed(self)
            for topic_filter, handler in self._subscriptions.items():
                self._connection.unsubscribe(topic_filter, handler)

    def _hear(self, message: Message) -> None:
        try:
            event = msgspec.json.decode(message.payload, type=dict[str, Any])
            key = msgspec.convert(event, _EventId)
        except UNREADABLE:
            return  # not a node's
        if key in self._seen:
            return
        self._seen[key] = None
        self._look_for_gap(key)
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        if len(self._unread) >= MOST_UNREAD:
            self._overrun = True
            self.close()
        else:
            self._unread.append(event)
            self._news.set()

    def _look_for_gap(self, event: _EventId) -> None:
        boot, seq = self._latest.get((event.node, event.stream), ("", 0))
        if boot == event.boot and event.seq > seq + 1:
            lost = "%d events of %s on %s were lost. Give the broker persistence, and room in its queues"
            log.warning(lost, event.seq - seq - 1, event.stream, event.node)
        if boot != event.boot or event.seq > seq:
            self._latest[event.node, event.stream] = event.boot, event.seq

    def _check_stream(self, message: Message) -> None:
        """A release may yet bring the stream, so its absence is no error."""
        self._connection.unsubscribe(message.topic, self._check_stream)
        with contextlib.suppress(*UNREADABLE, KeyError, TypeError):
            streams = [*msgspec.json.decode(message.payload)["streams"]]
            if self._stream not in streams:
                log.warning(
                    "the node has no stream %s just now. It has: %s", self._stream, ", ".join(streams) or "none"
                )
