"""Home Assistant's MQTT discovery: announces the node's entities, and withdraws those that have gone.

Home Assistant removes an entity only when told so by name, and only while it is running. So what has been announced is
recorded in the state folder before it is sent, and a removal waits while Home Assistant is known to be away.
"""

import asyncio
import logging
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from inferd.core.feature import Feature
from inferd.core.host import Host
from inferd.integrations.entities import Entity, NodeDevice
from inferd.manifest.streams import StreamSpec, source_kind
from inferd.mqtt.connection import Connection, Delivery, Message
from inferd.util.durable import write_durably
from inferd.util.futures import background

log = logging.getLogger(__name__)
_STATUS = "homeassistant/status"
# Home Assistant drops the rest of a message on reaching an entity that it is still setting up from the last one.
_GAP_S = 1.0
# A classifier can name a thousand things and a wildcard match any number of senders. Each would be two entities a zone.
MOST_LABELS, MOST_SENDERS = 32, 16
_FEW_LABELS = 8  # so few that none has to be seen before it is announced


class _SenderLabels(Struct, array_like=True):
    sender: str | None
    labels: list[str]


class _Announced(Struct, kw_only=True):
    version: Literal[1] = 1
    topic: str
    platforms: dict[str, str] = {}  # of each entity that Home Assistant may have, by id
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
        self._sent: bytes | None = None
        self._away = self._connected = False
        self._stale = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self._control.subscribe(_STATUS, self._status_heard)
        if self._host.manifest.home_assistant.discovery:
            self._control.subscribe(f"{self._device.root}/streams/+/state/#", self._state_heard, qos=0)
        self._control.watch(self._link_changed)
        self._host.watch(self._stale.set)
        self._link_changed()
        self._task = background(self._follow(), "home assistant")

    async def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    def _link_changed(self) -> None:
        if self._connected != self._control.connected:
            # A broker that restarted may have forgotten the message, and a birth may have gone unheard.
            self._connected, self._sent, self._away = self._control.connected, None, False
        self._stale.set()

    def _status_heard(self, message: Message) -> None:
        self._away = message.payload == b"offline"
        if message.payload == b"online" and not message.retained:
            self._sent = None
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
            await self._send(self._record.topic, b"")
            self._record = None
        if not wanted:
            self._path.unlink(missing_ok=True)
            return
        entities = self._entities()
        platforms = {key: entity["platform"] for key, entity in entities.items()}
        known = self._record.platforms if self._record else {}
        gone = {key: {"platform": platform} for key, platform in known.items() if key not in entities}
        if gone and self._away:
            return
        await self._save(known | platforms)
        if gone:
            await self._send(topic, msgspec.json.encode(self._device.config(gone | entities)))
            await asyncio.sleep(_GAP_S)
        if (config := msgspec.json.encode(self._device.config(entities))) != self._sent:
            await self._send(topic, config)
        await self._save(platforms)

    def _entities(self) -> dict[str, Entity]:
        host, streams = self._host, self._host.workload.streams or {}
        models, fleet = [*host.workload.models], bool(host.manifest.fleet)
        self._thermometers |= host.metrics()["accelerator_temperatures_c"].keys()  # kept if one drops out
        self._seen = {name: self._labels(name, spec) for name, spec in streams.items()}
        found = [*self._device.diagnostics(models, sorted(self._thermometers), fleet)]
        for name, spec in streams.items():
            info = host.model_info(spec.model)
            found += self._device.stream(name, spec, self._seen[name], info is None or info.takes == "picture")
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
        self._sent = payload  # first, so that a birth heard meanwhile still counts
        if await self._control.deliver(topic, payload, retain=True) is not Delivery.ACCEPTED:
            self._sent = None
            raise _NotAccepted(topic)

    async def _save(self, platforms: dict[str, str]) -> None:
        seen = {stream: [_SenderLabels(*pair) for pair in senders.items()] for stream, senders in self._seen.items()}
        record = _Announced(topic=self._device.topic, platforms=platforms, seen=seen)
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
