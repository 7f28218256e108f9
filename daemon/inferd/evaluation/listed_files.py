"""The files that a table or a list names. It was often made elsewhere, so its paths need not be this machine's."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from inferd.util.folders import input_files

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio's


class ListedFiles:
    def __init__(self, folder: Path, files: list[Path] | None = None) -> None:
        """Paths start at `folder`. `files` are those that may be meant: by default, all beneath it."""
        self._folder = folder
        files = input_files(folder) if files is None else files
        self._one_folder = len({file.parent for file in files}) == 1
        self._by_path = {_parts(os.path.relpath(file, folder)): file for file in files}
        self._by_ending: dict[tuple[str, ...], Path | None] = {}  # None where several share it
        for parts, file in self._by_path.items():
            for path in {parts, (*parts[:-1], parts[-1].rpartition(".")[0] or parts[-1])}:
                for ending in (path[start:] for start in range(len(path))):
                    self._by_ending[ending] = None if ending in self._by_ending else file

    def find(self, written: str) -> Path | None:
        """By its path, or by an ending that only one file has, with or without the suffix."""
        name = written.replace("\\", "/")
        if os.path.isfile(self._folder / name):  # noqa: PTH113 (Path's raises for a long name)
            return self._folder / name
        url = unquote(name.rpartition("?d=")[2].partition("?")[0])
        return self._find(_parts(name)) or self._find(_parts(url))

    def _find(self, parts: tuple[str, ...]) -> Path | None:
        if not parts or (file := self._by_ending.get(parts)):
            return file if parts else None
        for start in range(1, len(parts)):
            if file := self._by_path.get(parts[start:]):
                return file
        # With several folders, `cat/1.jpg` that is missing must not become `dog/1.jpg`.
        names = (parts[-1], _UPLOAD_PREFIX.sub("", parts[-1])) if self._one_folder else ()
        return next(filter(None, (self._by_ending.get((name,)) for name in names)), None)


def _parts(path: str) -> tuple[str, ...]:
    return tuple(part for part in path.casefold().split("/") if part not in ("", ".", ".."))
