"""A node as one Home Assistant device: its entities, and the templates that read them off the node's own topics.

Only the event entities read `events`, and they pass over those that an outbox replays long after the fact.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from inferd import __version__
from inferd.core.stream_view import Answering
from inferd.manifest.streams import StreamSpec
from inferd.protocol.topics import further_discovery, node_root

Entity = dict[str, Any]
_CELSIUS = {"device_class": "temperature", "unit_of_measurement": "°C", "state_class": "measurement"}
# Home Assistant drops an attribute named `state`.
_PROGRESS = {
    "json_attributes_template": (
        "{{ {'status': value_json.state, 'wanted': value_json.wanted, 'error': value_json.error} | tojson }}"
    )
}
_EVENT_ATTRIBUTES = ("label", "score", "track", "zone", "line", "sender", "answer", "evidence", "time")


def identifier(*parts: str) -> str:
    """An id within Home Assistant's alphabet. Escaping, unlike a slug, never gives two names the same one."""
    return "-".join(re.sub(r"[^A-Za-z0-9]", lambda char: f"_{ord(char[0]):x}_", part) for part in parts)


def literal(text: str) -> str:
    """`text` as a Jinja string, with nothing left in it that could end the string or open a tag."""
    return "'" + re.sub(r"[^A-Za-z0-9 _]", lambda char: f"\\U{ord(char[0]):08x}", text) + "'"


def _field(*keys: str, default: str) -> str:
    """An expression for a nested field, which any message may lack. Subscripts would find a dict's own `items`."""
    steps = "".join(f".get({literal(key)}, {{}})" for key in keys[:-1])
    return f"value_json{steps}.get({literal(keys[-1])}, {default})"


