"""One line of text, from a CTC reader or from one with a slot for each character."""

import math
import re
from collections.abc import Sequence

import numpy as np

from inferd.errors import excerpt, model_error
from inferd.formats import read_model
from inferd.formats.label_files import parse_labels
from inferd.inputs import Array
from inferd.inputs.pictures import Geometry
from inferd.inputs.tensors import dequantize
from inferd.protocol.requests import Request
from inferd.tasks.base import ModelContext, Result
from inferd.tasks.classify import softmax
from inferd.tasks.picture_task import PictureTask, core_shape, result
from inferd.tasks.readings_of_text import Alphabet, best_text
from inferd.tasks.recipes import UNKNOWN_RECIPE, PictureRecipe

PADDLE = PictureRecipe("corner", 128, 127.5, 127.5, bgr=True)
_BLANKS, _PADS = ("blank", "<blank>", "[blank]", "<blk>", "[ctcblank]"), ("_", "<pad>", "[pad]")
_MOST_SLOTS = 14  # a reader with more steps is taken for CTC
_WIDEST, _WIDTH_STEP = 3200, 80
_NARROW, _MOST_WIDENED = 4.0, 2.0  # a short text in a tall box has narrow letters, which read better once widened


class Text(PictureTask):
    def __init__(self, model: ModelContext) -> None:
        spec, is_paddles = model.bundle.spec, model.file.is_paddles or bool(model.file.characters)
        super().__init__(model, PADDLE if is_paddles else UNKNOWN_RECIPE)
        self.threshold: float = spec.threshold or 0.0
        self.sizes_itself = model.file.has_open_width and not (spec.size or spec.resize)
        self._pattern = re.compile(spec.pattern) if spec.pattern else None
        self._characters = _characters(model)
        self._classes, self._is_turned, steps = _shape(model, len(self._characters))
        self._alphabet = _alphabet(model, self._characters, self._classes, steps, is_paddles)
        self._may_end_in_blank = self._classes == len(self._characters) + 1 and self._alphabet.merges and not is_paddles

    def verify(self, outputs: Sequence[Array]) -> None:
        """Keras has its blank last, and PyTorch first. On a blank picture that is what a reader mostly gives."""
        chances = self._steps(outputs).sum(axis=0)
        if self._may_end_in_blank and chances[-1] > chances[0]:
            self._alphabet = Alphabet([*self._characters, ""], merges=True)

    def finish(self, request: Request, outputs: Sequence[Array], context: Geometry | None) -> Result:
        text, score = best_text(self._steps(outputs), self._alphabet, self._pattern)
        threshold = self.threshold if request.options.threshold is None else request.options.threshold
        return result(context, "text", text if score >= threshold else None) | {"score": round(score, 4)}

    def _size_for(self, width: float, height: float) -> tuple[tuple[int, int], int]:
        assert self._canvas is not None
        aspect = width / height
        aspect = max(aspect, min(aspect * _MOST_WIDENED, _NARROW))
        across = min(math.ceil(self._canvas.height * aspect), _WIDEST)
        return (across, self._canvas.height), max(self._canvas.width, math.ceil(across / _WIDTH_STEP) * _WIDTH_STEP)

    def _steps(self, outputs: Sequence[Array]) -> Array:
        pairs = zip(outputs, self.model.outputs, strict=True)
        values = np.concatenate(
            [dequantize(each, tensor.quantization).ravel() for each, tensor in pairs], dtype=np.float32
        )
        steps = values.reshape(self._classes, -1).T if self._is_turned else values.reshape(-1, self._classes)
        if not np.isfinite(steps.max()):
            raise model_error("the model's scores are NaN, so this runtime cannot compute it; export it again")
        are_shares = steps.min() >= 0 and steps.max() <= 1.01 and np.allclose(steps.sum(axis=1), 1, atol=0.25)
        return steps if are_shares else softmax(steps)


def _characters(model: ModelContext) -> list[str]:
    """One a line, or all in one line. Any of them may be a digit, a mark or a space."""
    listed, file = model.bundle.spec.labels, model.bundle.files.get("labels")
    if isinstance(listed, tuple):
        lines = [*listed]
    elif file is not None:
        text = (data := read_model(file.path)).decode("utf-8-sig", "replace")
        lines = [line.strip() or " " for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n") if line]
        if "\ufffd" in text or "\0" in text:
            raise model_error(f"{file.name} is not UTF-8 text; save it as UTF-8")
        if len(lines) > 1 and all(len(line) > 2 for line in lines[1:-1]):
            lines = [*parse_labels(data, file.name)[0].names.values()]
    elif not (lines := [line for line in model.file.characters.split("\n") if line]):
        raise model_error(
            "`task: text` needs the reader's characters; add `labels`, with one a line in the model's order"
        )
    return [*lines[0]] if len(lines) == 1 else lines


def _shape(model: ModelContext, count: int) -> tuple[int, bool, int]:
    """The number of classes, whether they come before the steps, and the number of steps."""
    shapes = {core_shape(tensor) for tensor in model.outputs}
    shape = shapes.pop() if len(shapes) == 1 else ()
    for classes in (count, count + 1, count + 2):
        if len(shape) == 2 and len(model.outputs) == 1 and classes in shape:
            return classes, shape[1] != classes, math.prod(shape) // classes
    if len(shape) == 1 and shape[0] % count == 0 and (len(model.outputs) == 1 or shape[0] == count):
        return count, False, 0
    has = ", ".join(map(str, model.outputs[:8]))
    raise model_error(
        f"`task: text` needs a score for each of {count} characters at each step, but this model's outputs are {has}; "
        "set `labels` to the characters that it was trained with, or use `task: tensors`"
    )


def _alphabet(model: ModelContext, characters: list[str], classes: int, steps: int, is_paddles: bool) -> Alphabet:
    decoder, spare = model.bundle.spec.decoder, classes - len(characters)
    if decoder not in (None, "ctc", "slots"):
        raise model_error(f"a reader's `decoder` is `ctc` or `slots`, not {excerpt(decoder)}; correct it, or remove it")
    ends = {0: characters[0].casefold(), -1: characters[-1].casefold()}
    blank = next((end for end, name in ends.items() if name in _BLANKS), None)
    pad = next((end for end, name in ends.items() if name in _PADS), None)
    if decoder is None:
        has_slots = not spare and blank is None and steps <= _MOST_SLOTS
        is_ctc = blank is not None or is_paddles or steps > _MOST_SLOTS or spare == 2
        if not (has_slots or is_ctc):
            raise model_error("the model's file does not say how its text is read; set `decoder` to `ctc` or `slots`")
        decoder = "ctc" if is_ctc and steps else "slots"
    if spare:
        return Alphabet(
            ["", *characters, " "][:classes] if decoder == "ctc" else [*characters, *[""] * spare], decoder == "ctc"
        )
    empty = next((end for end in (blank, pad) if end is not None), None)
    if empty is None and decoder == "ctc":
        marks = [end for end, name in ends.items() if not name.isalnum()]
        if len(marks) != 1:
            raise model_error("`labels` does not show which class is CTC's blank; write `<blank>` in its place")
        empty = marks[0]
    return Alphabet(
        ["" if empty is not None and at == empty % classes else one for at, one in enumerate(characters)],
        decoder == "ctc",
    )
