"""Home Assistant's MQTT discovery: announces the node's entities, and withdraws those that have gone.

Home Assistant removes an entity only when told so by name, and only while it is running. So what has been announced is
recorded in the state folder before it is sent, and a removal waits while Home Assistant is known to be away.
"""

import asyncio
import logging
import math
from collections import defaultdict
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from inferd.core.feature import Feature
from inferd.core.host import Host
from inferd.integrations.entities import Entity, NodeDevice
from inferd.integrations.showing import Showing
from inferd.manifest.streams import StreamSpec, source_kind
from inferd.mqtt.connection import Connection, Delivery, Message
from inferd.protocol.topics import with_parent
from inferd.util.durable import write_durably
from inferd.util.futures import background

log = logging.getLogger(__name__)
_STATUS = "homeassistant/status"
# Home Assistant drops the rest of a message on reaching an entity that it is still setting up from the last one.
_GAP_S = 1.0
# A classifier can name a thousand things and a wildcard match any number of senders. Each would be two entities a zone.
MOST_LABELS, MOST_SENDERS = 32, 16
_DEVICE_BYTES = 1024  # of a message, besides its entities
_FEW_LABELS = 8  # so few that none has to be seen before it is announced


class _SenderLabels(Struct, array_like=True):
    sender: str | None
    labels: list[str]


class _Announced(Struct, kw_only=True):
    version: Literal[1] = 1
    topic: str
    platforms: dict[str, str] = {}  # of each entity that Home Assistant may have, by id
    parts: dict[str, int] = {}  # by id, for those that are not in the first message
    seen: dict[str, list[_SenderLabels]] = {}  # by stream


class _Counts(Struct):
    counts: dict[str, int] = {}


class _NotAccepted(Exception):
    pass


