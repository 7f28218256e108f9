"""Which topics bring which of a stream's fields, and in what order the model takes those."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from inferd.core.model_info import TensorInfo
from inferd.errors import SetupError
from inferd.manifest.problems import quoted
from inferd.manifest.streams import FIELD_LEVEL, StreamSpec, field_specs
from inferd.streams.readings.values import number

_SPARKPLUG, _SPARKPLUG_TYPE = "spBv1.0", 2  # its first level, and the place of the one that says what a message is


@dataclass(frozen=True)
class Field:
    name: str
    path: str
    place: int  # in the model's row
    is_text: bool = False
    is_bare: bool = False  # it has a topic to itself, whose message may be just the value


@dataclass(frozen=True)
class Topics:
    """One of a stream's topic filters, and the fields that it brings."""

    written: str
    fields: tuple[Field, ...] = ()
    is_own: bool = True  # the stream's `source`, rather than a field's

    @cached_property
    def is_sparkplug(self) -> bool:
        return self.written.startswith(f"{_SPARKPLUG}/")

    @cached_property
    def naming_level(self) -> int | None:
        """The place of the level that says what a message holds."""
        levels = self.written.split("/")
        return _SPARKPLUG_TYPE if self.is_sparkplug else levels.index(FIELD_LEVEL) if FIELD_LEVEL in levels else None

    @cached_property
    def topic_filter(self) -> str:
        levels = self.written.split("/")
        return "/".join("+" if at == self.naming_level and one != "#" else one for at, one in enumerate(levels))

    @cached_property
    def death_filter(self) -> str | None:
        """Where Sparkplug tells of the death of an edge node, and so of its devices, unless the filter covers that."""
        levels = self.topic_filter.split("/")
        return (
            f"{_SPARKPLUG}/{levels[1]}/NDEATH/{levels[3]}"
            if self.is_sparkplug and levels[4:] not in ([], ["#"])
            else None
        )

    @cached_property
    def _wild(self) -> tuple[list[int], int | None]:
        levels = self.written.split("/")
        singles = [at for at, one in enumerate(levels) if one == "+" and at != self.naming_level]
        return singles, len(levels) - 1 if levels[-1] == "#" else None

    @cached_property
    def has_senders(self) -> bool:
        return self._wild != ([], None)

    def sender_of(self, levels: Sequence[str]) -> str | None:
        """The levels that the wildcards matched, or None for a filter that has none."""
        singles, rest = self._wild
        if rest is not None:
            singles = singles + [at for at in range(rest, len(levels)) if at != self.naming_level]
        return "/".join([levels[at] for at in singles if at < len(levels)]) if self.has_senders else None

    def of_sender(self, sender: str) -> str:
        """The filter with a sender's name in place of its wildcards."""
        levels, (singles, rest), names = self.written.split("/"), self._wild, sender.split("/")
        for at, name in zip(singles, names, strict=False):
            levels[at] = name
        if rest is not None:
            levels[rest:] = names[len(singles) :] if sender else []
            if self.is_sparkplug and rest <= _SPARKPLUG_TYPE:
                levels.insert(_SPARKPLUG_TYPE, "+")
        return "/".join(levels)


@dataclass(frozen=True)
class Layout:
    topics: tuple[Topics, ...]  # the stream's own first
    names: tuple[str, ...]  # of the fields, as the model takes them
    constants: dict[int, float | str] = field(default_factory=dict)  # by place

    @cached_property
    def spans_topics(self) -> bool:
        own = self.topics[0]
        return len(self.topics) > 1 or (own.naming_level is not None and not own.is_sparkplug)


def layout_for(spec: StreamSpec, url: str, inputs: Sequence[TensorInfo] = ()) -> Layout:
    """Without the model's `inputs`, only its topics are of use. Raises `SetupError`."""
    fields = field_specs(spec)
    if len(inputs) > 1:
        fields = [fields[at] for at in _in_models_order([name for name, _ in fields], inputs, spec.model)]
    is_text = [tensor.dtype == "string" for tensor in inputs for _ in range(min(_size(tensor), len(fields)))]
    by_topic: dict[str, list[Field]] = {url: []}
    constants: dict[int, float | str] = {}
    for place, (name, written) in enumerate(fields):
        text = bool(is_text) and is_text[min(place, len(is_text) - 1)]
        if written.value is None:
            one = Field(name, written.path or name, place, text, written.source is not None and not written.path)
            by_topic.setdefault(written.source or url, []).append(one)
        elif (value := written.value if text or not inputs else number(written.value)) is None:
            raise SetupError(f"the `value` of field {quoted(name)} is text, but model {spec.model} takes a number.")
        else:
            constants[place] = value
    topics = [Topics(source.removeprefix("mqtt:"), tuple(its), source == url) for source, its in by_topic.items()]
    return Layout(tuple(topics), tuple(name for name, _ in fields), constants)


def at_level(topics: Topics, level: str) -> Topics:
    """What a message brings whose topic has this for `{field}`. A path may go on into its JSON."""
    fields = [
        replace(one, path=one.path[len(level) :].removeprefix(".") or one.path, is_bare=one.path == level)
        for one in topics.fields
        if one.path == level or one.path.startswith((f"{level}.", f"{level}["))
    ]
    return replace(topics, fields=tuple(fields))


def _size(tensor: TensorInfo) -> int:
    return abs(math.prod(tensor.shape))


def _in_models_order(names: Sequence[str], inputs: Sequence[TensorInfo], model: str) -> Sequence[int]:
    """By the inputs' names, if those are the fields', and otherwise as they are written."""
    wanted = [tensor.name.casefold() for tensor in inputs]
    given = [name if name in wanted else re.split(r"[./]", name)[-1] for name in map(str.casefold, names)]
    if sorted(given) == sorted(wanted) and len(set(given)) == len(given):
        return [*map(given.index, wanted)]
    for place, name in enumerate(given if len(given) == len(wanted) else ()):
        if name in wanted and wanted[place] != name:
            listed = ", ".join(f"`{tensor.name}`" for tensor in inputs)
            raise SetupError(
                f"field {quoted(names[place])} would feed the input `{inputs[place].name}` of model {model}. "
                f"Give `fields` as a mapping whose keys are its inputs: {listed}."
            )
    return range(len(names))
