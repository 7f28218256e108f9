"""Any task but `detect`, for an entry whose own `code` reads the outputs."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from inferd.core.jobs import Options
from inferd.errors import model_error
from inferd.inputs import Array
from inferd.inputs.pictures import Geometry
from inferd.protocol.chain import head_keys
from inferd.protocol.requests import Request
from inferd.tasks.base import ModelContext, Result
from inferd.tasks.picture_task import AS_GIVEN, PictureTask, result
from inferd.tasks.pose import keypoints
from inferd.tasks.selection import Selector, is_allowed, label_count
from inferd.tasks.user_code import UserCode, as_keypoints, as_numbers, as_score, listed

_KEYS = {
    "classify": "classes",
    "text": "",
    "regress": "values",
    "anomaly": "score",
    "embed": "embedding",
    "pose": "poses",
}
_LONGEST_TEXT = 4096


class Coded(PictureTask):
    rewritable = False

    def __init__(self, model: ModelContext) -> None:
        self._spec = spec = model.bundle.spec
        if spec.task not in _KEYS:
            raise model_error(f"`code` needs to know what it gives; set `task` to detect, {', '.join(_KEYS)}")
        super().__init__(model, optional=True)
        self._task, self._code, self._count = spec.task, UserCode(model), label_count(model)
        self._selector = Selector(model, self._count, threshold=0.0, max_results=5)
        self.labels, self.threshold = self._selector.labels, spec.threshold
        self.exclusive = spec.task == "classify"

    def verify(self, outputs: Sequence[Array]) -> None:
        self._code.load()

    def finish(self, request: Request, outputs: Sequence[Array], context: Geometry | None) -> Result:
        with self._code.returned(outputs, _KEYS[self._task]) as given:
            fields: Result = getattr(self, f"_{self._task}")(given, request.options, context or AS_GIVEN)
        return result(context, *next(iter(fields.items()))) | fields

    def _classify(self, given: Any, options: Options, geometry: Geometry) -> Result:
        threshold, _, _, most, allowed = self._selector.selection(options)
        pairs = sorted(
            ((as_score(one), self._code.as_class(one, self._count)) for one in listed(given)), key=lambda pair: -pair[0]
        )
        kept = [(score, number) for score, number in pairs if score >= threshold and is_allowed(number, allowed)]
        return {
            "classes": [{"class": n, "label": self._selector.label(n), "score": round(s, 6)} for s, n in kept[:most]]
        }

    def _text(self, given: Any, options: Options, geometry: Geometry) -> Result:
        text, score = (given["text"], as_score(given)) if isinstance(given, dict) else (given, float(bool(given)))
        if not (text is None or (isinstance(text, str) and len(text.encode()) <= _LONGEST_TEXT)):
            raise TypeError(f"`text` must be None, or a string of at most {_LONGEST_TEXT} bytes")
        fits = text is not None and (self._spec.pattern is None or re.fullmatch(self._spec.pattern, text))
        return {
            "text": str(text) if fits and score >= self._selector.selection(options)[0] else None,
            "score": round(score, 4),
        }

    def _regress(self, given: Any, options: Options, geometry: Geometry) -> Result:
        given = given["value"] if isinstance(given, dict) and [*given] == ["value"] else given
        numbers = as_numbers(
            {"values": np.ravel([*given.values()] if isinstance(given, dict) else given)}, "values", (-1,)
        )
        names = given if isinstance(given, dict) else [self._selector.label(at) or at for at in range(len(numbers))]
        if not numbers:
            raise ValueError("it has no value")
        values = dict(zip((f"{name!s:.64}" for name in names), numbers, strict=True))
        return {"values": values} | ({"value": numbers[0]} if len(numbers) == 1 else {})

    def _anomaly(self, given: Any, options: Options, geometry: Geometry) -> Result:
        score, threshold = (
            as_numbers({"score": given}, "score", ()),
            self.threshold if options.threshold is None else options.threshold,
        )
        return {"score": score, "anomalous": None if threshold is None else score >= threshold}

    def _embed(self, given: Any, options: Options, geometry: Geometry) -> Result:
        vector = as_numbers({"embedding": np.ravel(given)}, "embedding", (-1,))
        if self._spec.head:
            return {"embedding": vector, "head_keys": head_keys(self._spec, options)}
        return {"embedding": np.array(vector, np.float32)}

    def _pose(self, given: Any, options: Options, geometry: Geometry) -> Result:
        threshold, _, _, most, _ = self._selector.selection(options)
        poses = []
        for pose in sorted(listed(given), key=as_score, reverse=True)[:most]:
            names, points = as_keypoints(pose["keypoints"])
            names = [(name.isdecimal() and self._selector.label(int(name))) or name for name in names]
            if (score := as_score(pose)) >= threshold:
                poses.append(
                    {
                        "score": round(score, 4),
                        "keypoints": keypoints(names, [[*one, 1.0][:3] for one in points], geometry),
                    }
                )
        return {"poses": poses}
