"""What keys must have to do with one another. Each rule yields the key at fault, and the cause with its fix.

A wrong value has already been reported and left out, so a rule asks `written` before it calls a key absent.
"""

import re
from collections.abc import Collection, Iterator

from inferd.manifest import addresses
from inferd.manifest.action_rules import rule_faults, sending_faults, sink_faults
from inferd.manifest.device_kinds import DEVICE_KINDS, file_key
from inferd.manifest.document import Manifest
from inferd.manifest.features import Features, recipe_faults
from inferd.manifest.integrations import frigate_faults
from inferd.manifest.local import MqttSpec
from inferd.manifest.models import DEEPEST_CHAIN, MODEL_KEYS, ModelSpec, Then, by_label
from inferd.manifest.problems import Key, quoted
from inferd.manifest.stream_rules import source_faults, stream_faults
from inferd.manifest.streams import StreamSpec
from inferd.util.spelling import suggestion

Faults = Iterator[tuple[Key, str]]
_RESERVED = {"cpu", "edgetpu", "kneron", "delegate"}  # by version 1, so a stored manifest may use any later kind's name
_SCORED_0_TO_1 = (None, "classify", "detect", "pose", "segment", "text")
CODED_TASKS = ("detect", "classify", "text", "regress", "anomaly", "embed", "pose")


def mqtt_faults(mqtt: MqttSpec, written: Collection[Key]) -> Faults:
    if fault := addresses.broker_url_fault(mqtt.url):
        yield ("mqtt", "url"), fault
    elif mqtt.url.lower().startswith("embedded:") and mqtt.tls:
        yield ("mqtt", "tls"), "the embedded broker is not encrypted. Remove `tls`, or run Mosquitto."
    elif mqtt.url.lower().startswith("embedded:") and mqtt.version == "5":
        yield ("mqtt", "version"), "the embedded broker speaks only 3.1.1. Remove `version`, or run Mosquitto."
    if mqtt.password_file and ("mqtt", "username") not in written:
        yield ("mqtt", "password_file"), "needs a user. Add `username`."
    if mqtt.tls and mqtt.tls.key_file and ("mqtt", "tls", "cert_file") not in written:
        yield ("mqtt", "tls", "key_file"), "needs its certificate. Add `cert_file`."
    for index, topic_filter in enumerate(mqtt.reply_topics or ()):
        if fault := addresses.topic_filter_fault(topic_filter):
            yield ("mqtt", "reply_topics", index), fault


