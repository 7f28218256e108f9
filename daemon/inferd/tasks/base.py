"""The seam between the engine and a task. A task never sees an interpreter.

A task is made once for each loaded model, and is then called for every request:

- A picture goes to `prepare`, which fills the model's first input and gives back whatever `finish` must know.
- Tensors are checked and quantised by the engine. Audio goes to `feed`, which makes tensors of it.
- `finish` turns the outputs into the reply's result.

`prepare` may run on several threads at once, so a task keeps nothing about a request on itself. The arrays given to
`prepare` and `finish` can be the runtime's own memory, which refuses to run again while a view of it lives: keep none,
and put none in the result.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from inferd.core.bundles import Bundle
from inferd.core.model_info import TensorInfo
from inferd.errors import bad_request
from inferd.formats.description import Description, Tensor
from inferd.inputs import Array, Buffer
from inferd.manifest.local import Limits
from inferd.protocol.requests import Request

Result = dict[str, Any]  # plain values, `bytes` (base64 in JSON) and numpy arrays (flat lists in a reply)
MAX_RUNS = 4096  # for one request


@dataclass(frozen=True, slots=True)
class ModelContext:
    """The model that a task is made for.

    The tensors are the file's, in its order, without those that carry state. An output's shape may be empty.
    """

    bundle: Bundle
    file: Description  # made from the device's tensors for a Kneron file, and empty for `nms`
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    limits: Limits


@dataclass(frozen=True, slots=True)
class Runs:
    """The runs that one request needs. Their outputs reach `finish` joined along the first axis."""

    runs: Iterable[Sequence[Array]]  # each run's inputs, in the tensors' own types and shapes
    context: Any = None


class Task(ABC):
    """Raise `model_error` from the constructor, naming the key to add, when the model does not fit."""

    # What `ModelInfo` reports.
    takes = "tensors"  # or "picture" or "audio"
    sample_rate_hz: int | None = None
    labels: tuple[str | None, ...] = ()
    threshold: float | None = None

    batches = False  # whether `finish` can take outputs of several rows; if not, the engine refuses a batch
    sees_input = False  # the context of a request that brought tensors is its first input, in real values
    own_inputs: tuple[TensorInfo, ...] = ()  # what callers send, when that is not the model's inputs
    runs_model = True  # if not, nothing is loaded on the accelerator and `finish` gets no outputs
    fixed_inputs: tuple[Array, ...] = ()  # what the inputs after the first get, when a request brings a picture
    prunes = False  # whether the runtime may skip the boxes whose scores are under the threshold
    letterboxed = False  # a convolutional detector that pads its pictures, so that the runtime may skip the padding
    sizes_itself = False  # a picture goes to `sized` in place of `prepare`
    rewritable = True  # whether the runtime may rewrite the model
    exclusive = False  # only one of a classifier's classes can hold at a time
    span = (0.0, 1.0)  # of a picture's values in the input

    def __init__(self, model: ModelContext) -> None:
        self.model = model
        self.advice: dict[str, Any] = {}  # keys that would improve the entry, for `inspect`. Complete after `verify`

    def verify(self, outputs: Sequence[Array]) -> None:  # noqa: B027
        """Look at the outputs for a blank input, once, before any request. Raises `model_error` if they do not fit."""

    def prepare(self, request: Request, buffer: Buffer) -> Any:
        """Write `request.picture` into `buffer`, which has the first input's type and shape. Gives the context."""
        raise bad_request(
            "this model takes tensors and no pictures, and the payload is no JSON, MessagePack or .npy file. "
            "Send one of those, or set `payload: raw` for the input's bare bytes."
        )

    def sized(self, request: Request) -> tuple[Array, Any]:
        """A first input of the size that suits `request.picture`, and the context."""
        raise NotImplementedError

    def feed(self, request: Request) -> Runs:
        """The runs for `request.audio`."""
        raise bad_request(
            "this model takes no WAV files, which need `features` or `sample_rate_hz` in its entry. "
            "Add one, or send its input as a JSON array, a .npy file or `inputs`."
        )

    @abstractmethod
    def finish(self, request: Request, outputs: Sequence[Array], context: Any) -> Result:
        """`outputs` match `model.outputs`, still quantised, in the shapes that the run gave them."""
