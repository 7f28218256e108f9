"""The header of a Hailo executable, and the chips that run it. Field numbers are those of HailoRT's hef.proto."""

import struct

from inferd.files.protobuf import ProtoMessage

HEF_MAGIC = b"\x01HEF"
_STARTS = {0: 32, 1: 28, 2: 44, 3: 56}  # of the protobuf, by the file's version
_EIGHT, _EIGHT_L, _TEN = "Hailo-8", "Hailo-8L", "Hailo-10H"
_CHIPS = {0: _EIGHT, 1: _EIGHT, 2: _EIGHT, 3: _EIGHT_L, 4: _TEN, 5: _TEN, 103: _TEN, 104: _TEN, 105: _TEN}


def hef_body(data: bytes) -> ProtoMessage:
    """Raises one of `DAMAGE`."""
    if not data.startswith(HEF_MAGIC) or len(data) < 12:
        raise ValueError("it has no HEF's header")
    version, size = struct.unpack_from(">II", data, 4)
    if version not in _STARTS:
        raise ValueError(f"its version, {version}, is newer than this inferd")
    if (start := _STARTS[version]) + size > len(data):
        raise ValueError("it is cut short")
    return ProtoMessage(memoryview(data)[start : start + size])


def compiled_for(body: ProtoMessage) -> str:
    number = body.message(1).integer(1)
    return _CHIPS.get(number, f"Hailo chip of number {number}")


def chip_fault(name: str, chip: str, product: str) -> str | None:
    """Only its firmware tells an 8 from an 8L, so a HEF for either passes."""
    if chip in ((_TEN,) if product == _TEN else (_EIGHT, _EIGHT_L)):
        return None
    return f"{name} is compiled for the {chip}, and this is a {product}. Use the HEF for this chip."
