"""Models in this process, on the CPU: for `inferd.load`, `inferd.nms` and the commands that need no broker."""

import os
import threading
import weakref
from collections.abc import Mapping
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from inferd.core.bundles import Bundle
from inferd.core.devices import CPU
from inferd.core.jobs import Form, Options, Outcome
from inferd.core.model_info import ModelInfo
from inferd.engine.describing import describe_bundle
from inferd.engine.engine import Engine
from inferd.errors import InferenceError, bad_request, model_error
from inferd.files.bundles import close_bundle, open_bundle
from inferd.ipc.messages import Open, Run
from inferd.manifest.loader import default_state_dir
from inferd.manifest.local import Accelerators, Limits
from inferd.manifest.models import MODEL_KEYS, ModelSpec
from inferd.protocol.frames import is_frame, is_image
from inferd.protocol.routing import read_routing
from inferd.protocol.values import encode_request, to_python
from inferd.runtimes import open_accelerator
from inferd.util.buffers import Payload
from inferd.util.spelling import suggestion

_LIMITS = Limits()
_STREAM = 1  # the one session that a local model has
_NOT_FOR_LOAD = {
    *MODEL_KEYS,
    *("kneron_model_id", "run_on", "priority", "deadline_ms", "checks", "head", "evaluation", "shadow", "collect"),
}
_LOAD_KEYS = [key for key in ModelSpec.__struct_fields__ if key not in _NOT_FOR_LOAD]


def describe(bundle: Bundle, limits: Limits = _LIMITS) -> ModelInfo | None:
    """Check a model's files without running any. None when only a device can tell its tensors."""
    return describe_bundle(bundle, limits)


class LocalModel:
    """A bundle, loaded and test-run. Keep the bundle open for as long as this. Threads take turns."""

    def __init__(self, bundle: Bundle, limits: Limits = _LIMITS, state_dir: str = "", *, binary: bool = False) -> None:
        """With `binary`, every result is MessagePack, and its arrays are bytes."""
        self._bundle, self._binary, self._lock = bundle, binary, threading.Lock()
        self._engine = Engine(open_accelerator(Open(CPU, Accelerators(), limits, state_dir)), binary)
        loaded = self._engine.load(bundle)
        if loaded.info is None:
            raise model_error(loaded.error or "")
        self.info = loaded.info

    def run(self, payload: Payload, options: Options | None = None) -> Outcome:
        """Answer a request as a node would. Any failure is in the outcome."""
        try:
            form, body, routing = read_routing(payload, self._bundle.spec.payload == "raw")
            if routing.session is not None:
                raise bad_request("sessions need a node. Leave `session` out, or send this through a broker.")
        except InferenceError as error:
            return Outcome(error.status, str(error))
        return self._answer(Run(self._bundle.id, form, options), body)

    def follow(self, form: Form, payload: Payload, options: Options | None = None) -> Outcome:
        """Answer a stream's next frame or window. A model with state keeps it, until `restart`."""
        return self._answer(Run(self._bundle.id, form, options, session=_STREAM * self.info.stateful), payload)

    def restart(self) -> None:
        with self._lock:
            self._engine.end_session(_STREAM)

    def _answer(self, job: Run, payload: Payload) -> Outcome:
        with self._lock:
            self._engine.cpu.read()  # what the process did meanwhile is not this request's
            done, result = self._engine.run(job, payload)
        packed = self._binary or job.form is Form.MSGPACK
        outcome = Outcome(done.status, done.error, result, packed, CPU.id, 0, 0.0, done.prepare_ms, done.infer_ms)
        outcome.cpu_ms, outcome.summary = done.cpu_ms, done.summary
        return outcome

    def close(self) -> None:
        with self._lock:
            self._engine.unload(self._bundle.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Model:
    """What `inferd.load` gives. Threads may share it, and take turns."""

    def __init__(self, bundle: Bundle) -> None:
        self._close_files = weakref.finalize(self, close_bundle, bundle)
        try:
            self._model = LocalModel(bundle, state_dir=default_state_dir(), binary=True)
        except BaseException:
            self._close_files()
            raise

    def infer(self, data: Any, /, **options: Any) -> dict[str, Any]:
        """Run the model, and give the result as a reply would hold it, with numpy arrays for tensors.

        `data` is a frame, a file's bytes or `Path`, an array or nested list for the only input, or a dict of inputs.
        `options` are request keys, such as `threshold` or `outputs`. Raises `InferenceError`.
        """
        if not self._close_files.alive:
            raise ValueError("the model is closed")
        if is_frame(data):
            from inferd.inputs.frames import fills, picture_file

            if is_image(data) or not (options.get("signature") or fills(data, self._model.info.inputs)):
                data = picture_file(data)
        outcome = self._model.run(encode_request(data, **options))
        if not outcome.ok:
            raise InferenceError(outcome.status, outcome.error or "")
        return to_python(outcome.result())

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

    `keys` are those of a manifest's model entry, such as `task`, `labels` or `threshold`. Raises `InferenceError`.
    """
    for key in keys:
        if key not in _LOAD_KEYS:
            raise TypeError(f"load() has no key `{key}`. {suggestion(key, _LOAD_KEYS)}")
    in_memory = not isinstance(source, str | os.PathLike)
    entry = {"file": "the model" if in_memory else source, **keys}
    if keys.get("classes") is not None and not isinstance(keys["classes"], str):
        entry["classes"] = [str(name) for name in keys["classes"]]
    try:
        spec = msgspec.convert(msgspec.to_builtins(entry, enc_hook=_builtin), ModelSpec)
    except msgspec.ValidationError as error:
        raise model_error(f"a key has a wrong value: {error}.") from None
    contents: Mapping[str, Any] = {"file": source} if in_memory else {}
    return Model(open_bundle("model", spec, contents))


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
