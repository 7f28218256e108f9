"""Which job runs where, and when. No I/O and no clock of its own.

The rules, strongest first:

1. A job runs on the first entry of its model's `run_on` that is in service, on the least loaded worker there.
2. Live jobs go before a backlog, and a higher priority goes first. Those that are outranked share a tenth of the time.
3. A device that caches a model's parameters stays with them for a bounded streak, unless a deadline is near.
4. Flows share the workers equally by time used, and each flow's jobs start in order.

After a crash, each job that was in flight runs once more, alone and on its model's last resort.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from inferd.core.jobs import MOST_JOINED, Job, Outcome, Urgency
from inferd.errors import Status
from inferd.node.queue import Flow, Queue
from inferd.node.worker_state import WorkerExit, WorkerState

_LONGEST_STREAK = 16
# A job sent ahead to a busy CPU worker hides the daemon's round trip, but cannot move if another worker frees first.
_SECOND_JOB_MS = 25.0
_BATCH_MS = 1.0
_GATHERED_MS = 0.1  # such jobs fill one worker before the next, since waking another costs more than it saves
_OVERDUE_S = 0.1  # a CPU worker that has had its oldest job this long may have hung, so it gets no other
_MOST_REPRIEVES = 8  # or a job whose very size gets workers killed would go round for ever
_UNMEASURED_MS = 50.0
_OUTRANKED_SHARE = 1 / 9  # of the time that goes to the highest rank
_OWED_MS = 20.0  # how much of that share is saved up before it is paid
SESSION_LOST = "the session's state was lost with its worker or its model. Open it again."


@dataclass(slots=True)
class Placement:
    """Where a model can run just now."""

    tiers: Sequence[Sequence[WorkerState]] = ()  # by `run_on`, without the empty ones
    absence: Outcome | None = None  # the answer while there are no tiers; None if it is worth waiting
    token: object = None  # equal for models that share a device's cache
    cost_ms: float = _UNMEASURED_MS
    measured: bool = False
    batches: bool = False
    crowded_at: float = -math.inf  # when a job last found no idle worker


def _rank(flow: Flow) -> tuple[int, int]:
    """The lowest goes first."""
    return flow.jobs[0].urgency, -flow.jobs[0].priority


def _keeps_up(worker: WorkerState, job: Job, now: float) -> bool:
    """Whether it is idle, or has only just been sent others of this model."""
    return not worker.jobs or (worker.jobs[0].model == job.model and now - worker.jobs[0].started < 3e-3 * _BATCH_MS)


class Scheduler:
    def __init__(self, queue_length: int, queue_bytes: int, send: Callable[[WorkerState, Job], None]) -> None:
        self._send = send
        self.queue = Queue(queue_length, queue_bytes)
        self.placements: dict[str, Placement] = {}
        self._clock = 0.0  # virtual, in ms of work
        self._owed_ms = 0.0  # to outranked flows; negative once a long job of theirs has overdrawn it
        self._dispatching = False

    def submit(self, job: Job, now: float) -> None:
        job.submitted = now
        placement = self.placements[job.model]
        if refusal := self._refusal(job, placement):
            job.done(refusal)
        elif job.deadline <= now:
            self._expire(job, now)
        elif not self.queue.depth and (worker := self._worker_for(job, placement, now)):
            self._start(job, worker, placement, now)
        elif job.urgency is Urgency.SPARE:
            job.done(Outcome(Status.OVERLOADED, "no worker is idle."))
        else:
            if job.pin is None:
                placement.crowded_at = now
            self.queue.add(job, self._clock + placement.cost_ms)
            self.dispatch(now)
            for shed in self.queue.shed():
                shed.done(Outcome(Status.OVERLOADED, "the queue is full. Send more slowly, or try again."))

    def place(self, model: str, tiers: Sequence[Sequence[WorkerState]], token: object, absence: Outcome | None) -> None:
        """Say where a model can run. Call `review` afterwards."""
        placement = self.placements.setdefault(model, Placement())
        placement.tiers, placement.token, placement.absence = tiers, token, absence

    def forget(self, model: str) -> None:
        del self.placements[model]

    def finish(self, job: Job, outcome: Outcome) -> None:
        """A worker has answered. Call `dispatch` afterwards."""
        placement, took_ms = self.placements[job.model], outcome.prepare_ms + outcome.infer_ms
        if outcome.status == Status.OK:
            placement.cost_ms += (max(took_ms, 0.02) - placement.cost_ms) * (0.2 if placement.measured else 1)
            placement.measured, placement.batches = True, outcome.batches
        outcome.queue_ms = (job.started - job.submitted) * 1000
        job.done(outcome)

    def lose(self, end: WorkerExit, accelerator: str, now: float) -> None:
        """A worker is gone. Update the placements, and call `review` afterwards."""
        failed = []
        for job in reversed(end.jobs):
            if job is end.unseen and job.reprieves < _MOST_REPRIEVES:
                job.reprieves += 1
            else:
                job.crashes += not end.hung or job is end.jobs[0]
            if job.pin is not None:
                failed.append((job, Outcome(Status.UNKNOWN_SESSION, SESSION_LOST)))
            elif job.urgency is Urgency.SPARE:
                failed.append((job, Outcome(Status.WORKER_FAILED, f"its worker {end.cause}.", accelerator=accelerator)))
            elif job.crashes > 1:
                error = f"two workers in a row failed on this request; the second {end.cause}. Try again."
                failed.append((job, Outcome(Status.WORKER_FAILED, error, accelerator=accelerator)))
            else:
                job.deadline = max(job.deadline, now + 15)  # it did start in time, and is owed its second try
                self.queue.add(job, self._clock, first=True)
        for job, outcome in reversed(failed):
            job.done(outcome)

    def review(self, now: float) -> None:
        """The placements have changed: answer the jobs that now have nowhere to run, and start what can start."""
        refused = []
        for flow in [*self.queue.flows.values()]:
            while flow.jobs and (refusal := self._refusal(flow.jobs[0], self.placements[flow.jobs[0].model])):
                refused.append((self.queue.take(flow), refusal))
        for job, refusal in refused:
            job.done(refusal)
        self.dispatch(now)

    def expire(self, now: float) -> None:
        for job in self.queue.take_expired(now):
            self._expire(job, now)
        self.dispatch(now)

    def dispatch(self, now: float) -> None:
        if self._dispatching:  # a `done` below has submitted another job, which this loop will see
            return
        self._dispatching = True
        try:
            while self.queue.depth and (choice := self._choose(now)):
                flow, worker = choice
                self._share(flow)
                job = self.queue.take(flow)
                placement = self.placements[job.model]
                if job.deadline <= now:
                    self._expire(job, now)
                else:
                    self._clock = max(self._clock, flow.turn)
                    flow.turn = self._clock + placement.cost_ms
                    self._start(job, worker, placement, now)
        finally:
            self._dispatching = False

    def _share(self, chosen: Flow) -> None:
        """Keep the account between the highest rank that waits and all the others."""
        if len(self.queue.flows) > 1 and len(ranks := {_rank(flow) for flow in self.queue.flows.values()}) > 1:
            cost_ms = self.placements[chosen.jobs[0].model].cost_ms
            if _rank(chosen) == min(ranks):
                self._owed_ms = min(self._owed_ms + cost_ms * _OUTRANKED_SHARE, _OWED_MS + cost_ms)
            elif self._owed_ms >= _OWED_MS:
                self._owed_ms -= cost_ms

    def _choose(self, now: float) -> tuple[Flow, WorkerState] | None:
        flows = [*self.queue.flows.values()]
        if len(flows) > 1:
            flows.sort(key=lambda flow: (_rank(flow), flow.turn))
            if self._owed_ms >= _OWED_MS:
                highest = _rank(flows[0])
                flows.sort(key=lambda flow: (_rank(flow) == highest, flow.turn))
        reserved: list[WorkerState] = []
        for flow in flows:
            job = flow.jobs[0]
            placement = self.placements[job.model]
            worker = self._worker_for(job, placement, now, reserved)
            if worker is None:
                if job.crashes and placement.tiers:  # let one worker run dry for it
                    reserved.append(min(placement.tiers[-1], key=lambda worker: (worker.busy, len(worker.jobs))))
                continue
            if worker.kind.caches_parameters and worker.cached != placement.token and worker.streak < _LONGEST_STREAK:
                patient = job.deadline - now > 0.02 + (len(worker.jobs) + 2) * 2e-3 * placement.cost_ms
                if patient and (cached := self._cached_flow(flows, worker, _rank(flow))):
                    return cached, worker
            return flow, worker
        return None

    def _cached_flow(self, flows: list[Flow], worker: WorkerState, rank: tuple[int, int]) -> Flow | None:
        for flow in flows:
            job = flow.jobs[0]
            placement = self.placements[job.model]
            fits = _rank(flow) == rank and placement.token == worker.cached and not job.crashes
            if fits and worker in self._candidates(job, placement):
                return flow
        return None

    def _candidates(self, job: Job, placement: Placement) -> Sequence[WorkerState]:
        if job.pin is not None and job.pin.worker is not None:
            return [worker for tier in placement.tiers for worker in tier if worker.number == job.pin.worker]
        return placement.tiers[-1 if job.crashes else 0] if placement.tiers else ()

    def _worker_for(
        self, job: Job, placement: Placement, now: float, reserved: Sequence[WorkerState] = ()
    ) -> WorkerState | None:
        best, least = None, 1e9
        for worker in self._candidates(job, placement):
            load = len(worker.jobs) + (0.5 if worker.kind.caches_parameters and worker.cached != placement.token else 0)
            if (
                load < least
                and not worker.busy
                and worker not in reserved
                and (not worker.jobs or self._has_room(worker, job, now))
            ):
                if placement.cost_ms < _GATHERED_MS and worker.on_cpu and _keeps_up(worker, job, now):
                    return worker
                best, least = worker, load
        return best

    def _has_room(self, worker: WorkerState, job: Job, now: float) -> bool:
        running = worker.jobs
        if job.crashes or running[0].crashes or job.urgency is Urgency.SPARE:
            return False
        if worker.depth is not None:
            return len(running) < worker.depth
        if now - running[0].started > _OVERDUE_S:
            return False
        cost_ms = max(self.placements[running[0].model].cost_ms, self.placements[running[-1].model].cost_ms)
        if len(running) == 1:
            return cost_ms < _SECOND_JOB_MS
        joins = running[-1].model == job.model and job.pin is None and self.placements[job.model].batches
        return len(running) < MOST_JOINED and len(running) * cost_ms < (_SECOND_JOB_MS if joins else _BATCH_MS)

    def _start(self, job: Job, worker: WorkerState, placement: Placement, now: float) -> None:
        job.started = now
        if job.pin is not None:
            job.pin.worker = worker.number
        elif worker.jobs:
            placement.crowded_at = now
        worker.run(job, placement.token, now)
        self._send(worker, job)

    def _refusal(self, job: Job, placement: Placement) -> Outcome | None:
        if (pin := job.pin) is not None:
            pin.lost |= pin.worker is not None and not self._candidates(job, placement)
            if pin.lost:
                return Outcome(Status.UNKNOWN_SESSION, SESSION_LOST)
        absence = None if placement.tiers else placement.absence
        return absence and Outcome(absence.status, absence.error)

    def _expire(self, job: Job, now: float) -> None:
        waited_ms = (now - job.submitted) * 1000
        error = f"no worker was free within the deadline, after {waited_ms:.0f} ms. Raise `deadline_ms`, or send less."
        job.done(Outcome(Status.DEADLINE_EXCEEDED, error, queue_ms=waited_ms))
