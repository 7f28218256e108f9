"""The evidence feature, as `core/evidence_view.py` describes it."""

import asyncio
import time
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct

from inferd.core.evidence_view import CollectedSample, Count, Counted, EventPage, Evidence, EvidenceFile
from inferd.core.host import Host
from inferd.core.jobs import Form, Outcome
from inferd.evidence.collector import Collector, read_details
from inferd.evidence.counts import CountStore
from inferd.evidence.file import EVENT, EVIDENCE, Record, RecordFile
from inferd.evidence.sender import EvidenceSender
from inferd.evidence.store import EvidenceStore
from inferd.mqtt.connection import Connection, Delivery
from inferd.protocol.routing import UNREADABLE

_LARGEST_NUMBER = 2**63 - 1
_FIELD = "CAST(json_extract(CAST(data AS TEXT), '$.{}') AS TEXT) = ?"


class _Event(Struct):
    time: datetime
    label: str | None = None
    event: str = ""
    sender: str = ""
    zone: str | None = None
    line: str = ""
    direction: str = ""
    rule: str = ""
    active: bool = False


_read_event = msgspec.json.Decoder(_Event).decode


class EvidenceFeature(Evidence):
    def __init__(self, host: Host) -> None:
        manifest = host.manifest
        self._host = host
        self._store = EvidenceStore(Path(manifest.node.state_dir), manifest.limits.evidence_mb, host.report)
        self._counts = CountStore(Path(manifest.node.state_dir), host.report)
        self._zone = ZoneInfo(manifest.node.timezone) if manifest.node.timezone else None
        self._sender: EvidenceSender | None = None
        self._stopped = False

    async def start(self) -> None:
        await asyncio.gather(self._store.start(), self._counts.start())
        self._collector = Collector(self._host, self._store)
        self._host.watch(self._reconcile)
        self._reconcile()

    async def stop(self) -> None:
        self._stopped = True
        await self._collector.stop()
        if self._sender is not None:
            await self._sender.stop()
        await asyncio.gather(self._store.stop(), self._counts.stop())

    def metrics(self) -> dict[str, Any]:
        store, collector = self._store, self._collector
        counts = {"unsent": store.unsent, "dropped": store.dropped, "size_mb": round(store.size_mb, 2)}
        counts |= {"samples": collector.kept, "samples_dropped": store.samples_dropped}
        return {"evidence": counts | {"duplicates": collector.duplicates}}

    def keep_evidence(self, stream: str, evidence_id: str, file: EvidenceFile) -> None:
        self._store.add(Record(EVIDENCE, stream, evidence_id, file.media_type, time.time(), file.sighting, file.data))

    def keep_event(self, stream: str, payload: bytes) -> None:
        event = _read_event(payload)
        self._store.add(Record(EVENT, stream, None, event.label, event.time.timestamp(), b"", payload))
        if self._host.manifest.http and (event.event in ("enter", "cross") or event.active):
            hour = event.time.astimezone(self._zone).replace(minute=0, second=0, microsecond=0).timestamp()
            spec = (self._host.workload.streams or {}).get(stream)
            sender = "" if spec and spec.fields else event.sender  # of which there may be thousands
            kind = event.event, event.label or "", event.zone or "", event.line, event.direction, event.rule
            self._counts.add(round(hour), Counted(stream, sender, *kind))

    async def counts(self, stream: str | None, since: float, until: float, most: int) -> list[Count] | None:
        return await self._counts.read(stream, since, until, most)

    def wants_sample(self, model: str, outcome: Outcome) -> bool:
        return self._collector.wants(model, outcome)

    def keep_sample(self, model: str, outcome: Outcome, data: bytes, form: Form = Form.FILE) -> None:
        self._collector.offer(model, form, data, outcome)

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
        before = before and min(before, _LARGEST_NUMBER)
        asked = {"owner = ?": stream, "label = ?": label, "time >= ?": since, "time <= ?": until, "number < ?": before}
        conditions = {condition: value for condition, value in asked.items() if value is not None}
        conditions |= {_FIELD.format(key): value for key, value in (fields or {}).items() if key.isidentifier()}
        records: list[Record] = await self._store.read(lambda file: file.events(conditions, limit + 1), [])
        page = records[:limit]
        return EventPage([record.data for record in page], page[-1].number if page and len(records) > limit else None)

    async def evidence(self, evidence_id: str) -> EvidenceFile | None:
        record = await self._store.read(lambda file: file.evidence(evidence_id), None)
        return EvidenceFile(record.data, str(record.label), record.details) if record else None

    async def send_again(self, evidence_id: str, topic: str) -> bool:
        if self._sender is None or not (found := await self.evidence(evidence_id)) or found.media_type != "image/jpeg":
            return False
        return await self._sender.deliver_picture(topic, found.data) is Delivery.ACCEPTED

    async def samples(self, after: int = 0, limit: int = 1) -> list[CollectedSample]:
        def read(file: RecordFile) -> list[CollectedSample]:
            samples: list[CollectedSample] = []
            last = min(after, _LARGEST_NUMBER)
            while not samples and (records := file.samples(last, limit)):
                for record in records:
                    last = record.number
                    try:
                        sample = read_details(record.details).sample
                    except UNREADABLE:  # the disk has damaged it
                        continue
                    samples.append(msgspec.structs.replace(sample, number=last, data=record.data))
            return samples

        return await self._store.read(read, [])

    def _reconcile(self) -> None:
        """A node that only collects needs no connection."""
        streams = (self._host.workload.streams or {}).values()
        if not (self._sender or self._stopped) and (self._store.unsent or any(spec.evidence for spec in streams)):
            self._sender = EvidenceSender(self._host, self._store)


def create(host: Host, control: Connection) -> EvidenceFeature:
    return EvidenceFeature(host)
