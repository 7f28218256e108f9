"""A release's trial: its models and streams answer beside the running ones, and nobody hears them.

The default trial takes the inputs that the node holds. A stated one takes copies of live inputs, on spare capacity.
"""

import asyncio
import contextlib
import itertools
import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from inferd.core.host import Host, Staged, Workload
from inferd.core.jobs import Form, Frame, Inference, Outcome, Submission, Urgency
from inferd.errors import Status
from inferd.fleet.node.agreement import Agreement, Comparer
from inferd.fleet.node.held_inputs import FEWEST_INPUTS, HeldInputs, TrialInput, asker_of
from inferd.fleet.node.lifecycle import End, PhaseError, Wakeup
from inferd.fleet.node.looking import Shown, look
from inferd.fleet.node.pairings import NEW, UNCHANGED, Pairings, is_stated, stated
from inferd.fleet.node.probation import by_model
from inferd.fleet.node.shadow_tally import DefaultTally, ModelTally, Pacer, Tally
from inferd.fleet.report import ShadowFigures
from inferd.util.memory_file import memory_file

_MOST_COPIED_BYTES = 24 << 20
_MOST_COPIED_FRAMES = 2  # the next few would be much the same, and each costs a copy
_LOOK_EVERY_S = 0.1
_DEFAULT_S, _DEFAULT_LONGEST_S, _ENOUGH = 20.0, 120.0, 16  # it ends early only once it has tried that many
_NO_WORKER = (Status.OVERLOADED, Status.UNAVAILABLE, Status.DEADLINE_EXCEEDED)


@dataclass(slots=True)
class _LiveInput(TrialInput):
    answer: Outcome | None = None  # the running side's, if that is one job
    size: int = 0
    pixels: int | None = None  # the descriptor of a frame's copy
    old: Shown | None = None


