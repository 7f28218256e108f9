"""A rewrite, or the reason for none, as it is stored.

The file is a body, which workers map; a MessagePack `Verdict`; the verdict's length; and the SHA-256 of all that. The
body is the main model, or with `shares_weights` its weights alone.
"""

import hashlib

import msgspec
from msgspec import Struct

from inferd.core.model_info import Quantization

VERSION = 10  # of the format and of every pass: raise it whenever either would give other bytes
_LENGTH, _DIGEST = 4, 32
LEAST_FLOOR = 0.01  # under which a cell that stands for nothing might count

Size = tuple[int, int]  # a height and a width


class RewriteOptions(Struct, frozen=True):
    """What a rewrite is made for, besides its file."""

    shapes: tuple[tuple[int, ...], ...] = ()  # of the inputs
    span: tuple[float, float] = (0, 1)  # of a float picture's values
    letterboxed: bool = False  # a detector whose pictures keep their proportions
    prunes: bool = False  # a detector whose rows may be left out, where they score under the threshold
    openvino: bool = False  # whether to try that


class PostProcess(Struct, tag=True):
    """The main model gives box encodings and scores, then those outputs that are not the operator's."""

    quantization: Quantization | None  # of the scores
    background: int  # how many leading classes the operator ignores
    anchors: bytes
    anchors_dtype: str
    whole: bytes  # the operator as the model has it
    roomy: dict[int, bytes]  # the same with room for a crowd, by how many anchors it takes, fewest first
    order: list[int]  # the model's outputs, as places among the operator's and then the others


class MapForm(Struct):
    """A map as the whole model has it."""

    shape: tuple[int, ...]
    dtype: str
    lowest: float  # as stored: a logit whose score is nothing


class Level(Struct):
    """The maps of one stride. The main model gives the first, and then the others or what `branch` makes them of."""

    maps: list[MapForm]
    sources: int  # how many of the main model's outputs follow the first
    quantization: Quantization | None = None  # of the first, which has the scores
    fields: int = 0  # if it has whole rows instead, with an objectness for their fifth: how long those are
    branch: bytes | None = None
    reach: int = 0  # how many cells away a source's value still counts


class Anchors(Struct):
    """A constant with values for each cell. A place's value is at `bases + steps * cells[slots]`."""

    values: bytes
    dtype: str
    shape: tuple[int, ...]
    places: bytes  # int64 [3, n]: slots, bases and steps


class FewCells(Struct):
    """A tail for `slots` cells of each level, which takes the anchors after the maps."""

    slots: int
    model: bytes
    anchors: list[Anchors]


class Maps(Struct, tag=True):
    """A detector that is cut where its last convolutions end. After its levels, the main model gives its `planes`."""

    planar: bool
    size: Size  # of the whole input
    levels: list[Level]
    planes: list[MapForm]  # outputs that are maps themselves
    order: list[int]  # the model's outputs, as places among the tail's and then the planes
    every: bytes  # the tail, from the levels' maps
    few: list[FewCells] = []  # the fewest first


class MainModel(Struct):
    """The main model for an input of one size, as a stretch of the artifact's body and what lies round it."""

    size: Size
    before: bytes
    start: int
    stop: int
    after: bytes


CutHead = PostProcess | Maps


class Verdict(Struct, kw_only=True):
    version: int = VERSION
    declined: str | None = None  # why the original runs instead
    passes: list[str] = []
    speedup: float = 1.0
    runner: str = ""  # of the main model: a key of `runtimes.stages.RUNNERS`
    mains: list[MainModel] = []  # for the whole input, and then for each canvas
    shares_weights: bool = False
    head: CutHead | None = None


def pack(verdict: Verdict, main: bytes = b"") -> bytes:
    encoded = msgspec.msgpack.encode(verdict)
    body = b"".join([main, encoded, len(encoded).to_bytes(_LENGTH)])
    return body + hashlib.sha256(body).digest()


def unpack(artifact: bytes) -> Verdict | None:
    """None if it is damaged, or of another version."""
    body = memoryview(artifact)[:-_DIGEST]
    if hashlib.sha256(body).digest() != artifact[-_DIGEST:]:
        return None
    try:
        verdict = msgspec.msgpack.decode(body[-_LENGTH - int.from_bytes(body[-_LENGTH:]) : -_LENGTH], type=Verdict)
    except msgspec.DecodeError:
        return None
    return verdict if verdict.version == VERSION else None
