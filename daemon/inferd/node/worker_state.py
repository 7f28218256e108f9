"""A worker's lifecycle as one table. No I/O and no clock of its own: `worker.py` supplies both.

- Only this class changes a worker's phase, its jobs in flight and its list of models. Everyone else reads them.
- Only a READY worker is given jobs. Those already in flight still finish while it describes or loads.
- A worker answers in the order asked, so a crash or a hang belongs to the oldest thing unanswered.
- A worker that ends is restarted at once the first time, and then with back-off.
"""

import itertools
import math
import signal
from collections import deque
from dataclasses import dataclass
from enum import Enum, auto

from inferd import devices
from inferd.core.devices import CPU, Device
from inferd.core.jobs import Job
from inferd.ipc.process import describe_exit
from inferd.util.backoff import Backoff

RETIRED = "is no longer needed"
_OPEN_S = 45.0  # a vendor's library may search 25 s for a missing device
LOAD_S, _BUILD_S = 60.0, 3600.0  # on top of the model's `timeout_ms`
_STEADY_S = 30.0
_numbers = itertools.count(1)


class WorkerPhase(Enum):
    DOWN = auto()
    OPENING = auto()
    READY = auto()
    DESCRIBING = auto()
    LOADING = auto()
    CHECKING = auto()
    ENDING = auto()  # its socket is closed, and its exit code is not known yet


DOWN, OPENING, READY, DESCRIBING, LOADING, CHECKING, ENDING = WorkerPhase
TRANSITIONS: dict[WorkerPhase, dict[str, WorkerPhase]] = {
    DOWN: {"start": OPENING},
    OPENING: {"opened": READY, "closed": ENDING},
    READY: {"describe": DESCRIBING, "load": LOADING, "closed": ENDING},
    DESCRIBING: {"finished": READY, "closed": ENDING},
    LOADING: {"check": CHECKING, "finished": READY, "closed": ENDING},
    CHECKING: {"check": CHECKING, "finished": READY, "closed": ENDING},
    ENDING: {"exited": DOWN},
}


@dataclass(frozen=True, slots=True)
class WorkerExit:
    """What the end of a worker means for everyone else."""

    cause: str
    jobs: tuple[Job, ...]  # in flight, oldest first
    hung: bool  # then only the oldest job is a suspect
    device_fault: bool  # which says nothing against a job or a model
    blamed: str | None  # the id of the model whose describing or loading ended it
    unseen: Job | None = None  # the newest job, if the worker was killed before it had read that


