"""The shadow trial: a release's models run beside the running ones, on copies of live inputs and on spare capacity."""

import asyncio
import contextlib
import os
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec.structs import replace

from inferd.core.host import Host, Staged, Workload
from inferd.core.jobs import Form, Frame, Inference, Options, Outcome, Submission, spare
from inferd.devices.kind import named_kind
from inferd.errors import Status
from inferd.fleet.node.agreement import Agreement, compare
from inferd.fleet.node.lifecycle import End, PhaseError, Wakeup
from inferd.fleet.node.probation import by_model
from inferd.fleet.node.shadow_tally import ModelTally, Pacer
from inferd.fleet.report import ShadowFigures
from inferd.manifest.device_kinds import DEVICE_KINDS
from inferd.manifest.models import ModelSpec
from inferd.protocol.chain import members
from inferd.util.futures import called_back
from inferd.util.memory_file import memory_file

_MOST_HELD_BYTES = 24 << 20
_MOST_HELD_FRAMES = 2  # the next few would be much the same, and each costs a copy
_LOOK_EVERY_S = 0.1
_NO_WORKER = (Status.OVERLOADED, Status.UNAVAILABLE, Status.DEADLINE_EXCEEDED)


@dataclass
class _Input:
    model: str
    form: Form
    payload: bytes
    options: Options | None
    answer: Outcome  # the running model's
    size: int
    pixels: int | None = None  # the descriptor of a frame's copy
    timed: Outcome | None = None  # the running model's again, as a spare job

    def close(self) -> None:
        if self.pixels is not None:
            os.close(self.pixels)


class ShadowTrial:
    def __init__(self, host: Host, workload: Workload, wakeup: Wakeup) -> None:
        self._host, self._wakeup = host, wakeup
        asked = {name: spec.shadow for name, spec in workload.models.items() if spec.shadow is not None}
        self._untried = {name: why for name in asked if (why := _why_not(host, workload, name))}
        self.tallies = {name: ModelTally(spec) for name, spec in asked.items() if name not in self._untried}
        self._began = time.monotonic()
        self._pacer = Pacer(self._began)
        self._held: deque[_Input] = deque()
        self._held_bytes = 0
        self._ended = False

    @property
    def wait_s(self) -> float:
        return max((tally.spec.wait_s for tally in self.tallies.values()), default=0)

    def figures(self) -> dict[str, ShadowFigures]:
        untried = {name: ShadowFigures(note=f"not tried: {why}") for name, why in self._untried.items()}
        return untried | {name: tally.figures(self._ended) for name, tally in self.tallies.items()}

    async def run(self, staged: Staged, wanted: Callable[[], bool], progressed: Callable[[], None]) -> None:
        """Returns if the release may go on, and raises `PhaseError` if not."""
        self._began, stop_sampling = time.monotonic(), self._host.requests.sample(self._sample)
        try:
            while any(map(self._open, self.tallies)) and not any(tally.crashing for tally in self.tallies.values()):
                if not wanted():
                    raise PhaseError(End.WITHDRAWN)
                self._wakeup.clear()
                if self._held and self._may_run() and await self._try(staged, self._held[0]):
                    self._drop()
                    progressed()
                else:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_LOOK_EVERY_S):
                            await self._wakeup.wait()
        finally:
            stop_sampling()
            while self._held:
                self._drop()
        self._ended = True
        if faults := {name: fault for name, tally in self.tallies.items() if (fault := tally.fault())}:
            raise PhaseError(End.BAD, f"in its shadow trial, {by_model(faults)}")

    def _open(self, model: str) -> bool:
        tally = self.tallies[model]
        return tally.lacking > 0 and time.monotonic() - self._began < tally.spec.wait_s

    def _may_run(self) -> bool:
        """Behind its time, the trial goes on at a small cost to latency: a busy node must not pass a model unseen."""
        now, tally = time.monotonic(), self.tallies[self._held[0].model]
        behind = tally.samples / tally.spec.samples < 2 * (now - self._began) / tally.spec.wait_s
        return behind or self._pacer.allows(now)

    def _sample(self, asked: Submission, inference: Inference, began: float) -> None:
        model, outcome = inference.model, inference.outcome
        self._pacer.live_ended(model, began, time.monotonic())
        self._wakeup.set()  # just after one job is the best moment to fit in another
        if model not in self.tallies or (asked.pin is not None and model == asked.model):
            return
        room = self._held_bytes < _MOST_HELD_BYTES and self._open(model)
        most = _MOST_HELD_FRAMES if asked.form is Form.FRAME else self.tallies[model].lacking
        if room and sum(each.model == model for each in self._held) < min(most, 256):
            size = len(asked.payload) + len(outcome.body)
            kept = _Input(model, asked.form, bytes(asked.payload), inference.options, outcome, size)
            with contextlib.suppress(OSError):  # its camera has just gone, or descriptors are short
                self._held.append(_with_own_pixels(kept) if asked.form is Form.FRAME else kept)
                self._held_bytes += kept.size

    def _drop(self) -> None:
        dropped = self._held.popleft()
        self._held_bytes -= dropped.size
        dropped.close()

    async def _try(self, staged: Staged, sample: _Input) -> bool:
        """False if no worker was spare."""
        tally = self.tallies[sample.model]
        if not self._open(sample.model):
            return True
        if tally.wants_timing and sample.timed is None:
            # A live job may have had more threads and a warmer cache, so the running model is timed as the new one is.
            # It goes first: after a very slow new model, a live job is always waiting.
            old = await self._spare(self._host.requests.submit, sample)
            tally.crowded_out = old.status in _NO_WORKER
            if tally.crowded_out:
                return False
            sample.timed = old
        new = await self._spare(staged.submit, sample)
        tally.crowded_out = new.status in _NO_WORKER
        if tally.crowded_out:
            return False
        if not new.ok:
            tally.crashes += new.status == Status.WORKER_FAILED
            tally.add(Agreement(0, f"an answer became {new.status}"))
            return True
        asked, info = sample.options and sample.options.threshold, self._host.model_info(sample.model)
        threshold = max(asked or 0.0, (info and info.threshold) or 0.0)  # streams ask for weaker boxes than they report
        if (agreement := compare(sample.answer.result(), new.result(), threshold)) is not None:
            tally.add(agreement)
        if (timed := sample.timed) is not None and timed.ok:
            tally.timings_ms.append((timed.prepare_ms + timed.infer_ms, new.prepare_ms + new.infer_ms))
        return True

    async def _spare(self, submit: Callable[[Submission], None], sample: _Input) -> Outcome:
        asked = partial(spare, sample.model, sample.form, sample.payload, options=sample.options)
        ending: asyncio.Future[Outcome] = called_back(lambda done: submit(asked(done)))
        if not ending.done():
            self._pacer.spare_began()
            await ending
            self._pacer.spare_ended(time.monotonic())
        return ending.result()


