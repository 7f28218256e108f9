"""The little that the daemon reads of a request: its form, and the keys that it routes by."""

import re
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from inferd.core.jobs import Form
from inferd.errors import bad_request
from inferd.util.buffers import Payload

_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?[ \t\r\n]*([\[{])")
MSGPACK_MAPS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
NPY = b"\x93NUMPY"
_PNG = b"\x89PNG"  # starts like a MessagePack map of nine keys


class Routing(Struct, frozen=True, kw_only=True):
    deadline_ms: Annotated[float, Meta(gt=0, le=1e12)] | None = None
    session: Annotated[str, Meta(min_length=1, max_length=128)] | None = None
    open: bool = False
    close: bool = False
    client: Annotated[str, Meta(min_length=1, max_length=128)] | None = None
    step: int | None = None


class _Content(Struct):
    inputs: Raw = Raw()
    image: Raw = Raw()
    session: str | UnsetType = UNSET


PLAIN = Routing()
_JSON, _MSGPACK = msgspec.json.Decoder(Routing), msgspec.msgpack.Decoder(Routing)


def read_routing(payload: Payload, raw: bool = False) -> tuple[Form, Payload, Routing]:
    """Tell a request's form, and give its payload without any byte order mark.

    With `raw`, the manifest's `payload: raw`, everything is tensor bytes but a whole, valid request object.
    """
    if start := _JSON_START.match(payload):
        form, body, decoder = Form.JSON, payload[start.start(1) :], _JSON
        if start[1] == b"[":
            return (Form.RAW, payload, PLAIN) if raw else (form, body, PLAIN)
    elif payload and payload[0] in MSGPACK_MAPS and payload[:4] != _PNG:
        form, body, decoder = Form.MSGPACK, payload, _MSGPACK  # type: ignore[assignment]
    else:
        return Form.RAW if raw else Form.FILE, payload, PLAIN
    if raw and not _is_request(form, body):
        return Form.RAW, payload, PLAIN
    name = "JSON" if form is Form.JSON else "MessagePack"
    try:
        return form, body, decoder.decode(body)
    except msgspec.ValidationError as error:
        raise bad_request(f"the request has a wrong value: {error}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise bad_request(f"the payload starts like {name} but is not valid: {error}. Send it whole.") from None
    except RecursionError:
        raise bad_request(f"the {name} is nested too deeply. Send a tensor as `dtype`, `shape` and `data`.") from None


def decode(form: Form, body: Payload, kind: Any = Any) -> Any:
    """Raises one of `UNREADABLE`."""
    return (msgspec.json.decode if form is Form.JSON else msgspec.msgpack.decode)(body, type=kind)


def _is_request(form: Form, body: Payload) -> bool:
    try:
        return bool(decode(form, body, _Content) != _Content())
    except UNREADABLE:
        return False
