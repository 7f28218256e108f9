"""A loaded model: a request to its runs, the runs to outputs, and outputs to a result."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from inferd.core.bundles import Bundle
from inferd.core.model_info import TensorInfo
from inferd.core.signals import Window
from inferd.engine import batches
from inferd.engine.describing import Described, compiled_apart, read_files, reference, same_steps
from inferd.engine.usual_input import usual_input
from inferd.errors import InferenceError, bad_request, model_error, too_large
from inferd.formats.description import Description, Tensor, from_tensors
from inferd.inputs import Array
from inferd.inputs.ports import View
from inferd.inputs.readings import as_batch, as_inputs
from inferd.inputs.spectra import FrameMemory
from inferd.inputs.tensors import DTYPES, Conformed, conform, dequantize, from_raw, quantize
from inferd.optimize.artifact import LEAST_FLOOR, RewriteOptions
from inferd.protocol.requests import Request, over_limit
from inferd.runtimes.base import Accelerator, Executor
from inferd.tasks.audio import Audio
from inferd.tasks.base import Result
from inferd.tasks.tensors import Tensors


class RunPlan(Struct):
    """What one request runs."""

    runs: Iterable[Sequence[Array | None]]  # a list, when there is at most one
    context: Any = None
    signature: str | None = None
    warnings: Sequence[str] = ()
    apart: bool = False  # each run starts clean, as the rows of a batch do outside a session
    floor: float = -math.inf  # see `Accelerator.floor`
    is_usual: bool = False  # see `UsualInput`


@dataclass(slots=True)
class ExecutorState:
    """An executor, and what `state:` feeds to its next run."""

    executor: Executor
    fed: dict[int, Array] = field(default_factory=dict)
    used: bool = False


class ResidentModel:
    def __init__(self, bundle: Bundle, accelerator: Accelerator) -> None:
        self.bundle, self._accelerator = bundle, accelerator
        self._limit = accelerator.setup.limits.max_tensor_mb * 2**20
        files = read_files(bundle, accelerator.setup.limits)
        self._own_file = files.get(accelerator.file_key)
        executor = None
        if self._own_file is None and accelerator.file_key in bundle.files:
            executor = accelerator.load(bundle, None, RewriteOptions())
        try:
            self._describe(files, executor)
            if executor is None and self.task.runs_model:
                executor = self.new_executor()
            self.shared = ExecutorState(executor or Executor())
            self.batches = False
            if executor:
                self._test_run()
                self.batches = self._may_batch() and batches.pays_and_keeps_rows_apart(self._rows, self.execute_rows)
        except BaseException:
            if executor:
                accelerator.unload(executor)
            raise

    def _describe(self, files: dict[str, Description], executor: Executor | None) -> None:
        file = reference(files) or Description()
        if executor:
            file = replace(from_tensors(executor.inputs, executor.outputs), packed=file.packed)
        limits, is_hef = self._accelerator.setup.limits, self._own_file is not None and self._own_file.format == "hef"
        described = (
            compiled_apart(self.bundle, files, limits) if is_hef else Described(self.bundle, files, file, limits)
        )
        file = files[self._accelerator.file_key] if is_hef else file
        self.task, self.ports, self.info = described.task, described.ports, described.info
        self._file, self._batch = described.file, described.batch
        self._audio = self.task if isinstance(self.task, Audio) else None
        self._tensors = self.task if isinstance(self.task, Tensors) else Tensors(described.context)
        self.holds_state = file.stateful  # inside the executor, so that a session needs its own
        self.stateful = self.info.stateful
        self._zeros = {place: _filled(file.inputs[place], 0) for place in self.ports.state}
        # A compiled twin may store an output in other steps than the file whose tensors callers see.
        twins = enumerate(zip(self._own_file.outputs, file.outputs, strict=True) if self._own_file else ())
        self._other_steps = [(place, *pair) for place, pair in twins if not same_steps(*pair)]
        self._all_shown = len(self.ports.open_outputs) == len(file.outputs)
        plain = self.task.runs_model and not self.task.sees_input
        self._usual = usual_input(self.ports.main, self._audio is not None) if plain else None
        self._rows = [port.tensor for port in sorted(self.ports.main.inputs.ports, key=lambda port: port.position)]
        self._lends = self.task.takes == "picture" and self.ports.open_inputs == [0] and self._batch == 1
        self._lends &= not self.task.sizes_itself

    def new_executor(self) -> Executor:
        if self._accelerator.file_key not in self.bundle.files:
            device = self._accelerator.setup.device.id
            raise model_error(
                f"model {self.bundle.name} needs `{self._accelerator.file_key}` to run on {device}. Add it."
            )
        task, rewrite, shapes = self.task, None, tuple(tensor.shape for tensor in self._file.inputs)
        if task.takes == "picture" and task.rewritable and not task.sizes_itself:
            rewrite = RewriteOptions(shapes, task.span, task.letterboxed and self._lends, task.prunes)
        elif self._has_own_spectrum():
            rewrite = RewriteOptions(shapes, (-1, 1))
        return self._accelerator.load(self.bundle, self._own_file, rewrite)

    def _has_own_spectrum(self) -> bool:
        file, on_cpu = self._file, self._accelerator.on_host
        as_it_is = self._audio is None or not self._audio.task.rewritable or self.info.task == "tensors" or file.grows
        return on_cpu and file.format == "tflite" and "DFT" in file.operator_names and not as_it_is

    def _test_run(self) -> None:
        inputs = [_filled(port.tensor, 1) for port in self.ports.main.inputs.ports]
        self._accelerator.floor = -math.inf
        try:
            self.submit(self.shared, inputs, None)
            blank = [values.copy() for values in self.collect(self.shared, None)]
        except InferenceError:
            if not self.shared.executor.may_refuse_blanks:
                raise
            ranks = [0] * len(self._file.outputs)
        else:
            ranks = [values.ndim for values in blank]
            self.task.verify(blank)
        self.clean(self.shared)
        self.shared.executor.proven = True
        outputs = tuple(  # a file may leave out the shape of an output that is sized as it runs
            replace(port.info, shape=port.info.shape or (-1,) * ranks[port.position])
            for port in self.ports.main.outputs.ports
        )
        self.info = replace(
            self.info, outputs=outputs, optimized=self.shared.executor.optimized, advice=self.task.advice
        )

    def _may_batch(self) -> bool:
        in_worker = self._accelerator.owns_process and self._accelerator.on_host and self.bundle.spec.optimize
        if not in_worker or self.stateful or self.shared.executor.optimized:
            return False
        return all(
            port.info.shape[:1] == (-1,) and -1 not in port.info.shape[1:] for port in self.ports.main.inputs.ports
        )

    def is_one_row(self, plan: RunPlan) -> bool:
        if plan.is_usual:
            return True
        shapes = [[getattr(values, "shape", None) for values in run] for run in plan.runs]
        return not plan.signature and shapes == [[tensor.shape for tensor in self._rows]]

    def execute_rows(self, rows: Sequence[Sequence[Any]]) -> list[list[Array]]:
        """The outputs for each of several runs' inputs, from one run."""
        return self._by_row([np.concatenate(parts) for parts in zip(*rows, strict=True)], len(rows))

    def answer_readings(self, requests: Sequence[Request]) -> list[Result] | None:
        """In one run, if each is a lone reading and the model keeps a batch's rows apart."""
        windows = (given for request in requests for given in request.inputs or () if isinstance(given, Window))
        readings = [window.values for window in windows if window.values is not None]
        ports = self.ports.main.inputs.ports
        tabular = all(len(port.info.shape) == 2 and port.info.shape[0] == -1 for port in ports)
        apart = self.batches or (self._file.fitted and self._accelerator.on_host)
        if not (tabular and apart and len(readings) == len(requests)) or self.task.sees_input:
            return None
        given = self.conformed(Request(inputs=as_batch(readings, self.info.inputs)), self.ports.main)
        if any(each.warning for each in given.values()):
            return None
        rows = self._by_row([given[position].stored for position in sorted(given)], len(readings))
        return [self.task.finish(requests[0], outputs, None) for outputs in rows]

    def _by_row(self, inputs: Sequence[Array], count: int) -> list[list[Array]]:
        by_output = []
        for values in self.execute(self.shared, RunPlan([inputs])):
            if values.shape[:1] != (count,):
                raise model_error("the model's outputs have no row for each input.")
            by_output.append(values[:, None].copy())
        return [*map(list, zip(*by_output, strict=True))]

    def plan(self, request: Request, lend: bool) -> RunPlan:
        """For a request outside any session. Without `lend` it touches no executor, and any thread may call it."""
        if self._usual and (values := self._usual.of(request)) is not None:
            return RunPlan([[values]], is_usual=True)
        if request.reset or not request.invoke:
            raise bad_request(
                "`invoke`, `reset`, `open` and `close` belong to a session. Add `session`, or leave them out."
            )
        if not self.task.runs_model:
            return RunPlan([])
        view = self.view(request)
        if request.picture is not None:
            threshold = self.task.threshold if request.options.threshold is None else request.options.threshold
            read_from = threshold if threshold and request.outputs is None else -math.inf
            floor, executor = read_from if self.task.prunes else -math.inf, self.shared.executor
            if lend and executor.has_canvases and read_from >= LEAST_FLOOR:
                return RunPlan([[None]], self.task.prepare(request, executor.lend), floor=floor)
            if lend and self._lends and (buffer := executor.lend()) is not None:
                return RunPlan([[None]], self.task.prepare(request, buffer), floor=floor)
            buffer, context = self.picture(request)
            return RunPlan([[buffer, *self.task.fixed_inputs]], context, floor=floor)
        if self.hears(request):
            return self.audio(request)
        return self.tensors(request, view, self.conformed(request, view), apart=True)

    def view(self, request: Request) -> View:
        """The tensors that a request speaks of. Refuses unknown names before anything runs."""
        view = self.ports.view(request.signature)
        for key in request.outputs or ():
            view.outputs.find(key)
        if view.signature and (request.picture is not None or request.audio is not None):
            raise bad_request("a `signature` takes `inputs`. Send its tensors, or leave it out.")
        return view

    def picture(self, request: Request) -> tuple[Array, Any]:
        if self.task.sizes_itself:
            return self.task.sized(request)
        tensor = self.ports.main.inputs.find(0).tensor
        buffer = np.empty(tensor.shape, DTYPES[tensor.dtype])
        return buffer, self.task.prepare(request, buffer)

    def hears(self, request: Request) -> bool:
        return self._audio.hears(request) if self._audio else request.audio is not None

    def audio(self, request: Request, memory: FrameMemory | None = None) -> RunPlan:
        feed = self._audio.feed(request, memory) if self._audio else self.task.feed(request)
        return RunPlan(feed.runs, feed.context)

    def conformed(self, request: Request, view: View) -> dict[int, Conformed]:
        """The tensors that a request brings, by position."""
        if request.raw is not None:
            return {0: Conformed(from_raw(request.raw, self._only_input(view)))}
        executor, inputs = self.shared.executor, request.inputs
        if isinstance(inputs, list) and inputs and isinstance(inputs[0], Window):
            inputs = as_inputs(inputs[0], self.info.inputs)
        return {
            port.position: conform(given, port.info, partial(executor.adapt, port.position))
            for port, given in view.inputs.match({} if inputs is None else inputs)
        }

    def tensors(self, request: Request, view: View, given: dict[int, Conformed], apart: bool) -> RunPlan:
        ports = sorted(view.inputs.ports, key=lambda port: port.position)
        if missing := [f"`{port.info.name}`" for port in ports if port.position not in given]:
            raise bad_request(
                f"nothing came for {', '.join(missing)}. The model takes {view.inputs}; send them as `inputs`."
            )
        inputs = [given[port.position].stored for port in ports]
        if sum(values.nbytes for values in inputs) > self._limit:
            raise over_limit(self._limit)
        resizable = self._accelerator.on_host and not self.stateful
        size, by_row = batches.batch_size(inputs, [port.info for port in ports], resizable)
        if size > 1 and not (self.task.batches or request.outputs is not None or view.signature):
            raise bad_request(
                f"task {self.info.task} takes one input at a time, but a batch of {size} came. "
                "Send them one by one, or ask for `outputs`."
            )
        context = None
        if self.task.sees_input:
            real = given[0].real
            context = dequantize(inputs[0], ports[0].info.quantization) if real is None else real
        warnings = [each.warning for each in given.values() if each.warning]
        return RunPlan(batches.rows(inputs, size) if by_row else [inputs], context, view.signature, warnings, apart)

    def _only_input(self, view: View) -> TensorInfo:
        if len(view.inputs.ports) != 1:
            raise bad_request(f"raw bytes fill one input, but the model takes {view.inputs}. Send `inputs`.")
        return view.inputs.ports[0].info

    def clean(self, state: ExecutorState) -> None:
        if state.used:
            state.executor.reset()
            state.fed, state.used = {}, False

    def submit(self, state: ExecutorState, inputs: Sequence[Array | None], signature: str | None) -> None:
        if self.stateful:
            state.used = True
            if self._zeros and not signature:
                fed, given = state.fed or self._zeros, iter(inputs)
                inputs = [fed[place] if place in fed else next(given) for place in range(len(self._file.inputs))]
        if self._batch > 1:
            inputs = [values if values is None else values.repeat(self._batch, 0) for values in inputs]
        self._accelerator.submit(state.executor, inputs, signature)

    def collect(self, state: ExecutorState, signature: str | None) -> list[Array]:
        outputs = self._accelerator.collect()
        if self._batch > 1:
            outputs = [values[:1] for values in outputs]
        for place, own, shown in self._other_steps:
            assert shown.quantization is not None
            outputs[place], _ = quantize(
                dequantize(outputs[place], own.quantization), shown.quantization, DTYPES[shown.dtype]
            )
        if self._all_shown or signature:
            return outputs
        state.fed = {fed: outputs[out].copy() for fed, out in self.ports.state.items()}
        return [outputs[place] for place in self.ports.open_outputs]

    def execute(self, state: ExecutorState, plan: RunPlan) -> list[Array]:
        self._accelerator.floor = plan.floor
        if isinstance(plan.runs, list):
            if not plan.runs:
                return []
            self.submit(state, plan.runs[0], plan.signature)
            return self.collect(state, plan.signature)
        # Stop short of `timeout_ms`, at which the daemon would kill this worker and try the request on the next.
        give_up = time.monotonic() + self.bundle.spec.timeout_ms * 0.0008
        runs: list[list[Array]] = []
        size = 0
        for inputs in plan.runs:
            if runs and time.monotonic() > give_up:
                raise too_large(
                    f"the request had used up `timeout_ms` after {len(runs)} runs. Send it in parts, or raise that."
                )
            if plan.apart:
                self.clean(state)
            self.submit(state, inputs, plan.signature)
            runs.append([values.copy() for values in self.collect(state, plan.signature)])
            size += sum(values.nbytes for values in runs[-1])
            if size > self._limit:
                raise over_limit(self._limit)
        return batches.joined(runs)

    def finish(self, request: Request, plan: RunPlan, outputs: Sequence[Array]) -> Result:
        """A request that names `outputs` gets tensors, whatever the task."""
        plain = plan.signature or (request.outputs is not None and self.task.runs_model)
        result = (self._tensors if plain else self.task).finish(request, outputs, plan.context)
        if plan.warnings:
            result["warnings"] = [*result.get("warnings", ()), *plan.warnings]
        return result


def _filled(tensor: Tensor, steps: int) -> Array:
    """A tensor that is `steps` of its type's own steps above real zero."""
    dtype = DTYPES[tensor.dtype]
    if tensor.dtype == "string":
        return np.full(tensor.shape, b"1" * steps, dtype)
    if tensor.quantization:
        steps = min(tensor.quantization.zero_point + steps, np.iinfo(dtype).max)
    return np.full(tensor.shape, steps, dtype)
