"""A sink's topic, URL and payload. A template only fills in fields, and what it fills in stays text."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from inferd.manifest.problems import quoted
from inferd.util.spelling import suggestion
from inferd.util.spreadsheets import as_cell

Place = Literal["topic", "url", "payload"]
FIELDS = (
    *("node", "stream", "source", "sender", "time", "boot", "seq", "model_sha", "label", "score", "answer", "value"),
    *("event", "rule", "active", "track", "zone", "box", "speed_kmh", "evidence", "clip", "then", "id"),
    *("model", "count", "text", "values", "anomalous", "classes", "detections", "answers"),
)
_FIELD = r"\{(?P<name>[A-Za-z_][^{}:\s\"]*)(?::(?P<format>[^{}]*))?\}"
_PLAIN, _DOUBLED = re.compile(_FIELD), re.compile(rf"\{{\{{|\}}\}}|{_FIELD}")
_FORMAT = re.compile(r"\+?0?[0-9]{0,2}(d|(\.[0-9]{1,2})?[feg%])")
_JSON_STRING = re.compile(r'\\.|"')
_NOT_IN_A_LEVEL = re.compile(r"[/+#%\x00-\x1f\x7f-\x9f\ufdd0-\ufdef\ufffe\uffff]|^\$")


class Field(NamedTuple):
    path: tuple[str, ...]
    format: str
    is_quoted: bool  # it lies between double quotes


class Template(NamedTuple):
    parts: tuple[str | Field, ...]
    form: Literal["topic", "url", "json", "csv", "text"]

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(part, str) for part in self.parts)

    def outline(self, field: str) -> str:
        return "".join(part if isinstance(part, str) else field for part in self.parts)

    def filled(self, fields: Mapping[str, Any]) -> str:
        """Raises `LookupError`, with the field's name, for one that is absent or does not fit its format."""
        return "".join(part if isinstance(part, str) else self._spelt(part, fields) for part in self.parts)

    def _spelt(self, field: Field, fields: Mapping[str, Any]) -> str:
        value: Any = fields
        for key in field.path:
            value = value.get(key) if isinstance(value, Mapping) else None
        if value is None and self.form == "json" and not field.is_quoted:
            return "null"
        if value is None or (field.format and not isinstance(value, int | float)):
            raise LookupError(".".join(field.path))
        if field.format:
            text = format(round(value) if field.format.endswith("d") else value, field.format)
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        if self.form == "topic":
            return _NOT_IN_A_LEVEL.sub(lambda found: quote(found[0], safe=""), text)
        if self.form == "url":
            return quote(text, safe="") if text.strip(".") else text.replace(".", "%252E")
        if self.form == "json" and (field.is_quoted or isinstance(value, str)):
            return json.dumps(text, ensure_ascii=False)[field.is_quoted : -1 if field.is_quoted else None]
        if self.form == "csv" and not isinstance(value, int | float):
            cell = as_cell(text).replace('"', '""')
            return f'"{cell}"' if not field.is_quoted and re.search(r'[",;\t\r\n]', cell) else cell
        return text


@lru_cache(maxsize=256)
def read_template(text: str, place: Place) -> Template:
    """Braces round anything but a field's name are themselves. Raises `ValueError`, with the cause and the fix."""
    parts: list[str | Field] = []
    done, literal = 0, ""
    for found in (_DOUBLED if "{{" in text else _PLAIN).finditer(text):
        parts.append(text[done : found.start()] + ("" if found["name"] else found[0][0]))
        done, literal = found.end(), literal + str(parts[-1])
        if found["name"]:
            parts.append(
                _field(found["name"], found["format"] or "", _JSON_STRING.findall(literal).count('"') % 2 == 1)
            )
    literal += text[done:]
    parts.append(text[done:])
    if place != "payload":
        return Template(tuple(parts), place)
    if re.fullmatch(r"\s*(\{.*\}|\[.*\])\s*", literal, re.DOTALL) and _is_json(
        Template(tuple(parts), "json").outline("0")
    ):
        return Template(tuple(parts), "json")
    return Template(tuple(parts), "csv" if re.search(r"[,;\t](?! )", literal) else "text")


def _field(name: str, its_format: str, is_quoted: bool) -> Field:
    if (path := tuple(name.split(".")))[0] not in FIELDS:
        raise ValueError(f"has the field {quoted(name)}, which no event or result has. {suggestion(path[0], FIELDS)}")
    if its_format and not _FORMAT.fullmatch(its_format):
        raise ValueError(
            f"has the format {quoted(its_format)}. Use one for numbers, such as {{{name}:.1f}} or {{{name}:d}}."
        )
    return Field(path, its_format, is_quoted)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
