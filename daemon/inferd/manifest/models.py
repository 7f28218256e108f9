"""An entry of `models`. None means that the model's file, or its task, decides."""

from typing import Literal

from inferd.manifest.local import Section

TaskName = Literal["classify", "detect", "segment", "pose", "embed", "anomaly", "tensors", "embedding_table", "nms"]
FILE_KEYS = ("file", "edgetpu_file", "kneron_file", "labels")


class Normalize(Section, frozen=True, kw_only=True):
    mean: float | tuple[float, ...] = 0.0
    std: float | tuple[float, ...] = 1.0


class InputSpec(Section, frozen=True, kw_only=True):
    tensor: int | str


class OutputSpec(Section, frozen=True, kw_only=True):
    tensor: int | str
    dtype: Literal["uint8"] | None = None
    scale: float | None = None
    zero_point: int = 0


class Check(Section, frozen=True, kw_only=True):
    input: str
    expect: str | None = None  # a label, or a class number
    min_score: float | None = None
    max_latency_ms: float | None = None


class ModelSpec(Section, frozen=True, kw_only=True):
    file: str | None = None
    edgetpu_file: str | None = None
    kneron_file: str | None = None
    kneron_model_id: int | None = None
    run_on: tuple[str, ...] | None = None
    task: TaskName | None = None
    labels: str | tuple[str, ...] | None = None
    threshold: float | None = None
    max_results: int | None = None
    classes: tuple[str, ...] | None = None  # labels, or class numbers as typed
    iou: float = 0.5
    sigma: float = 0.0
    resize: Literal["stretch", "letterbox", "crop"] | None = None
    normalize: Normalize | None = None
    payload: Literal["auto", "raw"] = "auto"
    optimize: bool = True
    priority: int = 0
    deadline_ms: float = 15000
    timeout_ms: float = 10000
    checks: tuple[Check, ...] = ()
    inputs: dict[str, InputSpec] | None = None
    outputs: dict[str, OutputSpec] | None = None
    state: dict[str, str] | None = None
    head: str | None = None

    def preference(self) -> tuple[str, ...]:
        """`run_on`, or by default each accelerator that has a file, with the CPU last."""
        if self.run_on is not None:
            return self.run_on
        files = {"edgetpu": self.edgetpu_file, "kneron": self.kneron_file, "cpu": self.file}
        return tuple(kind for kind, file in files.items() if file) or ("cpu",)
