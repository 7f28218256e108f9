"""An entry of `models`. None means that the model's file, or its task, decides."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, defstruct

from inferd.manifest.device_kinds import DEVICE_KINDS, file_key
from inferd.manifest.features import Features, PresetName
from inferd.manifest.values import (
    Count,
    File,
    Folder,
    Fraction,
    Index,
    Name,
    NotNegative,
    Positive,
    Section,
    Text,
    about,
)

TaskName = Literal[
    "classify", "detect", "segment", "pose", "embed", "anomaly", "regress", "text", "tensors", "embedding_table", "nms"
]
Side = Annotated[int, Meta(ge=1, le=16384)]
DEVICE_FILES = {file_key(name): kind.own_file for name, kind in DEVICE_KINDS.items() if kind.own_file}
MODEL_KEYS = ("file", *DEVICE_FILES)
FILE_KEYS = (*MODEL_KEYS, "labels", "code")
EVERY_BOX = "*"  # as a label in `then`
DEEPEST_CHAIN = 4  # models that may follow the first, each in a crop of the one before
Then = Name | dict[str, Name]


class Normalize(Section, frozen=True, kw_only=True):
    mean: Annotated[float | tuple[float, ...], about("Subtracted from each pixel: one number, or one a channel")] = 0.0
    std: Annotated[float | tuple[float, ...], about("What the difference is divided by")] = 1.0


class InputSpec(Section, frozen=True, kw_only=True):
    tensor: Annotated[Index | str, about("The tensor's position or name in the model")]


class OutputSpec(Section, frozen=True, kw_only=True):
    tensor: Annotated[Index | str, about("The tensor's position or name in the model")]
    dtype: Annotated[Literal["uint8"] | None, about("Requantise the output to this type")] = None
    scale: Annotated[Positive | None, about("The scale of the requantised output")] = None
    zero_point: Annotated[int, Meta(ge=0, le=255), about("The zero point of the requantised output")] = 0


class Check(Section, frozen=True, kw_only=True):
    input: Annotated[File, about("A file to send as the request")]
    expect: Annotated[Text | None, about("The label or class number to find")] = None
    min_score: Annotated[float | None, about("The least score that passes")] = None
    max_latency_ms: Annotated[Positive | None, about("The longest run that passes")] = None


class EvaluationSpec(Section, frozen=True, kw_only=True):
    """Run by `inferd check` and `inferd fleet deploy`, never on a node."""

    dataset: Annotated[Folder, about("A labelled data set, as `inferd eval` takes")]
    min_accuracy: Annotated[Fraction, about("The least top-1, mAP50 or AUC that passes")] = 0.0
    max_error: Annotated[NotNegative | None, about("A regressor's largest mean absolute error that passes")] = None
    max_drop: Annotated[
        Fraction, about("How far it may fall below the running release's, or by what share an error may rise")
    ] = 0.02


class ShadowSpec(Section, frozen=True, kw_only=True):
    """A trial of a release's model beside the one that it replaces, on a node's live traffic."""

    samples: Annotated[Count, about("How many requests or frames to compare")] = 200
    min_agreement: Annotated[Fraction, about("The least share of them on which the two must agree")] = 0.9
    max_slowdown: Annotated[Positive, about("How many times slower the new model may be")] = 2
    wait_s: Annotated[Positive, about("How long to wait for the samples")] = 600


class CollectSpec(Section, frozen=True, kw_only=True):
    """Which inputs a node keeps for training."""

    scores: Annotated[tuple[float, float], about("The band in which an input's best score must lie")] = (0.3, 0.6)
    per_hour: Annotated[Count, about("The most inputs kept in an hour")] = 20


class _ModelFile(Section, frozen=True, kw_only=True):
    file: Annotated[File | None, about("A .tflite or .onnx, for the CPU, a delegate or a provider")] = None


if TYPE_CHECKING:
    _ModelFiles = _ModelFile
else:
    _keys = [(key, Annotated[File | None, about(what)], None) for key, what in DEVICE_FILES.items()]
    _ModelFiles = defstruct("_ModelFiles", _keys, bases=(_ModelFile,), frozen=True, kw_only=True)


class ModelSpec(_ModelFiles, frozen=True, kw_only=True):
    """One model. Any one of its files is enough."""

    kneron_model_id: Annotated[Index | None, about("Which model, if the .nef holds several")] = None
    run_on: Annotated[tuple[str, ...] | None, about("Accelerators in order of preference")] = None
    task: Annotated[TaskName | None, about("Default: from the model's metadata and tensors")] = None
    decoder: Annotated[Text | None, about("How outputs become boxes, or text. Default: from the file")] = None
    code: Annotated[File | None, about("A Python file whose `decode(outputs)` gives the task's result")] = None
    pattern: Annotated[Text | None, about("A regular expression that a reader's whole text must fit")] = None
    activation: Annotated[Literal["none", "softmax", "sigmoid"], about("Applied to a classifier's scores")] = "none"
    labels: Annotated[File | tuple[str, ...] | None, about("A file or a list. Default: packed in the model")] = None
    threshold: Annotated[float | None, about("The least score reported; for anomaly, the least anomalous")] = None
    max_results: Annotated[Count | None, about("The most results reported")] = None
    classes: Annotated[tuple[str, ...] | None, about("Report only these labels or class numbers")] = None
    iou: Annotated[Fraction, about("The overlap above which the weaker of two boxes goes")] = 0.5
    sigma: Annotated[NotNegative, about("Above 0: soft-NMS, which lowers a score instead")] = 0.0
    resize: Annotated[Literal["stretch", "letterbox", "crop"] | None, about("How a picture is fitted")] = None
    normalize: Annotated[Normalize | None, about("How pixels become input values")] = None
    channels: Annotated[Literal["rgb", "bgr"] | None, about("Their order. Default: the family's, else rgb")] = None
    size: Annotated[tuple[Side, Side] | None, about("Width and height, for a model that leaves them open")] = None
    features: Annotated[PresetName | Features | None, about("How sound or readings become the input")] = None
    sample_rate_hz: Annotated[Count | None, about("For a model that takes a waveform, and has no metadata")] = None
    payload: Annotated[Literal["auto", "raw"], about("raw: a bare payload is the input tensor's bytes")] = "auto"
    optimize: Annotated[bool, about("false: run the file exactly as it is")] = True
    priority: Annotated[int, Meta(ge=-(10**9), le=10**9), about("Higher goes first")] = 0
    deadline_ms: Annotated[Positive | None, about("The longest wait for a worker. Default: 15000, if live")] = None
    timeout_ms: Annotated[Positive, about("The longest run before the worker is killed")] = 10000
    checks: Annotated[tuple[Check, ...], about("Known answers that must pass before the model serves")] = ()
    inputs: Annotated[dict[str, InputSpec] | None, about("Public names for the inputs")] = None
    outputs: Annotated[dict[str, OutputSpec] | None, about("Public names for outputs; the rest are hidden")] = None
    state: Annotated[dict[str, str] | None, about("Each output, and the input that it feeds next time")] = None
    head: Annotated[Text | None, about("The model that takes this one's embedding, and answers for it")] = None
    then: Annotated[Then, about("The model that each box goes on to, or one for each label")] = {}
    align: Annotated[bool, about("false: as a `then` model, take a box as it is, not straightened")] = True
    evaluation: Annotated[EvaluationSpec | None, about("The accuracy that a release must have")] = None
    shadow: Annotated[ShadowSpec | bool | None, about("A stricter trial than the default one, or false for none")] = (
        None
    )
    collect: Annotated[CollectSpec | None, about("Keep the inputs that the model is unsure of")] = None

    def live_deadline_ms(self) -> float:
        """The default spares requests that waited at the broker, so it is kept apart from a stated value."""
        return self.deadline_ms or 15000

    def preference(self) -> tuple[str, ...]:
        """`run_on`, or by default each accelerator that has a file, with the CPU last."""
        if self.run_on is not None:
            return self.run_on
        own = [name for name, kind in DEVICE_KINDS.items() if kind.own_file and self.file_for(name)]
        return (*own, "cpu") if self.file or not own else tuple(own)

    def file_for(self, kind: str) -> str | None:
        path: str | None = getattr(self, file_key(kind))
        return path


def by_label(then: str | Mapping[str, str]) -> Mapping[str, str]:
    return {EVERY_BOX: then} if isinstance(then, str) else then
