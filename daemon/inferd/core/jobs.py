"""The units of work. Whoever wants an inference makes a `Submission` and gets exactly one `Outcome`.

Each model of its chain runs as a `Job`, which is all that the scheduler knows.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from inferd.errors import Status
from inferd.util.buffers import Payload

Box = tuple[float, float, float, float]  # left, top, right, bottom as fractions of the upright picture
MOST_JOINED = 16  # jobs that a CPU worker has at once, and so may run as one batch
_from_json, _from_msgpack = msgspec.json.Decoder(dict[str, Any]).decode, msgspec.msgpack.Decoder(dict[str, Any]).decode


class Form(IntEnum):
    """How a job's payload is to be read."""

    FILE = 0  # a whole picture, WAV or .npy file, or bytes that are none of them
    JSON = 1  # a request object, or an array
    MSGPACK = 2  # the same in MessagePack; the result is MessagePack too
    RAW = 3  # the only input tensor's own bytes
    FRAME = 4  # a `Frame` in MessagePack. Only streams make these: no request can name a file
    WINDOW = 5  # a `Window` of sound or readings in MessagePack. Only streams make these
    HELD = 6  # no bytes, but the `Request` itself. Only `inferd.load` makes these
    WINDOWS = 7  # a list of what WINDOW has, each answered by itself. The result has `parts`, as for `crops`


class Urgency(IntEnum):
    LIVE = 0
    BACKLOG = 1  # it waited at the broker: it goes behind live jobs, and whoever submits it bounds its number
    SPARE = 2  # it runs only if a worker is idle just now, and only once


class Caller(IntEnum):
    CLIENT = 0  # over MQTT, HTTP or zmq
    STREAM = 1
    NODE = 2  # a check or a trial. No observer or sampler hears of it


class Frame(Struct, frozen=True, kw_only=True):
    """A decoded video frame in shared memory: Y, Cb and Cr planes at 4:2:0, packed one after another."""

    path: str
    offset: int
    width: int
    height: int
    full_range: bool = False
    bt709: bool = False


class Outline(Struct, frozen=True, array_like=True):
    """What a crop is straightened by, in fractions of the picture."""

    kind: Literal["corners", "points", "polygon"]  # corners go clockwise from the top left; points are keypoints
    points: tuple[tuple[float, float], ...]


class Options(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Overrides of a model's settings. None leaves a setting as the manifest has it."""

    threshold: float | None = None
    max_results: Annotated[int, Meta(ge=1)] | None = None
    classes: tuple[str | int, ...] | None = None
    iou: Annotated[float, Meta(ge=0, le=1)] | None = None
    sigma: Annotated[float, Meta(ge=0)] | None = None
    crop: Box | None = None  # look at this part of the picture alone
    regions: tuple[Box, ...] = ()  # a detector runs on each of these parts of `crop`, and gives one result
    crops: tuple[Box, ...] = ()  # any model runs on each of these, and gives `parts`: a `Summary` and a result for each
    outlines: tuple[Outline | None, ...] = ()  # one for each of `crops`, or one for `crop`

    @property
    def parts(self) -> tuple[Box, ...]:
        return self.regions or self.crops


class Summary(Struct, array_like=True, frozen=True, gc=False):
    """A result's best finding and its number of findings, made by the worker so that the daemon need not decode it."""

    label: str | None = None
    score: float | None = None
    count: int = 0
    value: float | None = None  # a regressor's only one
    hidden: tuple[str | None, float] | None = None  # the label and score of a better class, which `classes` left out


class Outcome(Struct, gc=False):
    status: str
    error: str | None = None
    body: Payload = b""  # the task's result as one encoded object, which the daemon passes on unread
    packed: bool = False  # `body` is MessagePack rather than JSON
    accelerator: str | None = None
    release: int = 0
    queue_ms: float = 0.0
    prepare_ms: float = 0.0
    infer_ms: float = 0.0
    cpu_ms: float = 0.0
    memory_mb: float = 0.0
    summary: Summary = Summary()
    model_sha: str | None = None  # the first 8 digits of the `sha256` of the model, if one ran
    batches: bool = False  # as in `RunReport`

    @property
    def ok(self) -> bool:
        return self.status == Status.OK

    def result(self) -> dict[str, Any]:
        if not self.body:
            return {}
        return _from_msgpack(self.body) if self.packed else _from_json(self.body)


Done = Callable[[Outcome], None]


@dataclass(slots=True, eq=False)
class Pin:
    """A private executor, which lives and dies with the worker that runs its first job."""

    number: int
    worker: int | None = None
    lost: bool = False


class Cascade(NamedTuple):
    """How a stream goes on from its first model's boxes."""

    models: Mapping[str, str]  # by the label that it reports, in place of the model's own `then`
    choose: Callable[[Outcome], Sequence[dict[str, Any]]]  # the detections that are to gain `then`


class Inference(Struct, gc=False):
    """What one model of a chain, with any head that it has, made of the input or of a crop of it."""

    model: str
    options: Options | None
    outcome: Outcome
    window: Payload | None = None  # its own, of a submission that has several


class Submission(Struct, eq=False):
    model: str
    form: Form
    payload: Payload
    done: Done
    options: Options | None = None
    deadline_ms: float | None = None  # the longest wait for a worker. Default: the model's
    pin: Pin | None = None
    at_least_once: bool = False
    urgency: Urgency = Urgency.LIVE
    caller: Caller = Caller.CLIENT
    flow: str = ""  # flows share the workers fairly. A stream's is `stream NAME`
    cascade: Cascade | None = None
    inferred: Callable[[Inference], None] | None = None  # hears of each, before `done`
    sender: str | None = None  # of a stream's frame


def spare(model: str, form: Form, payload: Payload, done: Done, options: Options | None = None) -> Submission:
    """One that ends at once as `overloaded` unless a worker is idle."""
    return Submission(model, form, payload, done, options, urgency=Urgency.SPARE, caller=Caller.NODE, flow="spare")


class Job(Struct, eq=False):
    model: str  # an id, not a name
    form: Form
    payload: Payload
    done: Done
    deadline: float  # on the monotonic clock: the latest start
    flow: str  # the unit of fairness; "" for the requests of clients
    priority: int = 0
    options: Options | None = None
    pin: Pin | None = None  # pinned jobs run in order and are never retried
    bytes_bound_only: bool = False  # QoS 1: `queue_length` does not apply
    timeout_s: float = 10.0  # on a worker, after which that has hung
    urgency: Urgency = Urgency.LIVE
    # The scheduler's own notes.
    number: int = 0  # of this attempt, which its answer repeats
    submitted: float = 0.0
    started: float = 0.0
    crashes: int = 0
    reprieves: int = 0  # deaths of workers that had not read it, which are not held against it
