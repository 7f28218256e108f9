"""Jobs that wait for a worker: bounded in number and bytes, and kept apart by flow."""

import math
from collections import deque
from dataclasses import dataclass, field

from inferd.core.jobs import Job, Pin

_OVERHEAD_BYTES = 1024  # roughly what the daemon holds for a job besides its payload


@dataclass(slots=True, eq=False)
class Flow:
    """Jobs of one caller for one model, which run in order."""

    turn: float  # on the scheduler's virtual clock: when its first job is due
    jobs: deque[Job] = field(default_factory=deque)
    size: int = 0  # bytes
    count: int = 0  # jobs that count towards the length limit


class Queue:
    def __init__(self, most_jobs: int, most_bytes: int) -> None:
        self.flows: dict[tuple[str, str, Pin | None], Flow] = {}
        self.depth = 0
        self.next_deadline = math.inf  # never later than the real one
        self._most_jobs, self._most_bytes = most_jobs, most_bytes
        self._size = self._count = 0

    def add(self, job: Job, turn: float, first: bool = False) -> Flow:
        """Queue a job whatever the bounds. `turn` is for its flow, if that is new."""
        key = (job.flow, job.model, job.pin)
        flow = self.flows.get(key) or self.flows.setdefault(key, Flow(turn))
        (flow.jobs.appendleft if first else flow.jobs.append)(job)
        self._account(flow, job, 1)
        self.next_deadline = min(self.next_deadline, job.deadline)
        return flow

    def take(self, flow: Flow, newest: bool = False) -> Job:
        job = flow.jobs.pop() if newest else flow.jobs.popleft()
        self._account(flow, job, -1)
        if not flow.jobs:
            del self.flows[job.flow, job.model, job.pin]
        return job

    def shed(self) -> list[Job]:
        """Get back within the bounds. The newest jobs of the greediest flow go, so a flood hurts only itself."""
        shed = []
        while self._size > self._most_bytes and self.depth > 1:
            shed.append(self.take(max(reversed(self.flows.values()), key=lambda flow: flow.size), newest=True))
        while self._count > self._most_jobs:
            flow = max(reversed(self.flows.values()), key=lambda flow: (flow.count, -flow.jobs[0].priority))
            job = next(job for job in reversed(flow.jobs) if not job.bytes_bound_only)
            flow.jobs.remove(job)
            flow.jobs.append(job)
            shed.append(self.take(flow, newest=True))
        return shed

    def take_expired(self, now: float) -> list[Job]:
        expired: list[Job] = []
        self.next_deadline = math.inf
        for flow in [*self.flows.values()]:
            for _ in range(len(flow.jobs)):
                if flow.jobs[0].deadline <= now:
                    expired.append(self.take(flow))
                else:
                    self.next_deadline = min(self.next_deadline, flow.jobs[0].deadline)
                    flow.jobs.rotate(-1)
        return expired

    def _account(self, flow: Flow, job: Job, sign: int) -> None:
        size, count = sign * (len(job.payload) + _OVERHEAD_BYTES), 0 if job.bytes_bound_only else sign
        flow.size += size
        flow.count += count
        self._size += size
        self._count += count
        self.depth += sign
