"""The input files in a folder, without what desktops, archivers and labelling tools leave among them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__"}
_NOTES = {".txt", ".md", ".csv", ".tsv", ".xml", ".yaml", ".yml", ".names", ".cache", ".aae", ".xmp"}
_NOTE_STEMS = {"readme", "license", "licence", "copyright", "copying"}


def entries(folder: Path) -> list[Path]:
    """What a person would say is in `folder`, in the order that they would count it: 2 before 10."""
    names = (name for name in os.listdir(folder) if not name.startswith(".") and name.lower() not in _LITTER)  # noqa: PTH208
    return [folder / name for name in sorted(names, key=_counting_order)]


def child(folder: Path, *names: str) -> Path | None:
    """The first of `names` that `folder` holds, in any letter case."""
    found = {path.name.lower(): path for path in entries(folder)} if folder.is_dir() else {}
    return next((found[name] for name in names if name in found), None)


def walk(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file beneath `folder`. Links are followed, but not round in a circle."""
    if (real := folder.resolve()) not in _above:
        for path in entries(folder):
            if path.is_dir():
                yield from walk(path, _above | {real})
            elif path.is_file() or not path.exists():  # a broken link is to be reported, and a pipe never opened
                yield path


def input_files(folder: Path) -> list[Path]:
    """The files beneath `folder` that may be a model's input: all but labels and notes."""
    return [path for path in walk(folder) if path.suffix.lower() not in _NOTES and path.stem.lower() not in _NOTE_STEMS]


def _counting_order(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
