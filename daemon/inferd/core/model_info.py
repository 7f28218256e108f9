"""What the rest of inferd knows of a model without opening it."""

from typing import Any

from msgspec import Struct

from inferd.core.signals import SignalInput


class Quantization(Struct, frozen=True):
    scale: float
    zero_point: int

    def real(self, stored: Any) -> Any:
        """The real values of a numpy array, as float32."""
        real = stored.astype("float32")
        real -= self.zero_point
        real *= self.scale
        return real


class TensorInfo(Struct, frozen=True):
    name: str
    dtype: str  # as numpy spells it, or "string"
    shape: tuple[int, ...]  # -1 marks a dynamic axis
    quantization: Quantization | None = None


class Signature(Struct, frozen=True):
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]


class ModelInfo(Struct, frozen=True, kw_only=True):
    """A model as its callers see it: public names, and the original file's types."""

    task: str
    inputs: tuple[TensorInfo, ...] = ()
    outputs: tuple[TensorInfo, ...] = ()
    signatures: dict[str, Signature] = {}
    sha256: str | None = None  # of `file`, else of the file it has; None for `nms`
    optimized: bool = False
    takes: str = "tensors"  # or "picture" or "audio"
    sample_rate_hz: int | None = None
    signal: SignalInput | None = None  # if it takes sound or readings in windows
    stateful: bool = False
    exclusive: bool = False  # as `Task` has it
    labels: tuple[str | None, ...] = ()  # by class
    threshold: float | None = None  # the one in force when a request gives none
    advice: dict[str, str] = {}  # keys that would improve the model's entry, known once it has loaded
    ultralytics: dict[str, Any] = {}  # what its export says of itself, less the names
    cache_token: int = 0  # models that share a non-zero one stay in a device's cache together
