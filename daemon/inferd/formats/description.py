"""A model's description: read from its file, or made from the bare tensor lists that a device reports."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field

from inferd.core.model_info import Quantization, TensorInfo

EDGETPU_OPERATOR = "edgetpu-custom-op"
POST_PROCESS_OPERATOR = "TFLite_Detection_PostProcess"
NMS_BY_CLASS = "nms_by_class"  # the role of HailoRT's list of boxes
LEAST_PATCH = 14  # pixels a side. No convolutional network strides so far
SCORE_PER_LOGIT = 1 / 8  # a sigmoid's mean slope from -4 to 4
POST_PROCESS_ROLES = ("boxes", "classes", "scores", "count")


class TensorMetadata(Struct, frozen=True, kw_only=True):
    """What the model's makers wrote about one input or output."""

    name: str = ""
    content: str | None = None  # "feature", "image", "boxes" or "audio"
    mean: tuple[float, ...] = ()  # real = (pixel - mean) / std; both empty when the file is silent
    std: tuple[float, ...] = ()
    sample_rate_hz: int | None = None
    channels: int | None = None
    label_file: str | None = None  # a key of `Description.packed`


class Tensor(Struct, frozen=True, kw_only=True):
    name: str
    dtype: str  # as numpy spells it, or "string"
    shape: tuple[int, ...]  # as allocated at load. Some outputs have () until their first run
    quantization: Quantization | None = None
    index: int = 0  # within its subgraph, as the interpreter counts
    dynamic: tuple[int, ...] = ()  # the axes that may be resized
    metadata: TensorMetadata = field(default_factory=TensorMetadata)
    # Of an output: "probabilities", "pooled" or one of POST_PROCESS_ROLES, where the operator behind it tells.
    role: str | None = None
    classes: int | None = None  # of an output that holds class numbers: how many there are, where the operator tells
    span: tuple[float, float] | None = None  # of a float tensor that passes through 8 bits: its least and its most
    step: float = 0.0  # of an output: the coarsest in which any part of it comes, by all that it has passed through
    sized: bool = False  # of an output: its open axes have the lengths that a run gave, which its input fixes
    rescaled: bool = False  # of a float input: the graph begins by doing sums on it, so it may take any range
    keys: tuple[int | str, ...] = ()  # of an output that the file gives as maps: the key of each column
    names: tuple[int | str, ...] = ()  # of a fitted classifier's scores, as maps or not: the class of each column

    def info(self, name: str | None = None) -> TensorInfo:
        """The tensor as callers see it, perhaps under a public name."""
        shape = tuple(-1 if axis in self.dynamic else size for axis, size in enumerate(self.shape))
        return TensorInfo(name or self.name, self.dtype, shape, self.quantization)

    @property
    def open(self) -> bool:
        """Whether an axis besides the batch has no known length."""
        return any(self.dynamic) and not self.sized

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.info().shape if self.open else self.shape)}"


class SignatureDef(Struct, frozen=True, kw_only=True):
    subgraph: int
    inputs: dict[str, Tensor]  # by the signature's names, in the file's order
    outputs: dict[str, Tensor]


class Constant(Struct, frozen=True):
    tensor: Tensor
    data: memoryview


class RfDetrNotes(Struct, frozen=True):
    """What an RF-DETR export says of itself. `means` and `stds` are for pictures from 0 to 1."""

    class_id_to_name: dict[int, str] = {}
    means: tuple[float, ...] = ()
    stds: tuple[float, ...] = ()


class Description(Struct, frozen=True, kw_only=True):
    """`inputs` and `outputs` are the first subgraph's, in the interpreter's order."""

    format: str = ""  # a key of `FORMATS`
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    signatures: dict[str, SignatureDef] = {}
    operators: frozenset[int] = frozenset()  # TFLite's builtin codes
    operator_names: frozenset[str] = frozenset()  # as ONNX spells them; of a TFLite file, only those that tell a family
    grows: bool = False  # of a TFLite file: the size of some tensor can follow from the inputs' values
    producer: str = ""
    quantized: bool = False  # some of its arithmetic is in whole numbers
    patches: bool = False  # it cuts its picture into patches, as a vision transformer does
    resized: bool = False  # the first input's shape is not the file's: its open sides have been given a size
    fitted: bool = False  # by scikit-learn or its like: each row of a batch is a sample by itself
    has_open_width: bool = False  # of its picture, in the file. Its height may be open too
    custom_operators: tuple[str, ...] = ()
    chip: str = ""  # that a HEF was compiled for
    cache_token: int = 0  # compiled models that share a non-zero one stay on an Edge TPU together
    variables: int = 0  # tensors of state that `reset_all_variables` clears
    resources: int = 0  # tensors of state that only a new interpreter clears
    tensor_count: int = 0  # in the first subgraph
    constants: tuple[Constant, ...] = ()  # only of a model with no operators, which is a table
    packed: dict[str, bytes] = {}  # files zipped onto the model's end
    ultralytics: dict[str, Any] = {}  # what an Ultralytics export says of itself: task, names, imgsz, end2end and so on
    characters: str = ""  # of a reader of text, one a line
    rf_detr: RfDetrNotes | None = None
    custom_metadata: dict[str, bytes] = {}  # TFLite's, by name

    @property
    def edgetpu(self) -> bool:
        """Whether it was compiled for the Edge TPU, and so runs nowhere else."""
        return self.format == "edgetpu"

    @property
    def is_paddles(self) -> bool:
        """Whether PaddlePaddle wrote it, whose names outlast most conversions."""
        return "paddle" in self.producer.lower() or any(".tmp_" in tensor.name for tensor in self.outputs)

    @property
    def quantizable(self) -> bool:
        """Whether it is a float model that `inferd quantize` may speed up."""
        return bool(self.operator_names & {"Conv", "Gemm", "MatMul"}) and not (self.quantized or self.stateful)

    @property
    def stateful(self) -> bool:
        return bool(self.variables or self.resources)


def real_span(quantization: Quantization, dtype: str) -> tuple[float, float] | None:
    """The least and the most that an 8-bit tensor stands for."""
    if dtype not in ("uint8", "int8"):
        return None
    least = (-128 if dtype == "int8" else 0) - quantization.zero_point
    return least * quantization.scale, (least + 255) * quantization.scale


def from_tensors(inputs: Iterable[TensorInfo], outputs: Iterable[TensorInfo]) -> Description:
    """Describe a model that is no flatbuffer. A picture input is [1, height, width, channels], RGBA included."""
    sides = [tuple(_from_info(info, index) for index, info in enumerate(side)) for side in (inputs, outputs)]
    return Description(inputs=sides[0], outputs=sides[1], tensor_count=sum(map(len, sides)))


def _from_info(info: TensorInfo, index: int) -> Tensor:
    return Tensor(name=info.name, dtype=info.dtype, shape=info.shape, quantization=info.quantization, index=index)
