"""Ed25519 keys, each a file of one line: its kind with the format's version, then 32 bytes in base64."""

import base64
import hashlib
import os
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from inferd.errors import SetupError

Keyring = dict[str, Ed25519PublicKey]  # by id
_PRIVATE, _PUBLIC, _VERSION = "inferd-private-key-", "inferd-public-key-", "1"
_LONGEST_FILE = 4096


def key_id(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


def keyring(*keys: Ed25519PublicKey) -> Keyring:
    return {key_id(key): key for key in keys}


def generate(private: Path, public: Path) -> Ed25519PrivateKey:
    """Write a new pair, or neither file."""
    key, made = Ed25519PrivateKey.generate(), []
    halves = (
        (private, 0o600, _PRIVATE, key.private_bytes_raw()),
        (public, 0o644, _PUBLIC, key.public_key().public_bytes_raw()),
    )
    try:
        for path, mode, kind, raw in halves:
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as file:
                made.append(path)
                file.write(f"{kind}{_VERSION} {base64.b64encode(raw).decode()}\n")
                file.flush()
                os.fsync(file.fileno())
    except OSError as error:
        for path in made:
            path.unlink()
        if isinstance(error, FileExistsError):
            raise SetupError(f"{error.filename} exists, and a key is never overwritten. Choose another name.") from None
        raise
    return key


def read_private(path: Path) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(_read(path, _PRIVATE))


def read_public(path: Path) -> Ed25519PublicKey:
    return Ed25519PublicKey.from_public_bytes(_read(path, _PUBLIC))


def _read(path: Path, kind: str) -> bytes:
    """No message quotes the file, which may be a secret given by mistake."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            label, *rest = file.read(_LONGEST_FILE).split() or [""]
    except OSError as error:
        raise SetupError(f"cannot read the key {path}: {error.strerror}. Check its path and rights.") from None
    if label.startswith(_PRIVATE) and kind == _PUBLIC:
        raise SetupError(f"{path} is a private key, which belongs only with the operator. Give the .pub file.")
    if label.startswith(_PUBLIC) and kind == _PRIVATE:
        raise SetupError(f"{path} is a public key, which cannot sign. Give the .key file.")
    if not label.startswith(kind):
        raise SetupError(f"{path} is not an inferd key in UTF-8. Give a file that `inferd fleet keygen` wrote.")
    if label != kind + _VERSION:
        raise SetupError(f"{path} is a key of a format that this inferd does not read. Upgrade inferd.")
    try:
        raw = base64.b64decode("".join(rest), validate=True)
    except ValueError:
        raw = b""
    if len(raw) != 32:
        raise SetupError(f"{path} is damaged, or holds more than one key. Copy it again, one key to a file.")
    return raw
