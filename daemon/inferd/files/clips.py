"""Where clips lie, and how much of one is whole. A clip is a fragmented MP4, which may be cut after any fragment."""

import re
from pathlib import Path
from typing import BinaryIO

FOLDER, UNFINISHED = "clips", ".part"
_ID = re.compile(r"[0-9a-f]{8}-[0-9]{1,12}")


def clip_path(state_dir: Path, clip: str) -> Path | None:
    """None for what is no clip's id."""
    return state_dir / FOLDER / f"{clip}.mp4" if _ID.fullmatch(clip) else None


def whole_length(file: BinaryIO) -> int:
    """Up to the end of its last whole fragment."""
    size, at, whole = file.seek(0, 2), 0, 0
    while file.seek(at) + 8 <= size and 8 <= (length := int.from_bytes(file.read(4))) <= size - at:
        at += length
        whole = at if file.read(4) == b"mdat" else whole
    return whole
