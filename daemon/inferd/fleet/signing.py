"""The envelope in which all that an operator signs travels: orders, their history, and commands."""

from typing import NamedTuple

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import Struct

from inferd.errors import excerpt
from inferd.fleet.keys import Keyring, key_id

FORMAT = 1
MOST_BYTES = 120 << 10  # with its topic, a packet stays under 128,000 bytes
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)  # what decoding a stranger's JSON raises


class Refused(Exception):
    """A node will not take something. `str()` says why."""


class Signed(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A node obeys all of what was signed, or none of it."""


class _Envelope(Struct):
    format: int = 0
    key: str = ""
    signature: bytes = b""
    order: msgspec.Raw = msgspec.Raw()


class Purpose(NamedTuple):
    """What a signature is for. It is signed too, so that nothing signed for one purpose can pass for another."""

    noun: str
    command: str  # that publishes it

    @property
    def too_large(self) -> str:
        return f"it is over the limit of {MOST_BYTES >> 10} KB for a {self.noun}."

    def sign(self, content: Struct, key: Ed25519PrivateKey) -> bytes:
        body = msgspec.json.encode(content)
        signature = key.sign(self._covered(body))
        return msgspec.json.encode(_Envelope(FORMAT, key_id(key.public_key()), signature, msgspec.Raw(body)))

    def verify(self, payload: bytes, trusted: Keyring) -> tuple[bytes, str]:
        """The JSON that was signed and the id of its key, or a `Refused`."""
        if not trusted:
            fix = "Add a .pub file to `fleet.trusted_keys`."
            raise Refused(f"this node trusts no key, so it takes no {self.noun}. {fix}")
        envelope = self._open(payload)
        if not envelope.signature:
            raise Refused(f"it is unsigned. {self._use}")
        if envelope.format != FORMAT:
            raise Refused(f"it is in a format that this inferd does not read, which reads {FORMAT}. Upgrade inferd.")
        if envelope.key not in trusted:
            known = ", ".join(trusted)
            raise Refused(f"it is signed by the unknown key {excerpt(envelope.key, 20)}. Trusted here: {known}.")
        try:
            trusted[envelope.key].verify(envelope.signature, self._covered(bytes(envelope.order)))
        except InvalidSignature:
            fix = f"Run `{self.command}` again, and see who can write its topic."
            raise Refused(f"it was altered after it was signed. {fix}") from None
        return bytes(envelope.order), envelope.key

    def unverified(self, payload: bytes) -> bytes:
        return bytes(self._open(payload).order)

    @property
    def _use(self) -> str:
        return f"Publish it with `{self.command}`."

    def _covered(self, body: bytes) -> bytes:
        return f"inferd {self.noun} {FORMAT}\n".encode() + body

    def _open(self, payload: bytes) -> _Envelope:
        if len(payload) > MOST_BYTES:
            raise Refused(self.too_large)
        try:
            return msgspec.json.decode(payload, type=_Envelope)
        except UNREADABLE:
            raise Refused(f"it is not a signed {self.noun}. {self._use}") from None
