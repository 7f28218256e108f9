"""A YAML node tree to typed values, guided by the types alone.

The type decides what a scalar means, not YAML's own guess, so `007` and `no` stay as typed wherever text is wanted.
A wrong value is noted and left out, and reading goes on, so that one pass finds every mistake.
"""

import contextlib
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import inspect as types
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from inferd.manifest.problems import Key, ManifestError, Problem, quoted
from inferd.manifest.stream_rules import pixels_fault
from inferd.manifest.values import PathKind
from inferd.util.spelling import nearest, suggestion

MAX_PROBLEMS = 100
CREDENTIALS = "${CREDENTIALS_DIRECTORY}"

_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_POSITION = re.compile(r"-?(0|[1-9][0-9]*)")
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_MAPPINGS, _LISTS = (types.StructType, types.DictType), (types.VarTupleType, types.TupleType)
_WANTED: dict[type, str] = {
    types.BoolType: "true or false",
    types.IntType: "a whole number",
    types.FloatType: "a number",
    types.StrType: "text",
    **dict.fromkeys(_LISTS, "a list such as [a, b]"),
    **dict.fromkeys(_MAPPINGS, "`key: value` lines"),
}


class _LeftOut(Exception):
    """A value was wrong, and that has been noted."""


def unwrapped(kind: types.Type) -> tuple[types.Type, Mapping[str, Any]]:
    """A type without its annotations, and the marks that they put on it."""
    return (kind.type, kind.extra or {}) if isinstance(kind, types.Metadata) else (kind, {})


def is_null(node: Node) -> bool:
    """Whether `node` is `null`, or has no value at all."""
    return node.tag == _NULL


class Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = path.absolute().parent
        self.problems: list[Problem] = []
        self.lines: dict[Key, int] = {}  # of every key written or clearly meant, whether or not its value is right

    def problem(self, key: Key, message: str) -> Problem:
        """A problem on the line of `key`, or of the nearest key around it."""
        line = next((self.lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in self.lines), 1)
        return Problem(str(self.path), line, key, message)

    def note(self, key: Key, message: str) -> None:
        self.problems.append(self.problem(key, message))
        if len(self.problems) >= MAX_PROBLEMS:
            raise ManifestError([*self.problems, self.problem(key, "has too many mistakes to go on. Mend these.")])

    def read(self, node: Node, kind: Any, key: Key = ()) -> Any:
        """As much of the value as is right, or None."""
        with contextlib.suppress(_LeftOut):
            return self._value(node, types.type_info(kind), key)
        return None

    def entries(self, node: Node, key: Key) -> dict[str, tuple[int, Node]]:
        """A mapping's lines and values by key, with `<<` merged in."""
        merged: dict[str, tuple[int, Node]] = {}
        own: dict[str, tuple[int, Node]] = {}
        for name, value in node.value if isinstance(node, MappingNode) else ():
            line = name.start_mark.line + 1
            if name.tag == _MERGE:
                for base in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(base, MappingNode):
                        self.note(key, "merges something that has no keys. Write `<<: *anchor`.")
                    merged = self.entries(base, key) | merged
            elif not isinstance(name, ScalarNode):
                self.note(key, f"has a list or mapping as a key on line {line}. Use a plain name.")
            elif name.value in own:
                self.lines[(*key, name.value)] = line
                self.note((*key, name.value), f"is repeated from line {own[name.value][0]}. Keep only one.")
            else:
                own[name.value] = (line, value)
        return merged | own

    def _wrong(self, key: Key, message: str) -> _LeftOut:
        self.note(key, message)
        return _LeftOut()

    def _value(self, node: Node, kind: types.Type, key: Key) -> Any:
        kind, marks = unwrapped(kind)
        choices = [unwrapped(member) for member in kind.types] if isinstance(kind, types.UnionType) else [(kind, marks)]
        kinds = [choice for choice, _ in choices if not isinstance(choice, types.NoneType)]
        if not node.tag.startswith("tag:yaml.org,2002:") or "python/" in node.tag:
            raise self._wrong(key, f"has the tag {quoted(node.tag)}, which inferd does not read. Write the value.")
        if node.tag == _NULL and node.value and len(kinds) < len(choices):
            return None
        blank = node.tag == _NULL and not node.value
        for choice, marks in choices:
            if isinstance(node, MappingNode) or (node.tag == _NULL and (blank or len(choices) == 1)):
                if isinstance(choice, types.StructType):
                    return self._struct(node, choice, key)
                if isinstance(choice, types.DictType):
                    return self._dict(node, choice, key)
            if isinstance(node, SequenceNode) and isinstance(choice, _LISTS):
                if marks.get("on_picture") and (fault := _in_pixels(node)):
                    raise self._wrong(key, fault)
                return self._tuple(node, choice, key)
            if isinstance(node, ScalarNode) and not blank:
                if isinstance(choice, types.StrType):
                    return self._text(node.value, choice, marks, key)
                if (value := self._scalar(node, choice, kinds, key)) is not None:
                    return value
        raise self._wrong(key, _mismatch(node, kinds))

    def _struct(self, node: Node, kind: types.StructType, key: Key) -> Any:
        fields = {field.encode_name: field for field in kind.fields}
        entries, values = self.entries(node, key), {}
        for name, (line, child) in entries.items():
            self.lines[(*key, name)] = line
            if name in fields:
                with contextlib.suppress(_LeftOut):
                    values[fields[name].name] = self._value(child, fields[name].type, (*key, name))
                continue
            self.note((*key, name), f"unknown key. {suggestion(name, fields)}")
            if meant := nearest(name, fields):
                self.lines.setdefault((*key, meant), line)
        lacking = [name for name, field in fields.items() if field.required and field.name not in values]
        for name in lacking:
            if (*key, name) not in self.lines:
                self.note((*key, name), f"is missing. Add it, as {_wanted([unwrapped(fields[name].type)[0]])}.")
        if lacking and key:
            raise _LeftOut
        return kind.cls(**dict.fromkeys(lacking), **values)  # the top goes on, for the sake of the cross-checks

    def _dict(self, node: Node, kind: types.DictType, key: Key) -> dict[str, Any]:
        values = {}
        key_kind, marks = unwrapped(kind.key_type)
        assert isinstance(key_kind, types.StrType)
        for name, (line, child) in self.entries(node, key).items():
            self.lines[(*key, name)] = line
            with contextlib.suppress(_LeftOut):
                self._text(name, key_kind, marks, (*key, name))
            with contextlib.suppress(_LeftOut):
                values[name] = self._value(child, kind.value_type, (*key, name))
        return values

    def _tuple(self, node: SequenceNode, kind: types.VarTupleType | types.TupleType, key: Key) -> tuple[Any, ...]:
        count = len(node.value)
        if isinstance(kind, types.TupleType):
            kinds, least, most = kind.item_types, len(kind.item_types), len(kind.item_types)
        else:
            kinds, least, most = (kind.item_type,) * count, kind.min_length or 0, kind.max_length or count
        if not least <= count <= most:
            wanted = least if least == most else f"at least {least}" if count < least else f"at most {most}"
            raise self._wrong(key, f"has {count} items. Give {wanted}.")
        values = []
        for index, (child, child_kind) in enumerate(zip(node.value, kinds, strict=True)):
            self.lines[(*key, index)] = child.start_mark.line + 1
            with contextlib.suppress(_LeftOut):
                values.append(self._value(child, child_kind, (*key, index)))
        if len(values) < count:
            raise _LeftOut
        return tuple(values)

    def _scalar(self, node: ScalarNode, kind: types.Type, kinds: list[types.Type], key: Key) -> Any:
        """What the scalar means as this type, or None."""
        text: str = node.value
        if isinstance(kind, types.BoolType):
            return _BOOLEANS.get(text.lower())
        if isinstance(kind, types.LiteralType):
            return next((value for value in kind.values if str(value) == text.lower()), None)
        if isinstance(kind, types.IntType) and _INTEGER.fullmatch(text):
            may_be_text = any(isinstance(other, types.StrType) for other in kinds)
            if not may_be_text or (not node.style and _POSITION.fullmatch(text)):
                return self._bounded(int(text), kind, key)
        if isinstance(kind, types.FloatType) and _NUMBER.fullmatch(text) and math.isfinite(float(text)):
            return self._bounded(float(text), kind, key)
        return None

    def _bounded(self, number: float, kind: types.IntType | types.FloatType, key: Key) -> float:
        if kind.gt is not None and number <= kind.gt:
            raise self._wrong(key, f"{number:g} is too small. Give more than {kind.gt:.12g}.")
        if kind.ge is not None and number < kind.ge:
            raise self._wrong(key, f"{number:g} is too small. Give at least {kind.ge:.12g}.")
        if kind.le is not None and number > kind.le:
            raise self._wrong(key, f"{number:g} is too large. Give at most {kind.le:.12g}.")
        return number

    def _text(self, text: str, kind: types.StrType, marks: Mapping[str, Any], key: Key) -> str:
        if len(text) < (kind.min_length or 0):
            raise self._wrong(key, "is empty. Give it a value, or remove it.")
        if "\0" in text:
            raise self._wrong(key, "has a NUL character. Remove it.")
        if kind.pattern and not re.fullmatch(kind.pattern, text):
            raise self._wrong(key, f"{quoted(text)} cannot be used in a topic. {marks['rule']}.")
        path = marks.get("path")
        if path in (None, PathKind.SOURCE) or (path is PathKind.LIBRARY and "/" not in text):
            return text
        if path is PathKind.SECRET and text.startswith(CREDENTIALS):
            # Outside systemd it stays as typed, so that a service's manifest can still be checked.
            return os.environ.get("CREDENTIALS_DIRECTORY", CREDENTIALS) + text.removeprefix(CREDENTIALS)
        return self.absolute(text)

    def absolute(self, path: str) -> str:
        return str(self.folder / os.path.expanduser(path))  # noqa: PTH111 (Path's raises for an unknown user)