class HomeAssistant(Feature):
    def __init__(self, host: Host, control: Connection) -> None:
        self._host, self._control = host, control
        self._device = NodeDevice(host.manifest.mqtt.prefix, host.manifest.node.name)
        self._path = Path(host.manifest.node.state_dir, "home_assistant.json")
        self._record = _load(self._path)
        # By stream and sender: each label that its state has ever counted.
        seen = self._record.seen if self._record else {}
        self._seen = {stream: {one.sender: one.labels for one in senders} for stream, senders in seen.items()}
        self._thermometers: set[str] = set()
        self._sent: dict[str, bytes] = {}  # by topic
        self._away = self._connected = False
        self._stale = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        self._control.subscribe(_STATUS, self._status_heard)
        if self._host.manifest.home_assistant.discovery:
            for topic_filter in with_parent(f"{self._device.root}/streams/+/state/#"):
                self._control.subscribe(topic_filter, self._state_heard, qos=0)
            self._tasks.append(Showing(self._host, self._control, self._device.root).task)
        self._control.watch(self._link_changed)
        self._host.watch(self._stale.set)
        self._link_changed()
        self._tasks.append(background(self._follow(), "home assistant"))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _link_changed(self) -> None:
        if self._connected != self._control.connected:
            # A broker that restarted may have forgotten the message, and a birth may have gone unheard.
            self._connected, self._sent, self._away = self._control.connected, {}, False
        self._stale.set()

    def _status_heard(self, message: Message) -> None:
        self._away = message.payload == b"offline"
        if message.payload == b"online" and not message.retained:
            self._sent = {}
        self._stale.set()

    def _state_heard(self, message: Message) -> None:
        stream, _, *rest = message.topic.removeprefix(f"{self._device.root}/streams/").split("/", 2)
        sender = rest[0] if rest else None
        try:
            counted = msgspec.json.decode(message.payload, type=_Counts).counts
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return  # cleared, or not the node's own
        senders = self._seen.setdefault(stream, {}) if stream in (self._host.workload.streams or {}) else None
        if senders is None or (sender not in senders and len(senders) >= MOST_SENDERS):
            return
        if (labels := [*dict.fromkeys([*senders.get(sender, ()), *counted])][:MOST_LABELS]) != senders.get(sender):
            senders[sender] = labels
            self._stale.set()

    async def _follow(self) -> None:
        while True:
            await self._stale.wait()
            self._stale.clear()
            if not self._control.connected:  # which it is only once the node has loaded what it has
                continue
            problem = None
            try:
                await self._announce()
            except _NotAccepted as refused:
                problem = f"home_assistant: the broker would not take {refused}. Check its ACL and limits."
            except OSError as error:
                problem = f"home_assistant: cannot write {self._path}: {error.strerror}. Check `node.state_dir`."
            self._host.report("home_assistant_discovery", problem, degrades=False)
            await asyncio.sleep(_GAP_S)

    async def _announce(self) -> None:
        topic, wanted = self._device.topic, self._host.manifest.home_assistant.discovery
        if self._record is not None and not (wanted and self._record.topic == topic):  # turned off, or renamed
            if self._away:
                return
            for part in {0, *self._record.parts.values()}:
                await self._send(self._device.part_topic(self._record.topic, part), b"")
            self._record = None
        if not wanted:
            self._path.unlink(missing_ok=True)
            return
        entities = self._entities()
        known, before = (self._record.platforms, self._record.parts) if self._record else ({}, {})
        parts = self._in_parts(entities, [*known], before)
        placed = {key: part for part, keys in enumerate(parts) for key in keys}
        gone = {key: {"platform": platform} for key, platform in known.items() if placed.get(key) != before.get(key, 0)}
        if gone and self._away:
            return
        platforms = {key: entities[key]["platform"] for key in [*known, *entities] if key in entities}
        if gone:
            await self._save(known | platforms, placed | {key: before.get(key, 0) for key in gone})
            for part in {before.get(key, 0) for key in gone}:
                its_gone = {key: entry for key, entry in gone.items() if before.get(key, 0) == part}
                payload = self._encoded(its_gone | (parts[part] if part < len(parts) else {}))
                fits = len(payload) <= (self._control.most_bytes or len(payload))
                await self._send(self._device.part_topic(topic, part), payload if fits else self._encoded(its_gone))
            await asyncio.sleep(_GAP_S)
        for part in set(before.values()) - {*placed.values()}:
            await self._send(self._device.part_topic(topic, part), b"")
        await self._save(platforms, placed)
        for part, its_entities in enumerate(parts):
            its_topic, payload = self._device.part_topic(topic, part), self._encoded(its_entities)
            if its_entities and payload != self._sent.get(its_topic):
                await self._send(its_topic, payload)

    def _encoded(self, entities: dict[str, Entity]) -> bytes:
        return msgspec.json.encode(self._device.config(entities))

    def _in_parts(
        self, entities: dict[str, Entity], known: list[str], before: dict[str, int]
    ) -> list[dict[str, Entity]]:
        """Each stays in the message that it was in while that has room, since a move is a removal."""
        parts: defaultdict[int, dict[str, Entity]] = defaultdict(dict)
        room: defaultdict[int, float] = defaultdict(lambda: (self._control.most_bytes or math.inf) - _DEVICE_BYTES)
        for key in dict.fromkeys(key for key in [*known, *entities] if key in entities):
            part = before.get(key, 0) if key in known else max(before.values(), default=0)
            size = len(msgspec.json.encode({key: entities[key]}))
            while size > room[part] and parts[part]:
                part += 1
            parts[part][key] = entities[key]
            room[part] -= size
        return [parts[part] for part in range(max(parts, default=0) + 1)]

    def _entities(self) -> dict[str, Entity]:
        host, streams = self._host, self._host.workload.streams or {}
        models, fleet = [*host.workload.models], bool(host.manifest.fleet)
        self._thermometers |= host.metrics()["accelerator_temperatures_c"].keys()  # kept if one drops out
        self._seen = {name: self._labels(name, spec) for name, spec in streams.items()}
        found = [*self._device.diagnostics(models, sorted(self._thermometers), fleet)]
        for name, spec in streams.items():
            info, view = host.model_info(spec.model), host.streams.get(name)
            pictures = info is None or info.takes == "picture"
            found += self._device.stream(name, spec, self._seen[name], pictures, view.answering if view else None)
        return {entity["unique_id"]: entity for entity in found}

    def _labels(self, stream: str, spec: StreamSpec) -> dict[str | None, list[str]]:
        """By sender: what has been seen so far, less what the stream's present source, model and classes rule out."""
        view, sources = self._host.streams.get(stream), self._host.manifest.sources
        possible: dict[str, None] = dict.fromkeys(view.labels() if view else ())  # none while out of service
        source = sources[spec.source].url if spec.source in sources else spec.source
        seen = self._seen.get(stream, {})
        if not (source_kind(source) == "mqtt" and {"+", "#"} & set(source)):
            seen = {None: seen.get(None, [])}
        if 0 < len(possible) <= _FEW_LABELS:
            return {sender: [*possible] for sender in seen}
        return {sender: [name for name in names if name in possible or not possible] for sender, names in seen.items()}

    async def _send(self, topic: str, payload: bytes) -> None:
        self._sent[topic] = payload  # first, so that a birth heard meanwhile still counts
        if (delivery := await self._control.deliver(topic, payload, retain=True)) is not Delivery.ACCEPTED:
            self._sent.pop(topic, None)
            if delivery is Delivery.TOO_LARGE and len(payload) > (self._control.most_bytes or math.inf):
                self._stale.set()  # the limit is better known now
            raise _NotAccepted(topic)

    async def _save(self, platforms: dict[str, str], parts: dict[str, int]) -> None:
        seen = {stream: [_SenderLabels(*pair) for pair in senders.items()] for stream, senders in self._seen.items()}
        record = _Announced(topic=self._device.topic, platforms=platforms, seen=seen)
        record.parts = {key: part for key, part in parts.items() if part}
        if record != self._record:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            await asyncio.to_thread(write_durably, self._path, msgspec.json.encode(record))
            self._record = record


def _load(path: Path) -> _Announced | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Announced)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
        log.warning("cannot read %s (%s). Delete any entities left over in Home Assistant by hand", path, error)
        return None


create = HomeAssistant
