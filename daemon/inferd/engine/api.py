"""`inferd.load` and `inferd.nms`."""

import os
import weakref
from collections.abc import Mapping
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from inferd.core.bundles import Bundle
from inferd.core.jobs import Form
from inferd.engine.local import LocalChain, LocalModel
from inferd.engine.results import to_binary
from inferd.errors import InferenceError, bad_request, model_error
from inferd.files.bundles import close_bundle, open_bundle
from inferd.inputs.frames import fills, pixels_of
from inferd.inputs.tensors import DTYPES
from inferd.manifest.loader import default_state_dir
from inferd.manifest.models import EVERY_BOX, MODEL_KEYS, ModelSpec
from inferd.protocol.chain import Chain
from inferd.protocol.frames import is_frame, is_image
from inferd.protocol.requests import Held, Request, read_request
from inferd.protocol.values import encode_request, to_python
from inferd.util.spelling import suggestion

_HEAD = "head"
_NOT_FOR_LOAD = {
    *MODEL_KEYS,
    *("kneron_model_id", "run_on", "priority", "deadline_ms", "checks", "evaluation", "shadow", "collect"),
}
_LOAD_KEYS = [key for key in ModelSpec.__struct_fields__ if key not in _NOT_FOR_LOAD]
_HELD_DTYPES = {dtype for name, dtype in DTYPES.items() if name not in ("float64", "string")}  # see `encode_request`
_unpack = msgspec.msgpack.Decoder().decode


class Model:
    """What `inferd.load` gives. Threads may share it, and take turns."""

    def __init__(self, bundle: Bundle, head: "Model | None" = None, then: "Mapping[str, Model] | None" = None) -> None:
        then = then or {}
        self._later: list[Model] = [each for one in (head, *then.values()) if one for each in (one, *one._later)]
        self._close_files = weakref.finalize(self, close_bundle, bundle)
        try:
            self._model = LocalModel(bundle, state_dir=default_state_dir(), binary=True)
            later = {label.casefold(): replace(one._links, name=str(id(one))) for label, one in then.items()}
            its_head = Chain(_HEAD, head._model) if head else None
            self._links: Chain[LocalModel] = Chain(bundle.name, self._model, its_head, later)
            self._chain = LocalChain(self._links)
            if head and self._model.info.task not in ("embed", "embedding_table"):
                raise model_error(f"`head` takes an embedding, and this model's task is {self._model.info.task}.")
            self._chain.verify()
        except BaseException:
            self._close_files()
            raise

    def infer(self, data: Any, /, **options: Any) -> dict[str, Any]:
        """Run the model, and give the result as a reply would hold it, with numpy arrays for tensors.

        `data` is a frame, a file's bytes or `Path`, an array or nested list for the only input, or a dict of inputs.
        `options` are request keys, such as `threshold` or `outputs`. Raises `InferenceError`.
        """
        if not self._close_files.alive or (self._later and not all(one._close_files.alive for one in self._later)):
            raise ValueError("the model is closed")
        request = self._request(data, options)
        if not self._later:
            result = self._model.result(request)
            if outputs := result.pop("outputs", None):
                result["outputs"] = {name: each["data"] for name, each in outputs.items()}
                return result
            return to_python(_unpack(to_binary(result)))  # which leaves only plain values
        outcome = self._chain.answer(Form.HELD, request)  # type: ignore[arg-type]
        if not outcome.ok:
            raise InferenceError(outcome.status, outcome.error or "")
        return to_python(outcome.result())

    def _request(self, data: Any, keys: dict[str, Any]) -> Request:
        """An array or an image goes in as it is. Anything else is read as a node would read it."""
        picture, inputs = None, None
        framed = getattr(data, "ndim", 3) == 3 and is_frame(data)
        if framed and (is_image(data) or not (keys.get("signature") or fills(data, self._model.info.inputs))):
            picture = pixels_of(data)
        if picture is None and type(data) is np.ndarray and data.dtype in _HELD_DTYPES:
            inputs = [Held(data)]
        if picture is None and inputs is None:
            request = read_request(*self._chain.routed(encode_request(data, **keys)))
        elif keys:
            request = read_request(*self._chain.routed(encode_request(None, **{"invoke": True} | keys)))
            request.picture, request.inputs = picture, inputs  # type: ignore[assignment]
        else:
            return Request(picture, inputs=inputs)  # type: ignore[arg-type]
        request.binary = False
        return request

    def close(self) -> None:
        """Free the model's memory now, rather than when it is collected."""
        self._model.close()
        self._close_files()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def load(source: str | os.PathLike[str] | bytes, /, **keys: Any) -> Model:
    """Load a .tflite or .onnx model, from its path or its bytes, to run in this process on the CPU.

    `keys` are those of a manifest's model entry, such as `task`, `labels` or `threshold`. A `head`, and each
    model of `then`, is another loaded model or its file. Raises `InferenceError`.
    """
    for key in keys:
        if key not in _LOAD_KEYS:
            raise TypeError(f"load() has no key `{key}`. {suggestion(key, _LOAD_KEYS)}")
    if (head := keys.get("head")) is not None:
        head, keys["head"] = head if isinstance(head, Model) else load(head, task="classify"), _HEAD
    then = keys.get("then") or {}
    then = {str(label): one for label, one in (then if isinstance(then, Mapping) else {EVERY_BOX: then}).items()}
    then = {label: one if isinstance(one, Model) else load(one) for label, one in then.items()}
    keys["then"] = {label: str(id(one)) for label, one in then.items()}
    in_memory = not isinstance(source, str | os.PathLike)
    entry = {"file": "the model" if in_memory else source, **keys}
    if keys.get("classes") is not None and not isinstance(keys["classes"], str):
        entry["classes"] = [str(name) for name in keys["classes"]]
    try:
        spec = msgspec.convert(msgspec.to_builtins(entry, enc_hook=_builtin), ModelSpec)
    except msgspec.ValidationError as error:
        raise model_error(f"a key has a wrong value: {error}.") from None
    contents: Mapping[str, Any] = {"file": source} if in_memory else {}
    return Model(open_bundle("model", spec, contents), head, then)


def _builtin(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else os.fspath(value)


def nms(
    boxes: ArrayLike, scores: ArrayLike, iou: float = 0.5, threshold: float = 0.25, sigma: float = 0.0
) -> list[dict[str, Any]]:
    """Suppress overlapping corner boxes [n, 4], class by class, given their scores [n, classes].

    Gives the detections, best first: `class`, `label` (None), `score`, `box`, and the box's `index`. With `sigma`
    above 0, an overlapping box's score is multiplied by exp(-IoU² / sigma) instead. Raises `InferenceError`.
    """
    from inferd.tasks.nms import suppress

    if not (0 <= iou <= 1 and sigma >= 0 and np.isfinite([threshold, sigma]).all()):
        raise bad_request("`iou` is 0 to 1, `sigma` is 0 or more, and `threshold` is a finite number.")
    return suppress(np.asarray(boxes, np.float32), np.asarray(scores, np.float32), (threshold, iou, sigma, 0, None))
