"""`--draw`: a picture file with its result drawn on it."""

import io
from typing import Any

import numpy as np
from PIL import Image

from inferd.drawing import annotate
from inferd.tasks.pictures import PictureInput, picture_format

_LONGEST_SIDE = 4096


def annotated_jpeg(file: bytes, reply: dict[str, Any]) -> bytes | None:
    """None unless the file was taken as a picture. It is decoded as it was for the model, so the two agree."""
    if "image" not in reply or picture_format(file) is None:
        return None
    size = reply["image"]["width"], reply["image"]["height"]
    width, height = (max(1, round(side * min(1, _LONGEST_SIDE / max(size)))) for side in size)
    upright = np.empty((height, width, 3), np.uint8)
    PictureInput(width, height, 3, np.uint8, max_megapixels=size[0] * size[1] / 1e6 + 1).from_file(file, upright)
    jpeg = io.BytesIO()
    annotate(Image.fromarray(upright), reply).save(jpeg, "JPEG", quality=90)
    return jpeg.getvalue()