class Rules:
    def __init__(self, manifest: Manifest, written: Collection[Key]) -> None:
        self._manifest = manifest
        self._written = written
        self._models = self._names("models")
        self._delegates = self._names("accelerators", "delegates")
        self._providers = self._names("accelerators", "providers")

    def faults(self) -> Faults:
        yield from mqtt_faults(self._manifest.mqtt, self._written)
        yield from self._local()
        for name, model in self._manifest.models.items():
            yield from self._model(("models", name), model)
            yield from self._run_on(("models", name), model)
            yield from self._tensors(("models", name), model)
        for name, stream in self._manifest.streams.items():
            yield from self._stream(("streams", name), stream)
            for rule, spec in stream.rules.items():
                yield from ((("streams", name, "rules", rule, *key), why) for key, why in rule_faults(spec, stream))
        for name, sink in self._manifest.sinks.items():
            yield from ((("sinks", name, *key), why) for key, why in sink_faults(sink, self._manifest.mqtt.prefix))
        yield from sending_faults(self._manifest.streams, self._manifest, is_whole=False)

    def _names(self, *section: str) -> dict[str, None]:
        return {str(key[-1]): None for key in self._written if key[:-1] == section}

    def _has(self, *key: str | int) -> bool:
        return key in self._written

    def _local(self) -> Faults:
        manifest = self._manifest
        if not self._has("models") and not self._has("fleet"):
            yield ("models",), "is missing. Add a model, such as `models: {objects: {file: ssd.tflite}}`."
        if manifest.fleet and not self._has("node", "name"):
            yield ("fleet",), "needs a node name that outlasts the host name. Add `name` under `node`."
        if len(set(manifest.node.pools)) < len(manifest.node.pools):
            yield ("node", "pools"), "names a pool twice. Keep only one."
        if fault := manifest.node.timezone and _timezone_fault(manifest.node.timezone):
            yield ("node", "timezone"), fault
        if manifest.frigate:
            yield from frigate_faults(manifest.frigate)
            yield from self._names_a_model(("frigate", "model"), manifest.frigate.model)
        if manifest.http:
            if not (address := addresses.listen_address(manifest.http.listen)):
                yield ("http", "listen"), "is not HOST:PORT. Write it as 127.0.0.1:8780."
            elif not addresses.is_loopback(address[0]) and not self._has("http", "token_file"):
                yield ("http", "listen"), "can be reached from other machines. Add `token_file`, or use 127.0.0.1."
        for section, names in (("delegates", self._delegates), ("providers", self._providers)):
            for name in names.keys() & _RESERVED:
                yield ("accelerators", section, name), "is the name of a kind of accelerator. Choose another."
        for name in self._providers.keys() & self._delegates.keys():
            yield ("accelerators", "providers", name), "is also a delegate's name. Choose another."
        for name, source in manifest.sources.items():
            if fault := addresses.source_url_fault(source.url):
                yield ("sources", name, "url"), fault
            else:
                yield from ((("sources", name, *key), fault) for key, fault in source_faults(source))

    def _model(self, at: Key, model: ModelSpec) -> Faults:
        files = [key for key in MODEL_KEYS if self._has(*at, key)]
        task_known = model.task is not None or not self._has(*at, "task")
        if model.task == "nms" and files:
            yield (*at, files[0]), "the nms task runs no model. Remove this key."
        if model.task != "nms" and task_known and not files:
            *most, last = (f"`{key}`" for key in MODEL_KEYS)
            yield at, f"names no model. Add {', '.join(most)} or {last}."
        if model.kneron_model_id is not None and file_key("kneron") not in files:
            yield (*at, "kneron_model_id"), f"needs a .nef. Add `{file_key('kneron')}`."
        if task_known:
            yield from _threshold(at, model.threshold, model)
        yield from _not_empty(at, model, "run_on", "labels", "classes")
        if model.normalize:
            for key, value in (("mean", model.normalize.mean), ("std", model.normalize.std)):
                values = value if isinstance(value, tuple) else (value,)
                if len(values) not in (1, 3):
                    yield (
                        (*at, "normalize", key),
                        f"has {len(values)} numbers. Give one, or one for each of R, G and B.",
                    )
                elif key == "std" and 0 in values:
                    yield (*at, "normalize", key), "would divide by 0. Give 1 to leave values unscaled."
        if model.decoder and model.task not in (None, "detect", "pose", "text"):
            yield (*at, "decoder"), f"is for a detector, and this model's task is {model.task}. Remove one of them."
        if model.activation != "none" and model.task not in (None, "classify"):
            yield (
                (*at, "activation"),
                f"is for a classifier, and this model's task is {model.task}. Remove one of them.",
            )
        for key, fault in recipe_faults(model.features, model.sample_rate_hz) if model.features else ():
            yield (*at, "features", key) if isinstance(model.features, Features) else (*at, key), fault
        if model.task == "regress" and model.threshold is not None:
            yield (*at, "threshold"), "is for scores, and a regressor gives none. Remove it."
        if model.collect and model.collect.scores[0] >= model.collect.scores[1]:
            yield (*at, "collect", "scores"), "is an empty band. Give the lower score first, as in [0.3, 0.6]."
        yield from self._then(at, model.then, (str(at[-1]),))
        if model.then and model.task not in (None, "detect"):
            yield (*at, "then"), f"needs boxes, and this model's task is {model.task}. Remove one of them."
        if model.code and task_known and model.task not in CODED_TASKS:
            yield (*at, "code"), f"needs to know what it gives. Set `task` to one of: {', '.join(CODED_TASKS)}."
        if model.code and (model.decoder or model.activation != "none"):
            yield (*at, "code"), f"reads the outputs itself. Remove `{'decoder' if model.decoder else 'activation'}`."
        if model.pattern and (misfit := _pattern_fault(model)):
            yield (*at, "pattern"), misfit
        if model.head is not None:
            yield from self._names_a_model((*at, "head"), model.head)
            if task_known and model.task not in (None, "embed", "embedding_table"):
                yield (*at, "head"), "belongs to the embed and embedding_table tasks. Remove it, or change `task`."
            elif (head := self._manifest.models.get(model.head)) and head.head is not None:
                yield (*at, "head"), "names a model that has a `head` itself. Name one that takes the embedding."

    def _run_on(self, at: Key, model: ModelSpec) -> Faults:
        seen, named = set(), self._delegates | self._providers
        for index, entry in enumerate(model.run_on or ()):
            key = (*at, "run_on", index)
            kind, colon, device = entry.partition(":")
            if entry in named:
                known = True
            elif kind in ("delegate", "provider"):
                names = self._delegates if kind == "delegate" else self._providers
                known = device in names if colon else bool(names)
            elif colon:
                known = kind in DEVICE_KINDS and kind != "cpu" and device.startswith(("usb/", "pci/"))
            else:
                known = entry in DEVICE_KINDS
            needed = "file" if entry in named else file_key(kind)
            if not known:
                fix = "Use an id from `inferd probe`." if colon else suggestion(entry, [*DEVICE_KINDS, *named])
                yield key, f"{quoted(entry)} is no accelerator, nor in `accelerators.delegates` or `providers`. {fix}"
            elif entry in seen:
                yield key, f"{quoted(entry)} is repeated. Keep only one."
            elif model.task == "nms":
                if entry != "cpu":
                    yield key, "the nms task runs only on the CPU. Remove `run_on`."
            elif not self._has(*at, needed):
                yield key, f"{quoted(entry)} has no file to run. Add `{needed}`, or remove it from `run_on`."
            seen.add(entry)

    def _tensors(self, at: Key, model: ModelSpec) -> Faults:
        for name, output in (model.outputs or {}).items():
            key = (*at, "outputs", name)
            if output.dtype and not self._has(*key, "scale"):
                yield (*key, "dtype"), "needs the size of one step. Add `scale`."
            if (output.scale or output.zero_point) and not self._has(*key, "dtype"):
                yield key, "has a scale or zero point, but no type to requantise to. Add `dtype: uint8`."

    def _stream(self, at: Key, stream: StreamSpec) -> Faults:
        yield from self._names_a_model((*at, "model"), stream.model)
        yield from self._then(at, stream.then, ())
        if model := self._manifest.models.get(stream.model):
            yield from _threshold(at, stream.threshold, model)
        yield from _not_empty(at, stream, "classes", "fields")
        if fault := addresses.source_url_fault(stream.source):
            yield (*at, "source"), fault
        named = self._manifest.sources.get(stream.source)
        yield from (((*at, *key), fault) for key, fault in stream_faults(stream, named.url if named else stream.source))

    def _then(self, at: Key, then: Then, above: tuple[str, ...]) -> Faults:
        for label, name in by_label(then).items():
            key = (*at, "then") if isinstance(then, str) else (*at, "then", label)
            yield from self._names_a_model(key, name)
            level, depth = {name}, 1
            while level and depth <= DEEPEST_CHAIN and level.isdisjoint(above):
                specs = filter(None, map(self._manifest.models.get, level))
                level, depth = {later for spec in specs for later in by_label(spec.then).values()}, depth + 1
            if level:
                cause = f"goes more than {DEEPEST_CHAIN} models deep" if level.isdisjoint(above) else "leads back here"
                yield key, f"{cause}. Shorten the chain."

    def _names_a_model(self, key: Key, name: str) -> Faults:
        comes_by_release = self._has("fleet") and not self._models
        if name not in self._models and not comes_by_release:
            yield key, f"{quoted(name)} is not in `models`. {suggestion(name, self._models, 'Add it.')}"


