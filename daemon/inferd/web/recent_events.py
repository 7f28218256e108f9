"""The latest events of all streams, for the page."""

import asyncio
import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from inferd.core.host import Host
from inferd.core.stream_view import StreamView

_MOST_EVENTS = 30
_STORE_WAIT_S = 1.0  # a slow disk must not make the node look unreachable


class RecentEvents:
    """Those that the streams remember, and from before the daemon started those that the evidence store has kept."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._stored: list[Mapping[str, Any]] | None = None

    async def latest(self, streams: Iterable[StreamView]) -> list[Mapping[str, Any]]:
        """Newest first."""
        heard = [event for stream in streams for event in stream.recent_events()]
        if self._stored is None and (store := self._host.evidence):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_STORE_WAIT_S):
                    self._stored = [*map(msgspec.json.decode, (await store.events(limit=_MOST_EVENTS)).events)]
        events = {(one["stream"], one["boot"], one["seq"]): one for one in (*(self._stored or ()), *heard)}
        return sorted(events.values(), key=lambda one: (one["time"], one["seq"]), reverse=True)[:_MOST_EVENTS]
