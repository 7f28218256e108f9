"""Which job runs where, and when. No I/O and no clock of its own.

The rules, strongest first:

1. A job runs on the first entry of its model's `run_on` that is in service, on the least loaded worker there.
2. A higher priority goes first.
3. An Edge TPU stays with the parameters in its cache for a bounded streak, unless another job's deadline is near.
4. Flows share the workers equally by time used, and each flow's jobs start in order.

After a crash, each job that was in flight runs once more, alone and on its model's last resort.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from inferd.core.errors import Status
from inferd.core.jobs import Job, Outcome
from inferd.node.queue import Flow, Queue

_LONGEST_STREAK = 16
# A job sent ahead to a busy CPU worker hides the daemon's round trip, but cannot move if another worker frees first.
_SECOND_JOB_MS = 25.0
_BATCH_MS, _BATCH_JOBS = 1.0, 16
_UNMEASURED_MS = 50.0
SESSION_LOST = "the session's state was lost with its worker or its model. Open it again."


@dataclass(slots=True, eq=False)
class Lane:
    """A worker, as the scheduler sees it."""

    number: int
    accelerator: str
    start: Callable[[Job], None]
    depth: int | None = None  # None on the CPU, where it follows the jobs' cost
    has_cache: bool = False
    held: bool = False  # busy with something other than jobs
    running: deque[Job] = field(default_factory=deque)
    token: object = None
    streak: int = 0


@dataclass(slots=True)
class Placing:
    """Where a model can run just now."""

    tiers: Sequence[Sequence[Lane]] = ()  # by `run_on`, without the empty ones
    absence: Outcome | None = None  # the answer while there are no tiers; None if it is worth waiting
    token: object = None  # equal for models that share a TPU's cache
    cost_ms: float = _UNMEASURED_MS
    measured: bool = False


class Scheduler:
    def __init__(self, queue_length: int, queue_bytes: int) -> None:
        self.queue = Queue(queue_length, queue_bytes)
        self.placings: dict[str, Placing] = {}
        self.lanes: dict[int, Lane] = {}
        self._clock = 0.0  # virtual, in ms of work
        self._dispatching = False

    def submit(self, job: Job, now: float) -> None:
        job.submitted = now
        placing = self.placings[job.model]
        if refusal := self._refusal(job, placing):
            job.done(refusal)
        elif job.deadline <= now:
            self._expire(job, now)
        elif not self.queue.depth and (lane := self._lane_for(job, placing)):
            self._start(job, lane, placing, now)
        else:
            self.queue.add(job, self._clock + placing.cost_ms)
            self.dispatch(now)
            for shed in self.queue.shed():
                shed.done(Outcome(Status.OVERLOADED, "the queue is full. Send more slowly, or try again."))

    def finish(self, lane: Lane, outcome: Outcome, now: float) -> None:
        """The lane's oldest job has ended. Call `dispatch` afterwards."""
        job = lane.running.popleft()
        placing, took_ms = self.placings[job.model], outcome.prepare_ms + outcome.infer_ms
        if outcome.status == Status.OK:
            placing.cost_ms += (max(took_ms, 0.02) - placing.cost_ms) * (0.2 if placing.measured else 1)
            placing.measured = True
        outcome.accelerator, outcome.queue_ms = lane.accelerator, (job.started - job.submitted) * 1000
        job.done(outcome)

    def lose(self, lane: Lane, cause: str, now: float, oldest_only: bool = False) -> None:
        """A worker is gone. `oldest_only` clears the others in flight of suspicion. Update the placings first."""
        del self.lanes[lane.number]
        failed = []
        while lane.running:
            job = lane.running.pop()
            job.crashes += not (oldest_only and lane.running)
            if job.pin is not None:
                failed.append((job, Outcome(Status.UNKNOWN_SESSION, SESSION_LOST)))
            elif job.crashes > 1:
                error = f"two workers in a row failed on this request; the second {cause}. Try again."
                failed.append((job, Outcome(Status.WORKER_FAILED, error, accelerator=lane.accelerator)))
            else:
                job.deadline = max(job.deadline, now + 15)  # it did start in time, and is owed its second try
                self.queue.add(job, self._clock, first=True)
        for job, outcome in reversed(failed):
            job.done(outcome)

    def review(self, now: float) -> None:
        """The placings have changed: answer the jobs that now have nowhere to run, and start what can start."""
        refused = []
        for flow in [*self.queue.flows.values()]:
            while flow.jobs and (refusal := self._refusal(flow.jobs[0], self.placings[flow.jobs[0].model])):
                refused.append((self.queue.take(flow), refusal))
        for job, refusal in refused:
            job.done(refusal)
        self.dispatch(now)

    def expire(self, now: float) -> None:
        for job in self.queue.take_expired(now):
            self._expire(job, now)
        self.dispatch(now)

    def abandon(self, outcome: Callable[[], Outcome]) -> None:
        """Answer everything, queued or running."""
        for lane in self.lanes.values():
            lane.held = True
            while lane.running:
                lane.running.popleft().done(outcome())
        while self.queue.flows:
            self.queue.take(next(iter(self.queue.flows.values()))).done(outcome())

    def dispatch(self, now: float) -> None:
        if self._dispatching:  # a `done` below has submitted another job, which this loop will see
            return
        self._dispatching = True
        try:
            while self.queue.depth and (choice := self._choose(now)):
                flow, lane = choice
                job = self.queue.take(flow)
                placing = self.placings[job.model]
                if job.deadline <= now:
                    self._expire(job, now)
                else:
                    self._clock = max(self._clock, flow.turn)
                    flow.turn = self._clock + placing.cost_ms
                    self._start(job, lane, placing, now)
        finally:
            self._dispatching = False

    def _choose(self, now: float) -> tuple[Flow, Lane] | None:
        flows = [*self.queue.flows.values()]
        if len(flows) > 1:
            flows.sort(key=lambda flow: (-flow.jobs[0].priority, flow.turn))
        reserved: list[Lane] = []
        for flow in flows:
            job = flow.jobs[0]
            placing = self.placings[job.model]
            lane = self._lane_for(job, placing, reserved)
            if lane is None:
                if job.crashes and placing.tiers:  # let one worker run dry for it
                    reserved.append(min(placing.tiers[-1], key=lambda lane: (lane.held, len(lane.running))))
                continue
            if lane.has_cache and lane.token != placing.token and lane.streak < _LONGEST_STREAK:
                patient = job.deadline - now > 0.02 + (len(lane.running) + 2) * 2e-3 * placing.cost_ms
                if patient and (cached := self._cached_flow(flows, lane, job.priority)):
                    return cached, lane
            return flow, lane
        return None

    def _cached_flow(self, flows: list[Flow], lane: Lane, priority: int) -> Flow | None:
        for flow in flows:
            job = flow.jobs[0]
            placing = self.placings[job.model]
            fits = job.priority == priority and placing.token == lane.token and not job.crashes
            if fits and lane in self._candidates(job, placing):
                return flow
        return None

    def _candidates(self, job: Job, placing: Placing) -> Sequence[Lane]:
        if job.pin is not None and job.pin.worker is not None:
            return [lane for tier in placing.tiers for lane in tier if lane.number == job.pin.worker]
        return placing.tiers[-1 if job.crashes else 0] if placing.tiers else ()

    def _lane_for(self, job: Job, placing: Placing, reserved: Sequence[Lane] = ()) -> Lane | None:
        best, least = None, 1e9
        for lane in self._candidates(job, placing):
            load = len(lane.running) + (0.5 if lane.has_cache and lane.token != placing.token else 0)
            if (
                load < least
                and not lane.held
                and lane not in reserved
                and (not lane.running or self._has_room(lane, job))
            ):
                best, least = lane, load
        return best

    def _has_room(self, lane: Lane, job: Job) -> bool:
        running = lane.running
        if job.crashes or running[0].crashes:
            return False
        if lane.depth is not None:
            return len(running) < lane.depth
        cost_ms = max(self.placings[running[0].model].cost_ms, self.placings[running[-1].model].cost_ms)
        if len(running) == 1:
            return cost_ms < _SECOND_JOB_MS
        return len(running) < _BATCH_JOBS and len(running) * cost_ms < _BATCH_MS

    def _start(self, job: Job, lane: Lane, placing: Placing, now: float) -> None:
        job.started = now
        if job.pin is not None:
            job.pin.worker = lane.number
        if lane.has_cache:
            lane.token, lane.streak = placing.token, lane.streak + 1 if lane.token == placing.token else 1
        lane.running.append(job)
        lane.start(job)

    def _refusal(self, job: Job, placing: Placing) -> Outcome | None:
        if (pin := job.pin) is not None:
            pin.lost |= pin.worker is not None and not self._candidates(job, placing)
            if pin.lost:
                return Outcome(Status.UNKNOWN_SESSION, SESSION_LOST)
        absence = None if placing.tiers else placing.absence
        return absence and Outcome(absence.status, absence.error)

    def _expire(self, job: Job, now: float) -> None:
        waited_ms = (now - job.submitted) * 1000
        error = f"no worker was free within the deadline, after {waited_ms:.0f} ms. Raise `deadline_ms`, or send less."
        job.done(Outcome(Status.DEADLINE_EXCEEDED, error, queue_ms=waited_ms))
