"""A signed command to one node, and the parts of its answer.

A command cannot be replayed, and that takes no clock. It repeats a `nonce` that the node has made up and published,
which the node changes every minute and at each start. While a nonce is good, the node remembers the ids that used it.

Each command carries an X25519 key of its own, and only its sender can open the answer.
"""

from typing import Annotated, Literal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from msgspec import Meta, Struct
from msgspec.structs import replace

from inferd.fleet.signing import Purpose, Signed
from inferd.protocol.topics import node_root

COMMAND = Purpose("command", "inferd fleet ask")
PART_BYTES = 90 << 10  # in base64, as large as a chunk of a release
STALE = "it is stale, or a replay."


class NodeCommand(Signed, frozen=True, kw_only=True):
    node: str
    nonce: str
    id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    what: Literal["logs", "config", "frame", "restart", "samples"]
    answer_key: Annotated[bytes, Meta(min_length=32, max_length=32)] | None = None
    stream: str = ""  # for `frame`: STREAM, or STREAM/SENDER
    after: Annotated[int, Meta(ge=0, lt=2**53)] = 0  # for `samples`: the number of the last that is not wanted


class AnswerPart(Struct, frozen=True, kw_only=True, omit_defaults=True):
    status: Literal["ok", "refused", "failed"]
    error: str | None = None  # of a refusal, which is in the clear since its command cannot be believed
    part: int = 0
    parts: int = 1
    key: bytes = b""  # the node's half of the key agreement
    data: bytes = b""  # sealed. With `failed`, it is the cause


def sealed_answer(command: NodeCommand, status: Literal["ok", "failed"], data: bytes) -> list[AnswerPart]:
    own, starts = X25519PrivateKey.generate(), range(0, len(data) or 1, PART_BYTES)
    cipher, key = _cipher(own, command.answer_key or b"", command), own.public_key().public_bytes_raw()
    parts = (AnswerPart(status=status, part=number, parts=len(starts), key=key) for number in range(len(starts)))
    return [
        replace(part, data=cipher.encrypt(_nonce(part), data[start : start + PART_BYTES], _header(part)))
        for part, start in zip(parts, starts, strict=True)
    ]


def opened(part: AnswerPart, command: NodeCommand, own: X25519PrivateKey) -> AnswerPart | None:
    """None for one that was not sealed for this command."""
    try:
        return replace(part, data=_cipher(own, part.key, command).decrypt(_nonce(part), part.data, _header(part)))
    except (InvalidTag, ValueError, OverflowError):
        return None


def _cipher(own: X25519PrivateKey, other: bytes, command: NodeCommand) -> ChaCha20Poly1305:
    shared = own.exchange(X25519PublicKey.from_public_bytes(other))
    return ChaCha20Poly1305(HKDF(SHA256(), 32, None, f"inferd answer 1\n{command.id}".encode()).derive(shared))


def _nonce(part: AnswerPart) -> bytes:
    return part.part.to_bytes(12)


def _header(part: AnswerPart) -> bytes:
    return f"{part.status} {part.parts}".encode()


def command_topic(prefix: str, node: str) -> str:
    return f"{node_root(prefix, node)}/command"


def answer_topic(prefix: str, node: str, command_id: str) -> str:
    return f"{command_topic(prefix, node)}/result/{command_id}"
