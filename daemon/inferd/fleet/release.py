"""What travels from an operator to the nodes, and its signature.

A `Release` says what to run. An `Order` is the one retained message of a target: its newest release, who may take it,
and the last good ones for everybody else. It is signed again at each step of a rollout.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import Meta

from inferd.errors import SetupError, excerpt
from inferd.fleet.keys import Keyring
from inferd.fleet.signing import MOST_BYTES, UNREADABLE, Purpose, Refused, Signed
from inferd.manifest.document import Manifest
from inferd.protocol.topics import node_root

RELEASE = Purpose("release", "inferd fleet deploy")
CHUNK_BYTES = MOST_ORDER_BYTES = MOST_BYTES
_PROOF_BYTES = 16
ON_TRIAL = "/trial"  # among the `admitted`, where no node can have this name and so every release of inferd may read it

Number = Annotated[int, Meta(ge=0, lt=2**53)]


class Blob(Signed, frozen=True, kw_only=True):
    """A file, whatever its name."""

    sha256: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    size: Annotated[int, Meta(ge=0, le=2**31)]

    @property
    def chunks(self) -> int:
        return -(-self.size // CHUNK_BYTES)


class File(Blob, frozen=True, kw_only=True):
    proofs: bytes  # the start of each chunk's SHA-256, one after another

    @classmethod
    def of(cls, data: bytes) -> "File":
        proofs = b"".join(map(_proof, split(data)))
        return cls(sha256=hashlib.sha256(data).hexdigest(), size=len(data), proofs=proofs)

    def length(self, index: int) -> int:
        return min(CHUNK_BYTES, self.size - index * CHUNK_BYTES)

    def has_chunk(self, index: int, data: bytes) -> bool:
        proof = self.proofs[index * _PROOF_BYTES : (index + 1) * _PROOF_BYTES]
        return len(data) == self.length(index) and _proof(data) == proof


class Release(Signed, frozen=True, kw_only=True):
    """Models and streams stay plain until they are used: an order's other releases may need a newer inferd."""

    number: Number
    models: dict[str, dict[str, Any]] = {}
    streams: dict[str, dict[str, Any]] | None = None
    files: dict[str, File] = {}  # by the names that `models` uses
    files_url: str | None = None

    @property
    def content(self) -> str:
        """A digest that is equal for releases that serve the same thing."""
        files = {name: file.sha256 for name, file in self.files.items()}
        return hashlib.sha256(msgspec.json.encode([self.models, self.streams, files])).hexdigest()


class Order(Signed, frozen=True, kw_only=True):
    target: str  # group:NAME or node:NAME
    revision: Number  # rises with each signing
    release: Release
    stage: Literal["rolling", "halted", "complete"]
    admitted: tuple[str, ...] | None = None  # None: every node
    earlier: tuple[Release, ...] = ()  # good ones, the newest first
    retired: tuple[Blob, ...] = ()  # files that this target no longer needs, still to be cleared from the broker
    to_group: bool = False  # the node follows its group again, and `release` is only a number

    @property
    def rank(self) -> tuple[int, int]:
        return self.release.number, self.revision

    def admits(self, node: str) -> bool:
        return self.stage != "halted" and not self.to_group and (self.admitted is None or node in self.admitted)

    @property
    def admitted_nodes(self) -> tuple[str, ...]:
        return tuple(name for name in self.admitted or () if name != ON_TRIAL)

    @property
    def is_on_trial(self) -> bool:
        """Its nodes are the first wave, and give it the default trial."""
        return ON_TRIAL in (self.admitted or ())

    @property
    def is_rollback(self) -> bool:
        """Its release has been good before, under another number."""
        return bool(self.earlier) and self.earlier[0].content == self.release.content

    def needed(self) -> dict[str, Blob]:
        """What a newcomer or a rollback may ask the broker for."""
        files = (file for each in (self.release, *self.earlier) if not each.files_url for file in each.files.values())
        return {file.sha256: Blob(sha256=file.sha256, size=file.size) for file in files}


def seal(order: Order, key: Ed25519PrivateKey) -> bytes:
    if len(sealed := RELEASE.sign(order, key)) > MOST_ORDER_BYTES:
        raise SetupError(
            f"the signed release comes to {len(sealed) >> 10} KB, over the limit of {MOST_ORDER_BYTES >> 10}. "
            "Move long `labels` lists into files, shorten rules' `answer` lists, "
            "make the early waves smaller, or keep the files under 250 MB."
        )
    return sealed


def unseal(payload: bytes, trusted: Keyring, target: str) -> tuple[Order, str]:
    """The order and the id of its key, or a `Refused`. Nothing inside is read before the signature holds."""
    body, key = RELEASE.verify(payload, trusted)
    try:
        order = msgspec.json.decode(body, type=Order)
    except UNREADABLE as error:
        unknown = re.search(r"unknown field `(\w+)`", str(error))
        if unknown and unknown[1] in Manifest.__struct_fields__:
            raise Refused(f"it touches the local section `{unknown[1]}`, which no release can change.") from None
        raise Refused(f"this inferd cannot read it ({error!s:.200}). Upgrade inferd.") from None
    if order.target != target:
        raise Refused(f"it is meant for another target, {excerpt(order.target, 80)}, and not for {target}.")
    return order, key


def claimed(payload: bytes) -> Order | None:
    """What a payload says, signed or not. Good only for a message, or for caution."""
    try:
        return msgspec.json.decode(RELEASE.unverified(payload), type=Order)
    except (Refused, *UNREADABLE):
        return None


def split(data: bytes) -> Iterator[memoryview]:
    return (memoryview(data)[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))


def is_node(target: str | None) -> bool:
    return target is not None and target.startswith("node:")


def order_topic(prefix: str, target: str) -> str:
    kind, _, name = target.partition(":")
    return f"{prefix}/{kind}s/{name}/release"


def status_topic(prefix: str, node: str) -> str:
    return f"{node_root(prefix, node)}/release/status"


def chunk_topic(prefix: str, blob: Blob, index: int) -> str:
    return f"{prefix}/files/{blob.sha256}/{index}"


def _proof(chunk: bytes | memoryview) -> bytes:
    return hashlib.sha256(chunk).digest()[:_PROOF_BYTES]