def _with_own_pixels(sample: _Input) -> _Input:
    """A frame's buffer goes back to its camera as soon as the live job has ended."""
    frame = msgspec.msgpack.decode(sample.payload, type=Frame)
    size = frame.width * frame.height + 2 * ((frame.width + 1) // 2) * ((frame.height + 1) // 2)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, shared := os.open(frame.path, os.O_RDONLY))
        stack.callback(os.close, copy := memory_file("inferd-shadow"))
        os.sendfile(copy, shared, frame.offset, size)
        sample.pixels, sample.size = os.dup(copy), sample.size + size
    sample.payload = msgspec.msgpack.encode(replace(frame, path=f"/proc/{os.getpid()}/fd/{sample.pixels}", offset=0))
    return sample


def _why_not(host: Host, workload: Workload, name: str) -> str | None:
    running, info = host.workload.models, host.model_info(name)
    if info is None or not host.servable(name):
        return "no model of this name is running"
    if _served(running, name) == _served(workload.models, name):
        return "it has not changed"
    if info.stateful:
        return "its answers depend on its state"
    for kind in (kind for kind in DEVICE_KINDS if named_kind(kind).holds_one_file):
        staying = {None, *(spec.file_for(kind) for spec in workload.models.values())}
        if any(spec.file_for(kind) not in staying for spec in running.values()):
            return f"a {kind.title()} device holds one file at a time"
    return None


def _served(models: Mapping[str, ModelSpec], name: str) -> list[ModelSpec]:
    """What decides a model's answers. A release's files are named by their content."""
    return [replace(spec, shadow=None, collect=None, checks=()) for spec in members(models, name).values()]
