"""Delivers evidence to `S/evidence/ID`, on a connection of its own so that no picture delays an event."""

import asyncio
import time

from inferd.core.host import Host
from inferd.evidence.file import Record
from inferd.evidence.messages import Shrink
from inferd.evidence.opening import Opener
from inferd.evidence.store import EvidenceStore
from inferd.mqtt.connection import Connection, Delivery, Identity
from inferd.mqtt.health import report_health
from inferd.protocol.topics import node_root
from inferd.util.backoff import Backoff
from inferd.util.futures import background, is_set_within

_DRAIN_AT_STOP_S = 2.0
_PAUSE_S = 0.02  # between the pictures of a backlog: a broker's queue for a slow subscriber is not endless


class EvidenceSender:
    """One picture at a time, oldest first. Those of a stream that the broker refuses wait, and others pass them."""

    def __init__(self, host: Host, store: EvidenceStore) -> None:
        manifest = host.manifest
        self._host, self._store = host, store
        self._root = f"{node_root(manifest.mqtt.prefix, manifest.node.name)}/streams"
        client_id = f"{manifest.mqtt.client_id or manifest.node.name}-evidence"
        self._connection = Connection(manifest.mqtt, Identity(client_id=client_id))
        self._after = 0  # every stored picture up to this number has been sent, unless its stream is refused
        self._refused: set[str] = set()
        self._opener, self._shrinking = Opener(), asyncio.Lock()
        self._backoff, self._retry_at = Backoff(1.0, 30.0), 0.0
        report_health(host, self._connection, "evidence")
        self._connection.watch(store.written.set)
        self._connection.start()
        self._task = background(self._run(), "evidence sender")

    async def stop(self) -> None:
        await self._store.flush()
        give_up = time.monotonic() + _DRAIN_AT_STOP_S
        while self._store.unsent and self._connection.connected and not self._refused and time.monotonic() < give_up:
            await asyncio.sleep(0.005)
        self._task.cancel()
        await asyncio.wait([self._task])
        self._opener.close()
        await self._connection.stop(0.5)

    async def deliver_picture(self, topic: str, jpeg: bytes) -> Delivery:
        """Made smaller, as far as the broker needs."""
        sent = jpeg
        while True:
            if (most := self._connection.most_bytes) and len(sent) > most:
                async with self._shrinking:
                    sent = (await self._opener.ask(Shrink(most), jpeg))[1] or sent
            delivery = await self._connection.deliver(topic, sent)
            if delivery is not Delivery.TOO_LARGE or self._connection.most_bytes in (None, most):
                return delivery

    async def _run(self) -> None:
        store = self._store
        while True:
            store.written.clear()
            if self._refused and time.monotonic() >= self._retry_at:
                await store.flush()  # so that the file knows what has been sent
                self._after, self._refused = 0, set()
            if self._connection.connected and (record := await self._next()):
                await self._send(record)
                await asyncio.sleep(_PAUSE_S)
            elif self._refused:
                await is_set_within(store.written, 1.0)
            else:
                await store.written.wait()

    async def _next(self) -> Record | None:
        after, refused = self._after, [*self._refused]
        stored = await self._store.read(lambda file: file.next_unsent(after, refused), None, flush=False)
        return stored or self._store.unstored(refused)

    async def _send(self, record: Record) -> None:
        stream, store = record.owner, self._store
        topic, is_picture = f"{self._root}/{stream}/evidence/{record.id}", record.label == "image/jpeg"
        delivery = await (self.deliver_picture if is_picture else self._connection.deliver)(topic, record.data)
        if delivery is Delivery.REFUSED:
            self._refused.add(stream)
            self._retry_at = time.monotonic() + self._backoff.next()
            problem = f"evidence: the broker refuses the pictures of stream {stream}, which wait. Check its ACL."
            return self._host.report(f"evidence refused {stream}", problem)
        self._host.report(f"evidence refused {stream}", None)
        store.lose(delivery is not Delivery.ACCEPTED)
        self._after = max(self._after, record.number)
        store.mark_sent(record)
        return None
