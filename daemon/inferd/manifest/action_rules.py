"""What rules and sinks have to do with their streams, and with the node's sources."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from inferd.manifest.actions import FiledAnswers, RuleSpec, SinkSpec, listed
from inferd.manifest.addresses import is_loopback, own_broker_fault, split_url
from inferd.manifest.document import Manifest
from inferd.manifest.hours import read_hours
from inferd.manifest.problems import Key, quoted
from inferd.manifest.streams import FIELD_LEVEL, SourceSpec, StreamSpec, field_specs, source_kind
from inferd.manifest.templates import read_template
from inferd.util.spelling import suggestion
from inferd.util.topic_filters import overlap

Faults = Iterator[tuple[Key, str]]
_MOST_LIST_BYTES = 4 << 20
_ANY = "\0"  # in the place of a field


def read_answers(path: str) -> tuple[str, ...]:
    """Raises `ValueError`, with the cause and the fix."""
    try:
        with Path(path).open("rb") as file:
            text = (data := file.read(_MOST_LIST_BYTES + 1)).decode("utf-8-sig", "replace")
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}. For one answer, write [ANSWER].") from None
    if len(data) > _MOST_LIST_BYTES or "\ufffd" in text or "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text of at most {_MOST_LIST_BYTES >> 20} MB. Save it as that.")
    answers = []
    for number, line in enumerate(text.splitlines(), 1):
        answer = line.strip().strip(",;|").strip().strip('"')
        if answer and not answer.startswith("#"):
            if {*",;|\t"} & {*answer}:
                raise ValueError(f"line {number} of {path} has several columns. Give one answer a line, and no more.")
            answers.append(answer)
    filed = FiledAnswers(answers)
    filed.path = path
    return filed


def rule_faults(rule: RuleSpec, stream: StreamSpec) -> Faults:
    """Each key at fault, from the rule's own level."""
    above, below, clear = rule.above, rule.below, rule.clear
    if rule.zone is not None and rule.zone not in stream.zones:
        yield (
            ("zone",),
            f"{quoted(rule.zone)} is not a zone of this stream. {suggestion(rule.zone, stream.zones, 'Add `zones`.')}",
        )
    if rule.of == "speed_kmh" and stream.ground is None:
        yield ("of",), "needs to know where the ground is. Add `ground` to the stream."
    if (rule.of is None) != (above is None and below is None):
        yield (), "needs both a number and its limit. Give `of`, with `above` or `below`."
    elif above is not None and below is not None and above >= below:
        yield ("below",), "is not over `above`, so no number fits. For either side of a band, write two rules."
    elif clear is not None and (above is None) == (below is None):
        yield ("clear",), "goes with one limit. Give either `above` or `below`."
    elif clear is not None and (clear > above if above is not None else below is not None and clear < below):
        yield (
            ("clear",),
            f"lies where the rule holds. Give a number {'under `above`' if below is None else 'over `below`'}.",
        )
    elif rule.of == "count" and below is not None and below <= 0:
        yield ("below",), "can never be met by a count. For none, write `below: 1`."
    elif rule.of == "count" and clear is not None and below is None and clear <= 0:
        yield ("clear",), "can never be passed by a count. To end at none, write `clear: 1`."
    for text in listed(rule.during):
        try:
            read_hours(text)
        except ValueError as error:
            yield ("during",), str(error)


def is_topic(sink: SinkSpec) -> bool:
    return sink.url.startswith("mqtt:")


def is_fixed(sink: SinkSpec) -> bool:
    return sink.payload is not None and read_template(sink.payload, "payload").is_fixed


