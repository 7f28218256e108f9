"""The kinds of value that keys take. The loader, the JSON Schema and the file lists all follow these marks."""

import re
from enum import Enum
from typing import Annotated, Any

from msgspec import NODEFAULT, Meta, Struct
from msgspec.structs import FieldInfo, fields

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")  # of a node, a model or a stream: one level of a topic


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class PathKind(Enum):
    FILE = "file"
    FOLDER = "folder"
    SECRET = "secret"  # a file, which may lie in systemd's ${CREDENTIALS_DIRECTORY}
    LIBRARY = "library"  # a path only if it has a slash; otherwise the dynamic linker finds it
    SOURCE = "source"  # a path only if it names a video file


def about(description: str) -> Meta:
    return Meta(description=description)


def as_name(text: str, otherwise: str) -> str:
    """The nearest to `text` that a node or a model may be called."""
    found = NAME.search(re.sub(r"[^A-Za-z0-9_.-]", "-", text))
    return found[0] if found else otherwise


def as_written(value: Any) -> Any:
    """Plain values, without the keys that have their default."""
    if isinstance(value, Struct):
        given = ((field, getattr(value, field.name)) for field in fields(value))
        return {field.name: as_written(item) for field, item in given if item not in (field.default, _empty(field))}
    if isinstance(value, dict):
        return {key: as_written(item) for key, item in value.items()}
    return [as_written(item) for item in value] if isinstance(value, tuple) else value


def _empty(field: FieldInfo) -> Any:
    return NODEFAULT if field.default_factory is NODEFAULT else field.default_factory()


def _matching(pattern: str, rule: str) -> Meta:
    return Meta(pattern=f"^{pattern}$", extra={"rule": rule})


Text = Annotated[str, Meta(min_length=1)]
Name = Annotated[
    str, _matching(NAME.pattern, "Use up to 64 letters, digits, '_', '.' and '-', starting with a letter or digit")
]
Prefix = Annotated[
    str,
    _matching(r"[^/+#$\s][^/+#\s]*(/[^/+#\s]+)*", "Use topic levels such as site/inferd, without spaces, '+' or '#'"),
]

File = Annotated[str, Meta(min_length=1, extra={"path": PathKind.FILE})]
Folder = Annotated[str, Meta(min_length=1, extra={"path": PathKind.FOLDER})]
SecretFile = Annotated[str, Meta(min_length=1, extra={"path": PathKind.SECRET})]
Library = Annotated[str, Meta(min_length=1, extra={"path": PathKind.LIBRARY})]
Source = Annotated[str, Meta(min_length=1, extra={"path": PathKind.SOURCE})]

# The upper bounds keep every value within what timers, MessagePack and C integers hold.
Positive = Annotated[float, Meta(gt=0, le=10**12)]
NotNegative = Annotated[float, Meta(ge=0, le=10**12)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1, le=10**9)]
Index = Annotated[int, Meta(ge=0, le=2**32 - 1)]
