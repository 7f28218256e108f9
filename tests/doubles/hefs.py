"""Files with a HEF's structure. After the protobuf comes JSON, by which the double of HailoRT knows its streams."""

import json
import struct

from inferd.files.protobuf import encode

CHIPS = {"hailo8": 1, "hailo8l": 3, "hailo10h": 103}
MOST_BOXES = 10  # of a class


def _layer(name, shape, direction):
    base = encode(1, shape[0]) + encode(3, shape[1]) + encode(5, shape[2]) + encode(7, 1) + encode(12, 1)
    numbers = b"\x15" + struct.pack("<f", 1 / 255 if direction else 1)
    return encode(2, encode(1, direction) + encode(3, encode(1, name) + encode(2, base) + encode(3, numbers)))


def hef(path, chip="hailo8", classes=3, nms=False, size=32):
    """A classifier whose scores are the picture's mean colour, or with `nms` a detector of patches of each colour."""
    layers = _layer("net/input", (size, size, 3), 0) + _layer("net/conv", (1, 1, classes), 1)
    core = encode(3, encode(3, layers)) + encode(4, "net/conv")
    core = encode(7, encode(1, core)) if chip == "hailo8l" else core
    operators = encode(8, encode(1, "core") + encode(4, core))
    if nms:
        operators += encode(
            8, encode(2, b"") + encode(3, encode(2, "net/nms")) + encode(5, encode(3, MOST_BOXES) + encode(4, classes))
        )
    body = encode(1, encode(1, CHIPS[chip])) + encode(2, operators)
    notes = json.dumps({"chip": chip, "classes": classes, "most": MOST_BOXES * nms, "size": size}).encode()
    path.write_bytes((b"\x01HEF" + struct.pack(">II", 0, len(body))).ljust(32, b"\0") + body + notes)
    return path
