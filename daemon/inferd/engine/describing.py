"""What can be known of a model from its files alone, and the task that it gets."""

import hashlib
import math
from pathlib import Path

import msgspec
from msgspec.structs import replace

from inferd.core.bundles import Bundle, BundledFile
from inferd.core.model_info import ModelInfo
from inferd.engine.sizing import check_size, fixed_batch, one_row, with_size
from inferd.errors import InferenceError, model_error
from inferd.formats import FORMATS, describe
from inferd.formats.description import Description, Tensor
from inferd.formats.ultralytics import from_label_file
from inferd.inputs.ports import PortMap
from inferd.manifest.local import Limits
from inferd.manifest.models import MODEL_KEYS
from inferd.tasks import make_task
from inferd.tasks.audio import Audio, with_audio
from inferd.tasks.base import ModelContext

_NOTES_FOR_CLIENTS = ("task", "stride", "batch", "imgsz", "kpt_shape", "end2end", "args", "channels")
HEF_KEY = FORMATS["hef"].file_key
_latest: dict[str, Description] = {}  # by its file's hash


class Described:
    """A model's files, compared, with its public tensors and its task."""

    def __init__(self, bundle: Bundle, files: dict[str, Description], file: Description, limits: Limits) -> None:
        self.bundle = bundle
        name: str | None = bundle.spec.task
        self.batch = 1 if name == "tensors" or bundle.spec.state else fixed_batch(file)  # rows that a run is filled to
        self._show(one_row(file) if self.batch > 1 else file, limits)
        if not name:
            from inferd.tasks.choice import choose_task

            name = choose_task(self.context)
        if name == "tensors" and self.batch > 1:
            self.batch = 1
            self._show(file, limits)
        ports = self.ports
        self.task = with_audio(make_task(name, self.context), name)
        if name == "tensors" and not bundle.spec.task and file.fitted:
            from inferd.tasks.choice import proposed_task

            self.task.advice |= {"task": proposed} if (proposed := proposed_task(self.context)) else {}
        if self.task.runs_model and not ports.open_outputs:
            raise model_error("the model has no outputs. If it is a table of embeddings, set `task: embedding_table`.")
        named = next((bundle.files[key] for key in MODEL_KEYS if key in bundle.files), None)
        self.info = ModelInfo(
            task=name,
            inputs=self.task.own_inputs or ports.main.inputs.infos(),
            outputs=ports.main.outputs.infos(),
            signatures=ports.signatures(),
            sha256=_with_code(named.sha256, bundle) if named else None,
            exclusive=self.task.exclusive,
            takes=self.task.takes,
            sample_rate_hz=self.task.sample_rate_hz,
            signal=self.task.signal if isinstance(self.task, Audio) else None,
            stateful=file.stateful or bool(ports.state),
            labels=tuple(self.task.labels),
            threshold=self.task.threshold,
            advice=self.task.advice,
            ultralytics={key: value for key, value in file.ultralytics.items() if key in _NOTES_FOR_CLIENTS},
            cache_token=max((each.cache_token for each in files.values()), default=0),
        )

    def _show(self, file: Description, limits: Limits) -> None:
        self.file, self.ports = file, PortMap(file, self.bundle.spec)
        inputs = tuple(file.inputs[place] for place in self.ports.open_inputs)
        outputs = tuple(file.outputs[place] for place in self.ports.open_outputs)
        self.context = ModelContext(self.bundle, file, inputs, outputs, limits)


def _with_code(sha256: str, bundle: Bundle) -> str:
    code = bundle.files.get("code")
    return hashlib.sha256(f"{sha256}{code.sha256}".encode()).hexdigest() if code else sha256


def describe_bundle(bundle: Bundle, limits: Limits) -> ModelInfo | None:
    """Every check that needs no accelerator. None when only a device can tell the model's tensors."""
    files = read_files(bundle, limits)
    file = reference(files)
    if file is None and bundle.files.keys() & MODEL_KEYS:
        return None
    if HEF_KEY in files:
        compiled_apart(bundle, files, limits)
    return Described(bundle, files, file or Description(), limits).info


