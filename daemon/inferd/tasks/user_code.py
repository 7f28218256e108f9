"""Runs an entry's `code`, and checks the parts of what it returns."""

import operator
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from inferd.errors import excerpt, model_error
from inferd.formats.labels import MAX_CLASSES
from inferd.inputs import Array
from inferd.inputs.tensors import dequantize
from inferd.tasks.base import ModelContext

_SHARE_OF_TIMEOUT = 0.8  # after which it is interrupted, so that its worker need not be killed
_MOST_ITEMS, _MOST_POINTS = 100_000, 4096


class _Overdue(BaseException):
    def __str__(self) -> str:
        return "it has used up `timeout_ms`"


class UserCode:
    """Nothing of it runs before `load`."""

    def __init__(self, model: ModelContext) -> None:
        file = model.bundle.files["code"]
        self._model, self._name = model, Path(file.name).name
        self._decode: Callable[..., Any] | None = None
        try:
            self._compiled = compile(Path(file.path).read_bytes(), self._name, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            where = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
            raise model_error(f"{self._name}{where}: {getattr(error, 'msg', error)}. Correct the code.") from None

    def load(self) -> Callable[..., Any]:
        if self._decode is None:
            name = f"inferd_code_{self._model.bundle.id}"
            module = sys.modules[name] = ModuleType(name)
            vars(module)["print"] = partial(print, file=sys.stderr)  # results may be going to stdout
            try:
                self._run(exec, self._compiled, vars(module))
            finally:
                del sys.modules[name]
            if not callable(decode := getattr(module, "decode", None)):
                raise model_error(f"{self._name} has no function `decode(outputs)`. Add it.")
            self._decode = decode
        return self._decode

    @contextmanager
    def returned(self, outputs: Sequence[Array], key: str) -> Iterator[Any]:
        """What `decode` gives, or has under `key`. A fault that the block finds in that becomes the code's own."""
        pairs = zip(outputs, self._model.outputs, strict=True)
        given = self._run(
            decode := self.load(), [dequantize(each, tensor.quantization).copy() for each, tensor in pairs]
        )
        try:
            yield given[key] if isinstance(given, dict) and key in given else given
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            line = getattr(getattr(decode, "__code__", None), "co_firstlineno", 1)
            cause = f"it lacks {error}" if isinstance(error, KeyError) else f"{error!s:.200}"
            raise model_error(
                f"{self._name}, line {line}: `decode` returned {excerpt(given, 60)}, and {cause}."
            ) from None

    def as_class(self, item: Mapping[str, Any], count: int | None) -> int:
        number = float(item["class"])
        if not (number.is_integer() and 0 <= number < (count or MAX_CLASSES)):
            raise ValueError(f"`class` must be a whole number from 0 to {(count or MAX_CLASSES) - 1}, not {number:g}")
        return int(number)

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            with _time_limit(self._model.bundle.spec.timeout_ms / 1000 * _SHARE_OF_TIMEOUT):
                return function(*arguments)
        except (Exception, SystemExit, _Overdue) as error:  # noqa: BLE001
            lines = [
                line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == self._name
            ]
            where = f"{self._name}, line {lines[-1]}" if lines else self._name
            kind = "" if isinstance(error, _Overdue) else f"{type(error).__name__}: "
            raise model_error(f"{where}: {kind}{error!s:.300}. Correct the code.") from None


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Only where the alarm is nobody else's, as in a worker."""

    def interrupt(*_: object) -> NoReturn:
        raise _Overdue

    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGALRM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)


def listed(items: Any) -> Sequence[Mapping[str, Any]]:
    if (
        not isinstance(items, list | tuple)
        or len(items) > _MOST_ITEMS
        or not all(isinstance(one, dict) for one in items)
    ):
        raise TypeError(f"it must be a list of at most {_MOST_ITEMS:,} dicts")
    return items


def as_numbers(item: Mapping[str, Any], key: str, shape: tuple[int, ...]) -> Any:
    """Plain, finite numbers. In `shape`, -1 is any length."""
    values = np.asarray(item[key])
    fits = values.ndim == len(shape) and all(want in (-1, size) for want, size in zip(shape, values.shape, strict=True))
    if not (fits and values.dtype.kind in "fiu" and values.size <= _MOST_POINTS * 4 and np.isfinite(values).all()):
        raise ValueError(f"`{key}` must be {f'finite numbers of shape {list(shape)}' if shape else 'a finite number'}")
    return values.astype(float).tolist()


def as_score(item: Mapping[str, Any]) -> float:
    score: float = as_numbers(item, "score", ())
    if not 0 <= score <= 1:
        raise ValueError(f"`score` must be from 0 to 1, not {score:g}")
    return score


def as_keypoints(points: Any) -> tuple[list[str], list[list[float]]]:
    """Each is x, y and perhaps a score, or a dict of those that may have a `name`."""
    names, rows = [], []
    for at, point in enumerate(points):
        is_named = isinstance(point, dict)
        values = (
            [*operator.itemgetter("x", "y")(point), *[point.get("score")] * ("score" in point)] if is_named else point
        )
        if len(row := as_numbers({"keypoints": values}, "keypoints", (-1,))) not in (2, 3) or at >= _MOST_POINTS:
            raise ValueError("each of `keypoints` must be x and y, and perhaps a score")
        names.append(f"{point.get('name', at) if is_named else at!s:.64}")
        rows.append(row)
    return names, rows