def sink_faults(sink: SinkSpec, prefix: str) -> Faults:
    for key, text in (("url", sink.url), ("payload", sink.payload or "")):
        try:
            read_template(text, "payload")
        except ValueError as error:
            yield (key,), str(error)
            return
    others = ("token_file",) if is_topic(sink) else ("retain", "broker", "username", "password_file")
    for key in (key for key in others if getattr(sink, key)):
        yield (key,), f"is for {'a webhook' if is_topic(sink) else 'an mqtt: sink'}. Remove it."
    if not is_topic(sink):
        parts = split_url(read_template(sink.url, "url").outline("{}"))
        if parts is None or parts.scheme not in ("http", "https"):
            yield ("url",), "is neither a topic nor a webhook. Write mqtt:TOPIC, or https://HOST/PATH."
        elif "{" in parts.netloc:
            yield ("url",), "has a field in its host. Keep fields to the path and the query."
        return
    topic = read_template(sink.url.removeprefix("mqtt:"), "topic").outline("x")
    if sink.url.startswith("mqtt://"):
        yield ("url",), "names a broker. Write mqtt:TOPIC, and give any other broker as `broker`."
    elif not topic or not topic.isprintable() or {"+", "#"} & {*topic} or topic.startswith("$") or len(topic) > 4096:
        yield ("url",), "is no topic to publish on. Give one without wildcards, such as mqtt:plc/{sender}/life."
    elif overlap(topic, f"{prefix}/#"):
        yield ("url",), f"is a topic of inferd's own. Choose one outside {prefix}/."
    if sink.retain and is_fixed(sink):
        yield ("retain",), "would repeat a fixed payload to whatever connects later, such as a relay. Remove it."
    if sink.broker is None:
        for key in (key for key in ("username", "password_file", "ca_file") if getattr(sink, key)):
            yield (key,), "is for a sink's own broker. Add `broker`, or remove it."
    elif fault := own_broker_fault(sink.broker):
        yield ("broker",), fault
    elif sink.password_file and not sink.username:
        yield ("password_file",), "needs a user. Add `username`."


def sending_faults(streams: Mapping[str, StreamSpec], manifest: Manifest, is_whole: bool) -> Faults:
    """Of these streams on a node with this manifest. Unless that `is_whole`, sinks that it lacks may be each node's."""
    for name, stream in streams.items():
        uses = [(("rules", rule, "send"), one) for rule, spec in stream.rules.items() for one in listed(spec.send)]
        for key, sink in [*uses, *((("send",), one) for one in listed(stream.send))]:
            if sink not in manifest.sinks and is_whole:
                fix = suggestion(sink, manifest.sinks, "Add it to the node's own `sinks`.")
                yield ("streams", name, *key), f"this node has no sink {quoted(sink)}. {fix}"
            elif (
                sink in manifest.sinks
                and key == ("send",)
                and _is_readable(manifest.sinks[sink])
                and is_fixed(manifest.sinks[sink])
            ):
                yield ("streams", name, *key), f"would give sink {sink}'s fixed payload for every result. Use a rule."
    for name, spec in manifest.sinks.items():
        if is_topic(spec) and _is_readable(spec):
            levels = read_template(spec.url.removeprefix("mqtt:"), "topic").outline(_ANY).split("/")
            topics = "/".join("+" if _ANY in level else level for level in levels)
            if fed := next((one for one in heard_on(spec.broker, streams, manifest) if overlap(topics, one)), None):
                yield (
                    ("sinks", name, "url"),
                    f"would feed the source mqtt:{fed}, and go round for ever. Choose another topic.",
                )


def heard_on(broker: str | None, streams: Mapping[str, StreamSpec], manifest: Manifest) -> Iterator[str]:
    """The topic filters of a broker that are sources. None is the node's own."""
    pairs: list[tuple[SourceSpec, str]] = [(source, source.url) for source in manifest.sources.values()]
    for stream in streams.values():
        source = manifest.sources.get(stream.source) or SourceSpec(url=stream.source)
        pairs += [(source, field.source or source.url) for _, field in field_specs(stream)] + [(source, source.url)]
    for source, url in pairs:
        if source_kind(url) == "mqtt" and _server(source.broker or manifest.mqtt.url) == _server(
            broker or manifest.mqtt.url
        ):
            yield url.removeprefix("mqtt:").replace(FIELD_LEVEL, "+")


def _server(url: str) -> object:
    parts = split_url(url)
    return parts and (is_loopback(parts.hostname or "") or parts.hostname, parts.port or 1883)


def _is_readable(sink: SinkSpec) -> bool:
    try:
        for text in (sink.url, sink.payload or ""):
            read_template(text, "payload")
    except ValueError:
        return False
    return True
