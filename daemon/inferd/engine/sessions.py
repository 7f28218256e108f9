"""A private executor: the inputs, state and last outputs of one session."""

from collections.abc import Sequence
from typing import Any

from inferd.engine.model import ExecutorState, ResidentModel, RunPlan
from inferd.errors import InferenceError, Status, bad_request
from inferd.inputs import Array
from inferd.inputs.spectra import FrameMemory
from inferd.inputs.tensors import Conformed
from inferd.protocol.requests import Request
from inferd.runtimes.base import Accelerator
from inferd.tasks.base import Result


class SessionRunner:
    """A request that is refused leaves the session as it was."""

    def __init__(self, model: ResidentModel, accelerator: Accelerator) -> None:
        self.model, self._accelerator = model, accelerator
        # A model without state of its own needs no second copy: everything else is kept here.
        self._state = ExecutorState(model.new_executor() if model.holds_state else model.shared.executor)
        self._state.executor.proven = True
        self._inputs: dict[str | None, dict[int, Conformed]] = {}  # by signature
        self._lost = False
        self._frames = FrameMemory()
        self._geometry: Any = None  # of the picture that is the current input
        self._last: tuple[RunPlan, list[Array]] | None = None

    def close(self) -> None:
        if self.model.holds_state:
            self._accelerator.unload(self._state.executor)

    def plan(self, request: Request) -> RunPlan | None:
        """Take in a request's inputs and its reset. None if it is not to be run."""
        model = self.model
        if self._lost and not request.reset:
            raise InferenceError(
                Status.UNKNOWN_SESSION, "this session lost its state when a run failed. Reset it, or open a new one."
            )
        if not model.task.runs_model:
            return RunPlan([]) if request.invoke else None
        view = model.view(request)
        inputs, geometry = dict(self._inputs.get(view.signature, ())), self._geometry
        hears, frames = model.hears(request), FrameMemory() if request.reset else self._frames
        if request.picture is not None:
            buffer, geometry = model.picture(request)
            inputs |= dict(enumerate(map(Conformed, (buffer, *model.task.fixed_inputs))))
        elif not hears and (brought := model.conformed(request, view)):
            inputs |= {position: _kept(each) for position, each in brought.items()}
            geometry = None

        plan = None
        if hears:
            plan = model.audio(request, frames)
        elif request.invoke:
            plan = model.tensors(request, view, inputs, apart=False)
            if geometry is not None:
                plan.context = geometry
        elif request.outputs is not None and (
            request.reset or not self._last or self._last[0].signature != view.signature
        ):
            raise bad_request("this session has no outputs to read yet. Invoke it first.")

        self._inputs[view.signature], self._geometry, self._frames = inputs, geometry, frames
        if request.reset:
            model.clean(self._state)
            self._last, self._lost = None, False
        return plan

    def execute(self, plan: RunPlan) -> list[Array]:
        self._last = None
        # Should this fail, so may state inside the runtime; and several runs may stop half way.
        self._lost = self.model.holds_state or (self.model.stateful and not isinstance(plan.runs, list))
        outputs = [values.copy() for values in self.model.execute(self._state, plan)]
        self._lost = False
        self._last = RunPlan([], signature=plan.signature), outputs
        return outputs

    def read(self, request: Request) -> Result:
        """The result of a request that runs nothing."""
        if request.outputs is None or self._last is None:
            return {}
        outputs: Sequence[Array] = self._last[1]
        return self.model.finish(request, self._last[0], outputs)


def _kept(given: Conformed) -> Conformed:
    """A copy that outlives the request's payload."""
    return Conformed(given.stored.copy(), None if given.real is None else given.real.copy(), given.warning)
