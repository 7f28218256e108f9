"""A model's settings and files, frozen under one id. `files/bundles.py` makes them."""

from msgspec import Struct

from inferd.manifest.models import ModelSpec


class BundledFile(Struct, frozen=True):
    name: str  # for messages
    path: str  # where to read it
    sha256: str


class Bundle(Struct, frozen=True):
    id: str
    name: str
    spec: ModelSpec
    files: dict[str, BundledFile]  # by manifest key; `labels` only when it names a file
    check_inputs: tuple[BundledFile, ...] = ()  # one for each of `spec.checks`
    derived: str = ""  # an empty file, where workers share what they derive from `file`