def _in_pixels(node: SequenceNode) -> str | None:
    parts = [part for item in node.value for part in (item.value if isinstance(item, SequenceNode) else [item])]
    if not all(isinstance(part, ScalarNode) and _NUMBER.fullmatch(part.value) for part in parts):
        return None
    return pixels_fault([float(part.value) for part in parts], in_pairs=len(parts) > len(node.value))


def _wanted(kinds: list[types.Type]) -> str:
    def words() -> Iterator[str]:
        for kind in kinds:
            yield from map(str, kind.values) if isinstance(kind, types.LiteralType) else [_WANTED[type(kind)]]

    return " or ".join(words())


def _mismatch(node: Node, kinds: list[types.Type]) -> str:
    if not isinstance(node, ScalarNode):
        return f"is a {'list' if isinstance(node, SequenceNode) else 'mapping'}. Give {_wanted(kinds)}."
    if not node.value:
        return f"has no value. Give {_wanted(kinds)}, or remove it."
    if len(kinds) == 1 and isinstance(kinds[0], types.LiteralType) and len(kinds[0].values) > 1:
        return f"cannot be {quoted(node.value)}. {suggestion(node.value, map(str, kinds[0].values))}"
    if len(kinds) == 1 and isinstance(kinds[0], types.StructType):
        return (
            f"cannot be {quoted(node.value)}. Give `key: value` lines, such as `{kinds[0].fields[0].encode_name}: ...`."
        )
    return f"cannot be {quoted(node.value)}. Give {_wanted(kinds)}."