class ShadowTrial:
    def __init__(self, host: Host, workload: Workload, staged: Staged, held: HeldInputs | None, wakeup: Wakeup) -> None:
        """Without `held`, there is no default trial."""
        self._host, self._staged, self._held, self._wakeup = host, staged, held, wakeup
        pairings, models = Pairings(host, workload, staged), workload.models
        self._pairings, self._heads = pairings.by_asker, {spec.head for spec in models.values()}
        self._comparers = {
            asker: Comparer(it.old.thresholds, it.new.thresholds) for asker, it in self._pairings.items()
        }
        judged = {name for pairing in self._pairings.values() for name in pairing.judged}
        self._stated = {name: ModelTally(stated(models[name])) for name in judged if is_stated(models[name])}
        self._default = {name: DefaultTally() for name in judged - self._stated.keys() if held}
        self._untried = {name: UNCHANGED for name, spec in models.items() if is_stated(spec) and name not in judged}
        for name, why in pairings.untried.items():
            if is_stated(models[name]) or (held and models[name].shadow is None):
                self._untried[name] = why
        self._must_prove = {name for name, spec in models.items() if is_stated(spec)}
        self._began = time.monotonic()
        self._pacer = Pacer(self._began)
        self._copies: deque[_LiveInput] = deque()
        self._copied_bytes = 0
        self._ended = False

    @property
    def has_work(self) -> bool:
        return bool(self._stated) or any(self._inputs())

    @property
    def wait_s(self) -> float:
        live_s = max((tally.spec.wait_s for tally in self._stated.values()), default=0)
        return live_s + _DEFAULT_LONGEST_S * bool(self._default)

    def figures(self) -> dict[str, ShadowFigures]:
        tallies: dict[str, Tally] = {**self._default, **self._stated}
        figures = {name: tally.figures(self._ended) for name, tally in tallies.items()}
        for name, why in self._untried.items():
            if not (name in figures and figures[name].samples):
                is_unproven = name in self._must_prove and why not in (NEW, UNCHANGED)
                figures[name] = ShadowFigures(note=f"untried: {why}", verdict="unproven" if is_unproven else None)
        return dict(sorted(figures.items()))

    async def run(self, wanted: Callable[[], bool], progressed: Callable[[], None]) -> None:
        """Returns if the release may go on, and raises `PhaseError` if not."""
        await self._try_held(wanted)
        if not any(tally.fault() for tally in self._default.values()):
            await self._try_live(wanted, progressed)
        self._ended = True
        tallies: dict[str, Tally] = {**self._default, **self._stated}
        if faults := {name: fault for name, tally in tallies.items() if (fault := tally.fault())}:
            raise PhaseError(End.BAD, f"in its shadow trial, {by_model(faults)}")

    def _inputs(self) -> list[TrialInput]:
        """Those of each asker by turns."""
        askers = [asker for asker, pairing in self._pairings.items() if self._default.keys() & set(pairing.judged)]
        rounds = itertools.zip_longest(*map(self._held.of, askers)) if self._held else ()
        inputs = [given for each in rounds for given in each if given is not None]
        return inputs if len(inputs) >= FEWEST_INPUTS else []

    async def _try_held(self, wanted: Callable[[], bool]) -> None:
        for count, given in enumerate(self._inputs()):
            if not wanted():
                raise PhaseError(End.WITHDRAWN)
            is_late = time.monotonic() - self._began > (_DEFAULT_S if count >= _ENOUGH else _DEFAULT_LONGEST_S)
            if is_late or any(tally.crashing for tally in self._default.values()):
                return
            pairing = self._pairings[given.asker]
            if (
                old := await look(self._host.requests.submit, pairing.old, pairing, given, Urgency.LIVE)
            ).status == "ok":
                new = await look(self._staged.submit, pairing.new, pairing, given, Urgency.LIVE)
                if new.status not in _NO_WORKER:
                    self._count(given, old, new, [self._default.get(name) for name in pairing.judged])

    def _count(self, given: TrialInput, old: Shown, new: Shown, tallies: list[Tally | None]) -> None:
        """`tallies` are those of the pairing's models. One that saw nothing of this input has shown nothing."""
        agreement: Agreement | None = Agreement(0, f"an answer became {new.status}")
        if new.status == Status.OK:
            agreement = self._comparers[given.asker].compare(old.result, new.result)
        pairing = self._pairings[given.asker]
        for name, tally in zip(pairing.judged, tallies, strict=True):
            if tally and agreement and name in {pairing.new.model, *old.ran, *new.ran, *self._heads}:
                tally.crashes += new.status == Status.WORKER_FAILED
                tally.add(agreement, given.asker)

    async def _try_live(self, wanted: Callable[[], bool], progressed: Callable[[], None]) -> None:
        self._began, stop_sampling = time.monotonic(), self._host.requests.sample(self._sample)
        try:
            while any(map(self._is_open, self._stated.values())) and not any(t.crashing for t in self._stated.values()):
                if not wanted():
                    raise PhaseError(End.WITHDRAWN)
                self._wakeup.clear()
                if self._copies and self._may_run() and await self._try(self._copies[0]):
                    self._drop()
                    progressed()
                else:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_LOOK_EVERY_S):
                            await self._wakeup.wait()
        finally:
            stop_sampling()
            while self._copies:
                self._drop()

    def _is_open(self, tally: ModelTally) -> bool:
        return tally.lacking > 0 and time.monotonic() - self._began < tally.spec.wait_s

    def _open_tallies(self, asker: str) -> list[ModelTally]:
        judged = self._pairings[asker].judged if asker in self._pairings else ()
        return [self._stated[name] for name in judged if name in self._stated and self._is_open(self._stated[name])]

    def _may_run(self) -> bool:
        """Behind its time, the trial goes on at a small cost to latency: a busy node must not pass a model unseen."""
        now, tallies = time.monotonic(), self._open_tallies(self._copies[0].asker)
        behind = any(each.samples / each.spec.samples < 2 * (now - self._began) / each.spec.wait_s for each in tallies)
        return behind or self._pacer.allows(now)

    def _sample(self, asked: Submission, inference: Inference, began: float) -> None:
        self._pacer.live_ended(inference.model, began, time.monotonic())
        self._wakeup.set()  # just after one job is the best moment to fit in another
        tallies = self._open_tallies(asker := asker_of(asked))
        if not tallies or inference.model != asked.model or asked.pin or self._copied_bytes >= _MOST_COPIED_BYTES:
            return
        crops = asked.options.crops if asked.options else ()
        if crops and inference.options and inference.options.crop != crops[0]:  # the first zone stands for the picture
            return
        most = _MOST_COPIED_FRAMES if asked.form is Form.FRAME else min(max(each.lacking for each in tallies), 256)
        if sum(each.asker == asker for each in self._copies) < most:
            is_whole = not (crops or asked.cascade or self._host.workload.models[asked.model].then)
            copy = _LiveInput(asker, asked.form, bytes(asked.payload), asked.options)
            copy.answer, copy.size = inference.outcome if is_whole else None, len(asked.payload)
            with contextlib.suppress(OSError):  # its camera has just gone, or descriptors are short
                self._copies.append(_with_own_pixels(copy) if asked.form is Form.FRAME else copy)
                self._copied_bytes += copy.size

    def _drop(self) -> None:
        dropped = self._copies.popleft()
        self._copied_bytes -= dropped.size
        if dropped.pixels is not None:
            os.close(dropped.pixels)

    async def _try(self, given: _LiveInput) -> bool:
        """False if no worker was spare."""
        if not (tallies := self._open_tallies(given.asker)):
            return True
        pairing, is_timed = self._pairings[given.asker], any(tally.wants_timing for tally in tallies)
        if given.old is None and (answer := given.answer) and not is_timed:
            given.old = await look(lambda asked: asked.done(answer), pairing.old, pairing, given, Urgency.SPARE)
        # A live job may have had more threads and a warmer cache, so the running model is timed as the new one is.
        # It goes first: after a very slow new model, a live job is always waiting.
        given.old = old = given.old or await self._spare(False, given, tallies)
        if old is None or (old.status == Status.OK and (new := await self._spare(True, given, tallies)) is None):
            return False
        if old.status == Status.OK and new is not None:
            open_ones = [tally if (tally := self._stated.get(name)) in tallies else None for name in pairing.judged]
            self._count(given, old, new, [*open_ones])
            for tally in tallies if old.took_ms and new.status == Status.OK else ():
                tally.timings_ms.append((old.took_ms, new.took_ms))
        return True

    async def _spare(self, is_new: bool, given: _LiveInput, tallies: list[ModelTally]) -> Shown | None:
        pairing = self._pairings[given.asker]
        submit, side = (self._staged.submit, pairing.new) if is_new else (self._host.requests.submit, pairing.old)
        self._pacer.spare_began()
        shown = await look(submit, side, pairing, given, Urgency.SPARE)
        is_crowded_out = shown.status in _NO_WORKER
        self._pacer.spare_ended(time.monotonic(), has_run=not is_crowded_out or shown.took_ms > 0)
        for tally in tallies:
            tally.crowded_out = is_crowded_out
        return None if is_crowded_out else shown


def _with_own_pixels(given: _LiveInput) -> _LiveInput:
    """A frame's buffer goes back to its camera as soon as the live job has ended."""
    frame = msgspec.msgpack.decode(given.payload, type=Frame)
    size = frame.width * frame.height + 2 * ((frame.width + 1) // 2) * ((frame.height + 1) // 2)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, shared := os.open(frame.path, os.O_RDONLY))
        stack.callback(os.close, copy := memory_file("inferd-shadow"))
        os.sendfile(copy, shared, frame.offset, size)
        given.pixels, given.size = os.dup(copy), given.size + size
    given.payload = msgspec.msgpack.encode(replace(frame, path=f"/proc/{os.getpid()}/fd/{given.pixels}", offset=0))
    return given