def compiled_apart(bundle: Bundle, files: dict[str, Description], limits: Limits) -> Described:
    """A HEF has tensors of its own, and takes its task, labels and threshold from its twin."""
    spec, own, twin = bundle.spec, files[HEF_KEY], reference(files)
    if all(tensor.rescaled for tensor in own.inputs):  # the compiler has put `normalize` into it
        spec = replace(spec, normalize=None)
    if twin is own or twin is None:
        return Described(replace(bundle, spec=spec), files, own, limits)
    shown, name = Described(bundle, files, twin, limits).info, bundle.files[HEF_KEY].name
    if shown.task == "tensors" or spec.code:
        raise model_error(f"{name} and its twin have different tensors, so they need a task. Serve them as two models.")
    activation = "none" if any(tensor.role == "probabilities" for tensor in own.outputs) else spec.activation
    spec = replace(spec, task=shown.task, threshold=shown.threshold, decoder=None, activation=activation)
    if shown.labels and spec.labels is None:
        own = replace(own, packed={"labels.json": msgspec.json.encode([label or "???" for label in shown.labels])})
    try:
        return Described(replace(bundle, spec=spec), files, own, limits)
    except InferenceError as error:
        raise model_error(f"{name} does not do what its twin does: {error}") from None


def read_files(bundle: Bundle, limits: Limits) -> dict[str, Description]:
    """The files that inferd can read, by manifest key, each of the right format and in agreement with the first."""
    files: dict[str, Description] = {}
    for key in dict.fromkeys(each.file_key for each in FORMATS.values()):
        if source := bundle.files.get(key):
            file = files[key] = _described(source)
            if key == HEF_KEY and file.format != "hef":
                raise model_error(f"{source.name} is no HEF. Give it as `file`, and its compiled form as `{key}`.")
            if FORMATS[file.format].file_key != key:
                raise model_error(f"{source.name} {FORMATS[file.format].misplaced}")
            if key not in (first := next(iter(files)), HEF_KEY) and (difference := _difference(files[first], file)):
                raise model_error(
                    f"{bundle.files[first].name} and {source.name} are not the same model: {difference}. "
                    f"Compile `{key}` from `{first}`."
                )
    if files:
        first = next(iter(files))
        files[first] = _with_notes(files[first], bundle)
        if first == "file":
            files[first] = with_size(files[first], bundle, limits)
        else:
            check_size(files[first], limits)
    return files


def _described(source: BundledFile) -> Description:
    """The latest is kept, since a file is described before it is loaded, and then loaded for each core."""
    if (file := _latest.get(source.sha256)) is None:
        file = describe(Path(source.path).read_bytes(), source.name)
        _latest.clear()
        _latest[source.sha256] = file
    return file


def _with_notes(file: Description, bundle: Bundle) -> Description:
    """Add what the manifest's entry brings to light."""
    if (labels := bundle.files.get("labels")) and not file.ultralytics:
        return replace(file, ultralytics=from_label_file(Path(labels.path).read_bytes()))
    keys = next((tensor.names for tensor in file.outputs if tensor.names), None)
    if keys and bundle.spec.task == "classify":
        return replace(file, packed={"labels.json": msgspec.json.encode(keys)})
    return file


def reference(files: dict[str, Description]) -> Description | None:
    """The file whose names and metadata callers see, so that replies do not depend on the accelerator."""
    return next(iter(files.values()), None)


def _difference(plain: Description, compiled: Description) -> str | None:
    for side, ours, theirs in (("input", plain.inputs, compiled.inputs), ("output", plain.outputs, compiled.outputs)):
        if len(ours) != len(theirs):
            return f"one has {len(ours)} {side}s and the other {len(theirs)}"
        names, other_names = [tensor.name for tensor in ours], [tensor.name for tensor in theirs]
        if names != other_names and sorted(names) == sorted(other_names):
            return f"their {side}s are in different orders"
        for position, (one, other) in enumerate(zip(ours, theirs, strict=True)):
            if not _agree(one, other) or (side == "input" and not same_steps(one, other)):
                return f"{side} {position} is {_spelled(one)} in one and {_spelled(other)} in the other"
    return None


def _agree(one: Tensor, other: Tensor) -> bool:
    if one.dtype != other.dtype or (one.shape and other.shape and one.shape != other.shape):
        return False
    return bool(one.quantization) == bool(other.quantization)


def same_steps(one: Tensor, other: Tensor) -> bool:
    a, b = one.quantization, other.quantization
    return a.zero_point == b.zero_point and math.isclose(a.scale, b.scale, rel_tol=1e-5) if a and b else a == b


def _spelled(tensor: Tensor) -> str:
    q = tensor.quantization
    return f"{tensor} with scale {q.scale:g} and zero point {q.zero_point}" if q else str(tensor)