def _pattern_fault(model: ModelSpec) -> str | None:
    try:
        re.compile(model.pattern or "")
    except (re.error, RecursionError, OverflowError) as error:
        return f'is no regular expression: {error}. Write one such as "[A-Z0-9]{{5,8}}".'
    return None if model.task in (None, "text") else f"is for `task: text`, not {model.task}. Remove one of them."


def _timezone_fault(name: str) -> str | None:
    import zoneinfo

    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        fix = suggestion(name, sorted(zoneinfo.available_timezones()), "Install Debian's tzdata.")
        return f"{quoted(name)} is no time zone, such as Europe/Berlin. {fix}"
    return None


def _threshold(at: Key, threshold: float | dict[str, float] | None, model: ModelSpec) -> Faults:
    by_key = {(label,): one for label, one in threshold.items()} if isinstance(threshold, dict) else {(): threshold}
    for key, score in by_key.items():
        if score is not None and model.task in _SCORED_0_TO_1 and not 0 <= score <= 1:
            yield (*at, "threshold", *key), f"{score:g} is not a score. Give 0 to 1, or set `task: anomaly`."


def _not_empty(at: Key, spec: ModelSpec | StreamSpec, *keys: str) -> Faults:
    for key in keys:
        if getattr(spec, key) in ((), {}):
            yield (*at, key), "is an empty list. Add to it, or remove the key for the default."
