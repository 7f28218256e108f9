"""The seam between the engine and a device.

An `Accelerator` is opened once for a worker's life. `load` gives an `Executor`: one runnable copy of a model, with its
own state. The engine loads one for all ordinary requests and one more for each session. It calls everything here from
one thread, keeps at most `depth` runs submitted, and collects them all before it loads, unloads or resets.

Raise `DeviceError` when the device is at fault, whatever the model: the worker reports it and exits. Raise
`InferenceError` when the model or the request is: the worker answers with it and lives.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from pkgutil import resolve_name

from inferd.core.bundles import Bundle, BundledFile
from inferd.core.model_info import TensorInfo
from inferd.formats.description import Description
from inferd.inputs import Array as Array
from inferd.ipc.messages import Open
from inferd.manifest.device_kinds import file_key
from inferd.optimize.artifact import RewriteOptions
from inferd.runtimes import RUNTIMES


class Executor:
    """Subclass it to hold whatever the device needs."""

    # Set these when only the device can read its file. A picture input is uint8 [1, height, width, channels].
    inputs: tuple[TensorInfo, ...] = ()
    outputs: tuple[TensorInfo, ...] = ()

    optimized = False  # it runs a rewrite of the file, with the same inputs and outputs
    has_canvases = False  # see `lend`
    proven = False  # set by the engine after the test run: a failure from then on may be the request's fault
    may_refuse_blanks = False  # the file does not say which inputs it accepts, so its test run may fail

    @staticmethod
    def bare(source: BundledFile, file: Description) -> Callable[[], list[tuple[int, ...]]]:
        """For a runtime in `RUNTIMES`: a run of the file as it is, on made-up inputs of the shapes that `file` gives.

        The run gives the shapes of the outputs. Either step may raise a `model_error`.
        """
        raise NotImplementedError

    def run(self, inputs: Sequence[Array | None], signature: str | None) -> list[Array]:
        """One whole run. A device that overlaps its runs defines `submit` and `collect` instead."""
        raise NotImplementedError

    def close(self) -> None:
        """Free whatever dropping it does not."""

    def reset(self) -> None:
        """Forget all state, as if just loaded."""

    def lend(self, aspect: float | None = None) -> Array | None:
        """The first input's own memory, to be filled and dropped before `submit`. None if it lends none.

        For a picture of this width over height it may be a smaller canvas, which stands for the input's top left.
        """
        return None

    def adapt(self, position: int, values: Array) -> Array:
        """Turn a request's tensor from another layout that the device accepts into that of `inputs[position]`.

        Called before any check. A nested list comes as float64 or int64. Give back anything unknown as it is.
        """
        return values


class Accelerator(ABC):
    """The constructor opens the device."""

    depth = 1  # how many runs may be submitted and not yet collected
    on_host = False  # it runs on the worker's own core, so preparing on other threads gains nothing
    owns_process = False  # set by a worker, whose limits it may change
    spare_cores = 0  # set before each run: cores that nothing else wants just now
    floor = -math.inf  # set before each run: a detector's boxes that score less will not be read

    def __init__(self, setup: Open) -> None:
        self.setup = setup
        self.file_key = file_key(setup.device.kind)
        self.when_idle: Callable[[], None] | None = None  # what would have delayed an answer
        self._outputs: deque[list[Array]] = deque()

    @abstractmethod
    def load(self, bundle: Bundle, file: Description | None, rewrite: RewriteOptions | None) -> Executor:
        """`file` describes `bundle.files[file_key]` if inferd can read it. `rewrite` is for a task that allows one."""

    def unload(self, executor: Executor) -> None:
        executor.close()

    def submit(self, executor: Executor, inputs: Sequence[Array | None], signature: str | None = None) -> None:
        """Start a run. `inputs` are all of the model's, in order, checked and C-contiguous; None if lent and filled.

        They stay untouched until the run is collected. If this raises, the run is not collected.
        """
        self._outputs.append(executor.run(inputs, signature))

    def collect(self) -> list[Array]:
        """Wait for the oldest run, and give all its outputs. They need only last until the next call of any method."""
        return self._outputs.popleft()

    def idle(self) -> None:
        """Every request has its answer."""
        if postponed := self.when_idle:
            self.when_idle = None
            postponed()

    def close(self) -> None:  # noqa: B027
        """Let go of the device, when the daemon ends the worker in good order."""


class Cpu(Accelerator):
    """Runs each file with the runtime of its format."""

    on_host = True

    def load(self, bundle: Bundle, file: Description | None, rewrite: RewriteOptions | None) -> Executor:
        assert file is not None
        self.spare_cores = 0
        original: Callable[[], Executor] = partial(
            resolve_name(RUNTIMES[file.format]), self, bundle, file, bool(rewrite)
        )
        if rewrite:
            from inferd.runtimes.rewritten import rewritten

            return rewritten(self, bundle, file, rewrite, original) or original()
        return original()