@dataclass(frozen=True)
class NodeDevice:
    prefix: str
    node: str

    @property
    def topic(self) -> str:
        return f"homeassistant/device/{identifier(self.prefix, self.node)}/config"

    @property
    def root(self) -> str:
        return node_root(self.prefix, self.node)

    @staticmethod
    def part_topic(topic: str, part: int) -> str:
        """Entities that do not fit the broker's limit in one message go in further ones, counted from 1."""
        return further_discovery(topic).replace("+", str(part)) if part else topic

    def config(self, entities: Mapping[str, Entity]) -> dict[str, Any]:
        return {
            "device": {
                "identifiers": [identifier(self.prefix, self.node)],
                "name": self.node,
                "manufacturer": "inferd",
                "model": "Inference node",
                "sw_version": __version__,
            },
            "origin": {"name": "inferd", "sw_version": __version__},
            "availability": [{"topic": f"{self.root}/status"}],
            "components": entities,
        }

    def diagnostics(self, models: Sequence[str], thermometers: Sequence[str], fleet: bool) -> Iterator[Entity]:
        """`thermometers` are the accelerators that have one."""
        yield self._diagnostic(
            ("health",),
            "Health",
            "info",
            "'OFF' if value_json.health == 'ok' else 'ON'",
            platform="binary_sensor",
            device_class="problem",
            json_attributes_topic=f"{self.root}/info",
            json_attributes_template="{{ {'problems': value_json.problems} | tojson }}",
        )
        in_use = "value_json.models.values() | map(attribute='accelerators') | sum(start=[]) | unique | sort"
        yield self._diagnostic(
            ("accelerator",), "Accelerator", "info", f"({in_use} | join(', '))[:255] or 'none'", icon="mdi:chip"
        )
        progress = {"json_attributes_topic": f"{self.root}/release/status", **_PROGRESS} if fleet else {}
        yield self._diagnostic(("release",), "Release", "info", "value_json.release", icon="mdi:tag", **progress)
        yield self._diagnostic(("temperature",), "Temperature", "metrics", "value_json.temperature_c", **_CELSIUS)
        for name in thermometers:
            reading = _field("accelerator_temperatures_c", name, default="None")
            yield self._diagnostic(("temperature", name), f"{name} temperature", "metrics", reading, **_CELSIUS)
        for name in models:
            yield self._diagnostic(
                ("latency", name),
                f"{name} latency",
                "metrics",
                _field("models", name, "latency_ms", "p50", default="None"),
                device_class="duration",
                unit_of_measurement="ms",
                state_class="measurement",
                suggested_display_precision=1,
            )

    def stream(
        self,
        name: str,
        spec: StreamSpec,
        labels: Mapping[str | None, Sequence[str]],
        pictures: bool = True,
        answers: Answering = None,
    ) -> Iterator[Entity]:
        """`labels` are by sender, which is None unless the source is a wildcard."""
        topic = f"{self.root}/streams/{name}"
        yield from self._events(name, spec, answers)
        if spec.snapshot:
            yield self._entity("image", ("snapshot", name), f"{name} snapshot", image_topic=f"{topic}/snapshot")
        if spec.evidence and pictures:
            yield self._entity("image", ("evidence", name), f"{name} evidence", image_topic=f"{topic}/evidence/+")
            shown = {
                "image_topic": f"{topic}/shown/picture",
                "json_attributes_topic": f"{topic}/shown",
                "entity_category": "diagnostic",
            }
            yield self._entity("image", ("shown", name), f"{name} notification", **shown)
        if spec.switch:
            # From `info`, since a wildcard's stream has no `state` of its own.
            health = _field("streams", name, "health", default="None")
            reading = f"{{{{ 'OFF' if {health} == 'off' else 'ON' }}}}"
            fields = {"command_topic": f"{topic}/set", "state_topic": f"{self.root}/info", "value_template": reading}
            yield self._entity("switch", ("switch", name), name, icon="mdi:cctv", qos=1, **fields)
        for sender, its_labels in labels.items():
            places: Sequence[str | None] = [*spec.zones] or [None]
            if answers == "places":
                yield from (self._answer(name, sender, zone) for zone in places)
            for zone in (None, *spec.zones) if answers != "places" or not spec.zones else ():
                yield from self._area(name, sender, zone, its_labels)
            yield from (self._rule(name, sender, rule) for rule in spec.rules)
            for line in spec.lines:
                yield from self._totals(name, sender, line, its_labels)

    def _events(self, stream: str, spec: StreamSpec, answers: Answering) -> Iterator[Entity]:
        """Each fires once for each object, where occupancy changes once for a whole crowd."""
        attributes = "".join(f", '{key}': value_json.get('{key}')" for key in _EVENT_ATTRIBUTES)
        attributes += f", 'show_topic': {literal(f'{self.root}/streams/{stream}/show')}" * spec.evidence

        def event(key: tuple[str, ...], name: str, field: str, types: list[str], place: str) -> Entity:
            kind = f"value_json.get('{field}')"
            wanted = f"value and not value_json.get('replayed') and {kind} in {types} and {place}"
            template = f"{{{{ {{'event_type': {kind}{attributes}}} | tojson if {wanted} else '' }}}}"
            fields = {"state_topic": f"{self.root}/streams/{stream}/events", "value_template": template}
            return self._entity("event", key, f"{name} event", event_types=types, qos=1, **fields)

        if answers == "tracks" or (answers and spec.zones):
            yield event(("answers", stream), f"{stream} answer", "event", ["answer"], "value_json.get('settled')")
        if answers == "places" and spec.zones:
            return
        yield event(("event", stream), stream, "event", ["enter"], "not value_json.get('zone')")
        for zone in spec.zones:
            types, place = (
                ["enter", "dwell"] if spec.dwell_s else ["enter"],
                f"value_json.get('zone') == {literal(zone)}",
            )
            yield event(("event", stream, zone), f"{stream} {zone}", "event", types, place)
        for line in spec.lines:
            place = f"value_json.get('line') == {literal(line)}"
            yield event(("crossing", stream, line), f"{stream} {line} crossing", "direction", ["in", "out"], place)

    def _totals(self, stream: str, sender: str | None, line: str, labels: Sequence[str]) -> Iterator[Entity]:
        """A total is still true while its camera is down. One that is absent is unknown, since 0 would be a reset."""
        title, known = (
            " ".join(filter(None, (stream, sender, line))),
            f"value and {literal(line)} in value_json.get('lines', {{}})",
        )
        fields = {
            "state_topic": self._state_topic(stream, sender),
            "state_class": "total_increasing",
            "icon": "mdi:counter",
        }
        for way in ("in", "out"):
            totals = {"": f"{_field('lines', line, default='{}')}.values() | sum(attribute='{way}')"}
            totals |= {label: _field("lines", line, label, way, default="0") for label in labels}
            for label, total in totals.items():
                key, name = (
                    ("total", stream, sender or "", line, label, way),
                    " ".join(filter(None, (title, label, way))),
                )
                yield self._entity(
                    "sensor", key, name, value_template=f"{{{{ {total} if {known} else None }}}}", **fields
                )

    def _state_topic(self, stream: str, sender: str | None) -> str:
        return f"{self.root}/streams/{stream}/state" + ("" if sender is None else f"/{sender}")

    def _while_seeing(self, stream: str, sender: str | None) -> Entity:
        """The fields of an entity that reads `state`. A camera that is down is not an empty doorstep."""
        topic = self._state_topic(stream, sender)
        seeing = "{{ 'online' if value and value_json.source_health == 'ok' else 'offline' }}"
        return {
            "state_topic": topic,
            "availability": [{"topic": f"{self.root}/status"}, {"topic": topic, "value_template": seeing}],
            "availability_mode": "all",
        }

    def _rule(self, stream: str, sender: str | None, rule: str) -> Entity:
        """A sensor's rule holds while it is silent, so this goes by the node's availability alone."""
        active = _field("rules", rule, default="None")
        template = f"{{{{ {{true: 'ON', false: 'OFF'}}.get({active}) if value else None }}}}"
        fields = {"state_topic": self._state_topic(stream, sender), "value_template": template}
        title = " ".join(filter(None, (stream, sender, rule)))
        return self._entity("binary_sensor", ("rule", stream, sender or "", rule), title, **fields)

    def _answer(self, stream: str, sender: str | None, zone: str | None) -> Entity:
        answer = _field(*(("answer",) if zone is None else ("answers", zone)), default="None")
        fields = {"value_template": f"{{{{ ({answer} | string)[:255] if value else None }}}}", "icon": "mdi:text-box"}
        title = " ".join(filter(None, (stream, sender, zone, "answer")))
        key = "answer", stream, sender or "", zone or ""
        return self._entity("sensor", key, title, **fields, **self._while_seeing(stream, sender))

    def _area(self, stream: str, sender: str | None, zone: str | None, labels: Sequence[str]) -> Iterator[Entity]:
        place, title = (stream, sender or "", zone or ""), " ".join(filter(None, (stream, sender, zone)))
        path, shared = ("counts",) if zone is None else ("zones", zone), self._while_seeing(stream, sender)

        def occupancy(key: tuple[str, ...], name: str, count: str) -> Entity:
            template = f"{{{{ ('ON' if {count} else 'OFF') if value else None }}}}"
            fields = {"device_class": "occupancy", "value_template": template} | shared
            return self._entity("binary_sensor", ("occupancy", *key), f"{name} occupancy", **fields)

        yield occupancy(place, title, f"{_field(*path, default='{}')}.values() | sum")
        for label in labels:
            count = _field(*path, label, default="0")
            yield occupancy((*place, label), f"{title} {label}", count)
            template = f"{{{{ {count} if value else None }}}}"
            fields = {"state_class": "measurement", "icon": "mdi:counter", "value_template": template} | shared
            yield self._entity("sensor", ("count", *place, label), f"{title} {label} count", **fields)

    def _diagnostic(
        self, key: tuple[str, ...], name: str, topic: str, value: str, platform: str = "sensor", **fields: object
    ) -> Entity:
        reading = {"state_topic": f"{self.root}/{topic}", "value_template": f"{{{{ {value} }}}}"}
        return self._entity(platform, key, name, entity_category="diagnostic", **reading, **fields)

    def _entity(self, platform: str, key: tuple[str, ...], name: str, **fields: object) -> Entity:
        return {"platform": platform, "unique_id": identifier(self.prefix, self.node, *key), "name": name} | fields
