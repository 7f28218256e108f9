"""Every file that a part of a loaded manifest names, found from the marks on its types."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeVar

from msgspec import Struct
from msgspec import inspect as types
from msgspec.structs import replace

from inferd.manifest.problems import Key
from inferd.manifest.reader import unwrapped
from inferd.manifest.streams import source_kind
from inferd.manifest.values import PathKind

S = TypeVar("S", bound=Struct)
_type_info = cache(types.type_info)


def named_files(section: Struct) -> dict[Key, str]:
    """Each file's path by its key: `named_files(model)` has keys such as ("checks", 0, "input")."""
    found: dict[Key, str] = {}
    rewrite_files(section, found.setdefault)
    return found


def rewrite_files(section: S, rewrite: Callable[[Key, str], str]) -> S:
    """A copy with `rewrite(key, path)` for each file. A source counts as a file only while it starts with "/"."""

    def walk(value: Any, kind: types.Type, key: Key) -> Any:
        for choice, path in _choices(kind):
            if isinstance(value, str) and isinstance(choice, types.StrType):
                is_video = path is PathKind.SOURCE and source_kind(value) == "file"
                return rewrite(key, value) if is_video or path in (PathKind.FILE, PathKind.SECRET) else value
            if isinstance(value, Struct) and isinstance(choice, types.StructType):
                fields = {f.name: walk(getattr(value, f.name), f.type, (*key, f.encode_name)) for f in choice.fields}
                return replace(value, **fields)
            if isinstance(value, dict) and isinstance(choice, types.DictType):
                return {name: walk(item, choice.value_type, (*key, name)) for name, item in value.items()}
            if isinstance(value, tuple) and isinstance(choice, types.VarTupleType):
                return tuple(walk(item, choice.item_type, (*key, index)) for index, item in enumerate(value))
        return value

    rewritten: S = walk(section, _type_info(type(section)), ())
    return rewritten


def _choices(kind: types.Type) -> Iterator[tuple[types.Type, PathKind | None]]:
    kind, marks = unwrapped(kind)
    if isinstance(kind, types.UnionType):
        for member in kind.types:
            yield from _choices(member)
    else:
        yield kind, marks.get("path")
