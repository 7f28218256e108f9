"""`--draw`: a picture file with its result drawn on it."""

from typing import Any

from inferd.capture import stills
from inferd.drawing import jpeg_within
from inferd.files.pictures import picture_format, unwrapped

_LONGEST_SIDE, _QUALITY = 4096, 90


def annotated_jpeg(file: bytes, reply: dict[str, Any]) -> bytes | None:
    """None unless the file was taken as a picture."""
    if "image" not in reply or picture_format(unwrapped(file)) is None:
        return None
    return jpeg_within(stills.scaled(file, reply, _LONGEST_SIDE), quality=_QUALITY)
