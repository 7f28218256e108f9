"""Telling picture files by their first bytes, however they were wrapped. Nothing here decodes one."""

import binascii
import re

from inferd.errors import bad_request, excerpt
from inferd.util.buffers import Payload

JPEG = b"\xff\xd8\xff"
_FORMATS = "JPEG, PNG, WebP, BMP or GIF"
_READABLE = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG)|(?P<WEBP>RIFF.{4}WEBP)|(?P<BMP>BM)|(?P<GIF>GIF8)", re.DOTALL
)
_UNREADABLE = {
    "an AVIF picture": rb".{4}ftypavi[fs]",
    "a HEIC picture": rb".{4}ftyp(he[iv][cxms]|m[is]f1)",
    "a video": rb".{4}ftyp|RIFF.{4}AVI |\x1aE\xdf\xa3",
    "a TIFF or camera raw picture": rb"II[*+]\0|MM\0[*+]",
    "a JPEG XL or JPEG 2000 picture": rb"\xff\x0a|\0\0\0\x0c(JXL |jP  )",
    "an SVG drawing": rb"\s*(<\?xml[^>]*>\s*)?<svg",
    "a PDF document": rb"%PDF",
    "a zip archive": rb"PK\x03\x04",
}
_STRAY_BYTES = 4  # before a JPEG: a line's end left over from a multipart stream, or a serial camera's first byte
_TEXT_START = re.compile(rb"""(?:\xef\xbb\xbf)?\s{0,64}["']?(data:[^,]{0,200},)?""", re.IGNORECASE)
_LETTERS = re.compile(rb"[\w+/-]{16}")  # enough for any signature
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def picture_format(payload: Payload) -> str | None:
    """JPEG, PNG, WEBP, BMP or GIF, by a file's first bytes; None for anything else."""
    found = _READABLE.match(payload)
    return found.lastgroup if found else None


def unwrapped(payload: Payload) -> Payload:
    """The picture file in bare base64, in a `data:` URL or behind a few stray bytes. Anything else is left as it is."""
    if picture_format(payload):
        return payload
    if (start := bytes(payload[: _STRAY_BYTES + len(JPEG)]).find(JPEG)) > 0:
        return payload[start:]
    opening = _TEXT_START.match(payload)
    assert opening is not None
    letters = _LETTERS.match(payload, opening.end())
    header = from_base64(letters[0]) if letters else b""
    if not (opening[1] or picture_format(header) or _unreadable_kind(header)):
        return payload
    try:
        return from_base64(bytes(payload[opening.end() :]).rstrip().rstrip(b"\"'"))
    except binascii.Error as error:
        raise bad_request(f"the picture's base64 is cut short or damaged ({error}); send all of it") from None


def from_base64(text: bytes) -> bytes:
    """Either alphabet, with or without padding and line breaks. Raises `binascii.Error`."""
    letters = text.translate(_URL_SAFE, b" \t\r\n").rstrip(b"=")
    return binascii.a2b_base64(letters + b"=" * (-len(letters) % 4), strict_mode=True)


def why_no_picture(payload: Payload) -> str:
    """A sentence for whoever sent a payload that has no `picture_format`."""
    if not len(payload):
        return f"the payload is empty; send a {_FORMATS} picture"
    header = bytes(payload[:256])
    if kind := _unreadable_kind(header):
        return f"the file is {kind}, not a {_FORMATS} picture; save or export a picture as JPEG, and send that"
    text = header.decode("utf-8-sig", "replace").lstrip()
    if text.startswith("<") and re.search("<(!doctype html|html|header|body|h1)", text, re.IGNORECASE):
        return f"the payload is an HTML page, not a picture; check the camera's URL and password: {excerpt(text)}"
    legible = "\ufffd" not in text[:40] and "".join(text[:40].split()).isprintable()
    return f"the payload is not a {_FORMATS} picture" + (
        f": it starts with {excerpt(text, 40)}" if legible else "; save it as one of those"
    )


def _unreadable_kind(header: bytes) -> str | None:
    return next((kind for kind, start in _UNREADABLE.items() if re.match(start, header, re.DOTALL)), None)
