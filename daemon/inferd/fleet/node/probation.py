"""Watching a release that has begun to serve.

Only the release's own faults count, or anybody who may send a request could roll it back. So a request that fails is
no verdict: it has the node try the model on input of its own, which is the model's checks or else a blank request.
A crash counts unless some request can be seen to have caused it.
"""

import asyncio
import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from inferd.core.host import Host
from inferd.core.jobs import Caller, Outcome, Submission
from inferd.errors import Status
from inferd.fleet.node.blank import blank_request
from inferd.fleet.node.kept_streams import KeptStreams
from inferd.fleet.node.lifecycle import End, PhaseError, Wakeup
from inferd.util.futures import called_back

FAULTS = (Status.MODEL_ERROR, Status.OUT_OF_MEMORY, Status.WORKER_FAILED)
_CHECK_EVERY_S = 10.0
_LEAST_PAUSE_S = 0.5  # between rounds, however many requests fail
_NEW_WORKER_S = 15.0


@dataclass
class _Record:
    """What has been seen of one release."""

    number: int
    streams: KeptStreams
    crashes: int  # the host's count, as far as it is accounted for
    crash_counts_at: float = math.inf
    suspects: set[str] = field(default_factory=set)  # models on which a request has failed since the last round


class Probation:
    def __init__(self, host: Host, wakeup: Wakeup) -> None:
        self._host, self._wakeup = host, wakeup
        self._record: _Record | None = None
        self._listening = False

    def begin(self, number: int, streams: KeptStreams) -> None:
        """Call this in the same turn of the loop as the switch, or a first request's failure could go unseen."""
        self._record = _Record(number, streams, self._host.crashes)
        if not self._listening:
            self._listening = True
            self._host.requests.observe(self._observe)
            self._host.watch(self._wakeup.set)

    async def serve(self, wanted: Callable[[], bool]) -> None:
        """Returns if the release has lasted, and raises `PhaseError` if not."""
        host, loop, record = self._host, asyncio.get_running_loop(), self._record
        assert host.manifest.fleet is not None and record is not None
        began = loop.time()
        end = began + host.manifest.fleet.probation_s

        def stirred() -> bool:
            suspected = record.suspects or record.streams.fault(last=False)
            return not wanted() or bool(suspected) or self._notice_crash(record) or record.crash_counts_at < due

        try:
            while True:
                due = min(end, loop.time() + _CHECK_EVERY_S, record.crash_counts_at)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(due):
                        await self._wakeup.until(stirred)
                if not wanted():
                    raise PhaseError(End.WITHDRAWN)
                late = loop.time() >= end
                last = late and not record.streams.awaited(loop.time() - began)
                if fault := await self._fault(record) or record.streams.fault(last):
                    raise PhaseError(End.BAD, f"in probation, {fault}")
                if last and record.crash_counts_at == math.inf and wanted():
                    break
                await asyncio.sleep(_LEAST_PAUSE_S if late else min(_LEAST_PAUSE_S, end - loop.time()))
        finally:
            self._record = None
        if absent := [name for name in host.workload.models if not host.servable(name)]:
            raise PhaseError(End.TROUBLE, f"model {absent[0]} had nowhere to run when its probation ended.")

    async def _fault(self, record: _Record) -> str | None:
        """One slow moment on a busy node is no verdict, so whatever is tried has to fail twice running."""
        host = self._host
        if await host.run_checks() and (failures := await host.run_checks()):
            return by_model(failures)
        for model in [*record.suspects]:
            fault = await self._try_blank(model)
            record.suspects.discard(model)
            if fault:
                return f"model {model} fails even on a blank input, with {fault}"
        self._notice_crash(record)
        if asyncio.get_running_loop().time() >= record.crash_counts_at:
            return "a worker crashed or hung in the middle of a job, and no request was the cause."
        return None

    async def _try_blank(self, model: str) -> str | None:
        host = self._host
        info, spec = host.model_info(model), host.workload.models.get(model)
        if info is None or spec is None or spec.checks or (request := blank_request(info)) is None:
            return None
        asked = partial(Submission, model, *request, caller=Caller.NODE, flow="checks")
        for _ in range(2):
            outcome: Outcome = await called_back(lambda done: host.requests.submit(asked(done)))
            if outcome.status == Status.WORKER_FAILED:  # which has had its second try
                return "a worker that crashed or hung."
            if outcome.status not in FAULTS:
                return None
        return f"{outcome.status}: {outcome.error}"

    def _notice_crash(self, record: _Record) -> bool:
        """Whether there is a new one. Its jobs run again, and that takes at most a new worker and a `timeout_ms`."""
        if record.crashes == self._host.crashes or record.crash_counts_at < math.inf:
            return False
        record.crash_counts_at = self._second_tries_end(_NEW_WORKER_S)
        return True

    def _second_tries_end(self, start_within_s: float) -> float:
        longest_s = max((spec.timeout_ms for spec in self._host.workload.models.values()), default=0) / 1000
        return asyncio.get_running_loop().time() + start_within_s + longest_s

    def _observe(self, model: str, outcome: Outcome, _: float) -> None:
        if (record := self._record) is None or (spec := self._host.workload.models.get(model)) is None:
            return
        nearly_hung = outcome.prepare_ms + outcome.infer_ms > spec.timeout_ms / 2
        if nearly_hung or outcome.status in (Status.WORKER_FAILED, Status.UNKNOWN_SESSION):
            record.crashes, record.crash_counts_at = self._host.crashes, math.inf
        elif outcome.ok and record.crash_counts_at < math.inf:  # so a worker is there
            record.crash_counts_at = min(record.crash_counts_at, self._second_tries_end(1.0))
            self._wakeup.set()
        if outcome.release == record.number and outcome.status in FAULTS:
            record.suspects.add(model)
            self._wakeup.set()


def by_model(faults: Mapping[str, str]) -> str:
    return " ".join(f"model {name}: {why}" for name, why in faults.items())
