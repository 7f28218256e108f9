"""Which classes a task reports, under what names, and how many."""

import functools
from collections.abc import Sequence

from inferd.core.jobs import Options
from inferd.errors import InferenceError, Status, excerpt, model_error
from inferd.formats.label_files import Reading, listed_labels, parse_labels
from inferd.formats.labels import MAX_CLASSES, Labels, fit_labels, packed_labels
from inferd.formats.tflite import read_model
from inferd.tasks.base import ModelContext
from inferd.util.spelling import nearest

# Threshold, IoU, sigma, most results (0 for all), and a byte a class that is zero to leave it out: as `_native` takes.
Selection = tuple[float, float, float, int, bytes | None]


def label_count(model: ModelContext) -> int | None:
    """How many classes the labels name, on their likeliest reading."""
    try:
        found = find_labels(model)
    except InferenceError:
        return None  # a task that needs them says what is wrong
    return (len(found[0][0].names) or None) if found else None


def find_labels(model: ModelContext) -> tuple[list[Reading], str] | None:
    """The manifest's labels, or else those packed in the model, and what to call them in a message."""
    bundle = model.bundle
    if isinstance(bundle.spec.labels, tuple):
        return listed_labels(bundle.spec.labels), "`labels`"
    if file := bundle.files.get("labels"):
        return parse_labels(read_model(file.path), file.name), file.name
    if name := packed_labels(model.file):
        source = f"the model's packed {name}"
        return parse_labels(model.file.packed[name], source), source
    return None


class Selector:
    """Joins a task's defaults, the manifest and a request's overrides."""

    def __init__(
        self,
        model: ModelContext,
        classes: int | None,
        *,
        threshold: float,
        max_results: int,
        background: bool | None = None,
    ) -> None:
        """`classes` and `background` are as `fit_labels` takes them."""
        spec = model.bundle.spec
        if classes is not None and not 0 < classes <= MAX_CLASSES:
            raise model_error(f"a model of {classes} classes cannot be served; use `task: tensors`")
        found = find_labels(model)
        self.labels: Labels = fit_labels(*found, classes, background) if found else ()
        self.threshold = threshold if spec.threshold is None else spec.threshold
        self._classes = classes or MAX_CLASSES
        self._allowed = functools.lru_cache(maxsize=16)(self._mask)
        allowed = self._mask(spec.classes or (), Status.MODEL_ERROR)
        self._usual: Selection = (self.threshold, spec.iou, spec.sigma, spec.max_results or max_results, allowed)

    def label(self, number: int) -> str | None:
        return self.labels[number] if 0 <= number < len(self.labels) else None

    def selection(self, options: Options) -> Selection:
        threshold, iou, sigma, most, allowed = self._usual
        return (
            threshold if options.threshold is None else options.threshold,
            iou if options.iou is None else options.iou,
            sigma if options.sigma is None else options.sigma,
            min(options.max_results or most, MAX_CLASSES),
            allowed if options.classes is None else self._allowed(options.classes, Status.BAD_REQUEST),
        )

    @functools.cached_property
    def _numbers(self) -> dict[str, list[int]]:
        numbers: dict[str, list[int]] = {}
        for number, label in enumerate(self.labels):
            if label is not None:
                numbers.setdefault(label.casefold(), []).append(number)
        return numbers

    def _mask(self, wanted: Sequence[str | int], status: Status) -> bytes | None:
        if not wanted:
            return None
        numbers = {number for name in set(wanted) for number in self._resolve(name, status)}
        mask = bytearray(max(numbers) + 1)
        for number in numbers:
            mask[number] = 1
        return bytes(mask)

    def _resolve(self, name: str | int, status: Status) -> list[int]:
        if isinstance(name, str):
            if numbers := self._numbers.get(name.casefold()):
                return numbers
            if not (name.isascii() and name.isdigit() and len(name) < 10):
                raise InferenceError(status, f"`classes` has {excerpt(name)}, {self._nearest(name)}")
        if not 0 <= int(name) < self._classes:
            last = self._classes - 1
            raise InferenceError(status, f"`classes` has {excerpt(name)}, but class numbers run from 0 to {last}")
        return [int(name)]

    def _nearest(self, name: str) -> str:
        if not self._numbers:
            return "but the model has no labels; add `labels` to its entry, or give class numbers"
        close = nearest(name, filter(None, self.labels), 0)
        return f"which is not one of the model's labels; the nearest is {close!r}"


def is_allowed(number: int, allowed: bytes | None) -> bool:
    return allowed is None or (0 <= number < len(allowed) and allowed[number] != 0)
