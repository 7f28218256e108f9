"""What an Ultralytics export says of itself: packed in a `.tflite`, among an `.onnx`'s properties, or in YAML."""

import ast
import json
import re
from typing import Any

import msgspec

from inferd.errors import model_error

PACKED_FILES = ("metadata.json", "temp_meta.txt")
_LARGEST = 4 << 20  # characters
_YAML_NAMES = re.compile(r"(?:^|[\r\n])names[ \t]*:")
# What is kept, if it has its usual type.
_TYPES: dict[str, Any] = {
    "task": str,
    "author": str,
    "description": str,
    "version": str,
    "names": dict[int, str] | list[str],
    "imgsz": list[int],
    "stride": int,
    "channels": int,
    "end2end": bool,
    "kpt_shape": list[int],
    "kpt_names": dict[int, list[str]],
    "args": dict[str, Any],
}


def literal(text: str) -> list[Any] | dict[Any, Any] | None:
    """The list or mapping that `text` spells in JSON or in Python, if it does."""
    text = text.strip()
    for parse in (json.loads, ast.literal_eval) if text.startswith(("[", "{")) and len(text) <= _LARGEST else ():
        try:
            value = parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(value, list | dict):
            return value
    return None


def from_packed(packed: dict[str, bytes]) -> dict[str, Any]:
    found = (_kept(literal(packed.get(name, b"").decode("utf-8-sig", "replace"))) for name in PACKED_FILES)
    return next((notes for notes in found if "task" in notes), {})


def from_properties(properties: dict[str, str]) -> dict[str, Any]:
    """Every value is a string, which may spell a Python literal."""
    return _kept({key: literal(text) or text for key, text in properties.items() if key in _TYPES})


def from_label_file(data: bytes) -> dict[str, Any]:
    """Empty unless it is an export's `metadata.yaml`. A data set's YAML has `names` too, but no `task`."""
    text = data[:_LARGEST].decode("utf-8-sig", "replace")
    if not _YAML_NAMES.search(text):
        return {}
    import yaml

    try:
        notes = _kept(yaml.safe_load(text))
    except (yaml.YAMLError, ValueError, RecursionError):
        return {}  # reading it as labels names the fault
    return notes if "task" in notes else {}


def yaml_names(text: str, source: str) -> Any:
    """The `names` of a YAML file, or None if `text` is no such file."""
    if not _YAML_NAMES.search(text):
        return None
    import yaml

    try:
        return yaml.load(text, yaml.BaseLoader)["names"]  # which keeps a label such as `no` a word
    except (yaml.YAMLError, KeyError, TypeError, RecursionError) as error:
        said = " ".join(str(error).split())[:200]
        raise model_error(f"{source} is not valid YAML ({said}); copy it from the export again") from None


def _kept(notes: Any) -> dict[str, Any]:
    kept = {}
    for key in _TYPES.keys() & notes.keys() if isinstance(notes, dict) else ():
        try:
            kept[key] = msgspec.convert(notes[key], _TYPES[key], strict=False)
        except msgspec.ValidationError:
            continue
    return kept | ({"task": kept["task"].strip().lower()} if "task" in kept else {})