class WorkerState:
    def __init__(self, device: Device) -> None:
        self.device, self.kind, self.on_cpu = device, devices.kind_of(device), device.kind == CPU.kind
        self.phase, self.busy = DOWN, True  # busy: in any phase but READY
        self.number = 0  # of its process, once that has opened the device
        self.depth: int | None = None  # how many jobs it takes; None on the CPU, where that follows their cost
        self.jobs: deque[Job] = deque()
        self.loaded: set[str] = set()  # model ids
        self.used_at: dict[str, float] = {}  # when each of those was loaded, or last given a job
        self.loading: str | None = None  # the one being described, loaded or checked
        self.cached: object = None  # the token of the parameters in the device's cache
        self.streak = 0  # jobs in a row with that token
        self.due = math.inf  # when the oldest thing unanswered becomes a hang
        self.problem: str | None = None  # why its last process ended, until the next is ready
        self.retry_at = 0.0
        self.steady_since = math.inf  # a device may leave the bus and come back while it opens or loads
        self._backoff = Backoff(0.5, 10.0 if self.on_cpu else 60.0)
        self._failures = 0  # since it last worked
        self._cause: str | None = None  # why it was stopped, if it was
        self._hung = False
        self._opened_at = math.inf
        self._timeout_s = 0.0  # of the model in `loading`

    @property
    def given_up(self) -> bool:
        """Whether jobs should stop waiting for it. It is still tried, with back-off."""
        return self._opened_at == math.inf and self._failures > (4 if self.on_cpu else 1)

    @property
    def is_building(self) -> bool:
        return self.kind.builds and self.phase is LOADING

    def start(self, now: float) -> None:
        self._move("start", now)
        self._cause, self._hung = None, False

    def opened(self, depth: int, now: float) -> None:
        self._move("opened", now)
        self.number, self.depth, self.problem = next(_numbers), None if self.on_cpu else depth, None
        self._opened_at = self.steady_since = now

    def found(self, device: Device, replugged: bool) -> None:
        self.device = device
        if replugged and self.phase is DOWN:  # what it did before says nothing
            self._failures, self.retry_at = 0, 0.0
            self._backoff.reset()

    def run(self, job: Job, token: object, now: float) -> None:
        if self.busy:
            raise RuntimeError(f"a worker that is {self.phase.name} takes no job")
        job.number, self.used_at[job.model] = next(_numbers), now
        self.cached, self.streak = token, self.streak + 1 if self.cached == token else 1
        self.jobs.append(job)
        if len(self.jobs) == 1:
            self.due = now + job.timeout_s

    def answered(self, number: int, now: float) -> Job | None:
        """Take the job that an answer is for. None if that is not the oldest: then the worker cannot be trusted."""
        if not self.jobs or self.jobs[0].number != number:
            return None
        job, self._failures = self.jobs.popleft(), 0
        self._expect(now)
        return job

    def begin(self, model: str, timeout_s: float, describing: bool, now: float) -> None:
        self.loading, self._timeout_s = model, timeout_s
        self._move("describe" if describing else "load", now)
        if self.kind.resets_on_load:
            self.steady_since = math.inf

    def check(self, now: float) -> None:
        self._move("check", now)

    def finished(self, loaded: bool, now: float) -> None:
        self._move("finished", now)
        if loaded and self.loading is not None:
            self.loaded.add(self.loading)
            self.used_at[self.loading] = now
        self.loading, self.steady_since = None, min(self.steady_since, now)

    def unload(self, model: str) -> None:
        self.loaded.discard(model)
        self.used_at.pop(model, None)

    def closed(self, now: float, cause: str | None = None) -> None:
        """Its socket is closed: by us, for a `cause`, or from the other end."""
        if self.phase not in (ENDING, DOWN):
            self._cause = cause
            self._move("closed", now)

    def overdue(self, now: float) -> bool:
        """Whether it has hung, and must be killed."""
        if self.due > now:
            return False
        self._hung = True
        self.closed(now, "ran past `timeout_ms`" if self.jobs else "hung")
        return True

    def exited(self, code: int | None, now: float, left_unread: bool = False) -> WorkerExit:
        cause, jobs = self._cause or describe_exit(code), tuple(self.jobs)
        loading = None if jobs else self.loading
        if not self.on_cpu and self._cause is None and code is not None and code < 0:
            cause += f": {devices.crash_hint(self.device, -code, loading is not None or not self.number)}"
        # An abort is how a vendor's library meets a fault on the bus.
        device_fault = not self.on_cpu and code in (-signal.SIGABRT, -signal.SIGKILL) and not self._hung
        blamed = loading if (self._cause is None or self._hung) and not device_fault else None
        # On the CPU a job in flight is the likelier cause, and one bad request must not hold back the next worker.
        if blamed or now - self._opened_at > _STEADY_S or (self.on_cpu and jobs):
            self._failures = 0
        if not self._failures:
            self._backoff.reset()
        self.retry_at = now + (self._backoff.next() if self._failures else 0)
        self._failures += 1
        self.problem = f"its worker {cause}"
        self.jobs.clear()
        self.loaded.clear()
        self.used_at.clear()
        self.number, self.loading, self.cached = 0, None, None
        self._opened_at = self.steady_since = math.inf
        self._move("exited", now)
        unseen = jobs[-1] if jobs and left_unread and code == -signal.SIGKILL and not self._hung else None
        return WorkerExit(cause, jobs, self._hung, device_fault, blamed, unseen)

    def _move(self, event: str, now: float) -> None:
        if event not in TRANSITIONS[self.phase]:
            raise RuntimeError(f"a worker that is {self.phase.name} cannot take the event {event!r}")
        self.phase = TRANSITIONS[self.phase][event]
        self.busy = self.phase is not READY
        if not self.jobs or self.phase is ENDING:
            self._expect(now)

    def _expect(self, now: float) -> None:
        if self.jobs and self.phase is not ENDING:
            self.due = now + self.jobs[0].timeout_s
        elif self.phase in (DESCRIBING, LOADING, CHECKING):
            loading_s = _BUILD_S if self.kind.builds else LOAD_S
            self.due = now + self._timeout_s + (0 if self.phase is CHECKING else loading_s)
        else:
            self.due = now + _OPEN_S if self.phase is OPENING else math.inf
