"""One worker's I/O: its process, its messages and its timer. `worker_state.py` decides what they mean."""

import asyncio
import math
from typing import Protocol

from inferd.core.bundles import Bundle
from inferd.core.devices import Device
from inferd.core.jobs import Form, Job, Outcome
from inferd.errors import InferenceError
from inferd.ipc import messages
from inferd.ipc.active_wait import TINY_MS, ActiveWait
from inferd.ipc.messages import MessageReader, ModelReport, RunReport
from inferd.ipc.process import ChildProcess
from inferd.ipc.shared_result import SharedResult, new_shared_result
from inferd.manifest.document import Manifest
from inferd.node import worker_rules
from inferd.node.event_loop import EventLoop
from inferd.node.loaded_model import check_request
from inferd.node.worker_state import CHECKING, DESCRIBING, LOADING, OPENING, WorkerExit, WorkerState
from inferd.protocol.replies import judge

_KEPT_S = 5.0  # the memory of a large result, for the next
_LONE_JOBS = 4  # in a row, before polling begins. Requests that overlap also come alone now and then


class WorkerListener(Protocol):
    def job_ended(self, job: Job, outcome: Outcome) -> None: ...

    def load_ended(self, worker: "Worker", model: str, report: ModelReport, check_fault: str | None) -> None: ...

    def worker_heard(self, changed: bool) -> None:
        """Follows the other calls for one read. `changed` if that held more than the answers to jobs."""

    def worker_exited(self, worker: "Worker", end: WorkerExit) -> None: ...


class Worker:
    def __init__(self, device: Device, listener: WorkerListener) -> None:
        self.state = WorkerState(device)
        self.process: ChildProcess[messages.Answer] | None = None
        self.load_began = 0.0
        self.unconfined: tuple[str, ...] = ()
        self._listener, self._loop = listener, asyncio.get_running_loop()
        self._bundle: Bundle  # of the latest load
        self._report = ModelReport()
        self._checks: list[int] = []  # those still to pass, by number
        self._check_form = Form.FILE
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._wait_actively = self._loop.wait_actively if isinstance(self._loop, EventLoop) else lambda wait: None
        self._for_answer, self._for_request = ActiveWait(), ActiveWait()
        self._lone_jobs = 0  # in a row
        self._shared_result: SharedResult | None = None
        self._giving_back: asyncio.TimerHandle | None = None

    def start(self, manifest: Manifest, shared: bool) -> None:
        self.state.start(self._loop.time())
        device = self.state.device
        try:
            callbacks = self._received, self._exited, self.stop
            environment = worker_rules.environment(device)
            with new_shared_result() as (self._shared_result, memory):
                self.process = ChildProcess("inferd.worker", messages.ANSWERS, *callbacks, environment, shared, memory)
        except OSError as error:
            self.stop(f"could not start: {error.strerror}")
            self._loop.call_soon(self._exited, None)
        rules = worker_rules.confinement(device, manifest)
        self.send(messages.Open(device, manifest.accelerators, manifest.limits, manifest.node.state_dir, rules))

    def stop(self, cause: str | None = None) -> None:
        self.state.closed(self._loop.time(), cause)
        if self.process is not None:
            self.process.kill()

    def send(self, command: messages.Command, body: bytes | memoryview = b"") -> None:
        if self.process is not None:
            self.process.send(command, body)
        if self.state.due < self._timer_at:
            self._set_timer()

    def run(self, job: Job, spare_cores: int, expected_ms: float) -> None:
        """Send a job that the state has just taken."""
        session = job.pin.number if job.pin else 0
        self._lone_jobs = self._lone_jobs + 1 if len(self.state.jobs) == 1 and expected_ms < TINY_MS else 0
        lone = self._lone_jobs >= _LONE_JOBS
        self.send(messages.Run(job.model, job.form, job.options, session, spare_cores, job.number, lone), job.payload)
        if lone:
            self._wait_actively(self._for_answer)

    def load(self, bundle: Bundle, describing: bool, checked: bool) -> None:
        """Describe or load a model, behind the jobs in flight. If `checked`, it must also pass its checks."""
        self._bundle, self.load_began = bundle, self._loop.time()
        self._checks = [*range(len(bundle.check_inputs))] if checked and not describing else []
        self.state.begin(bundle.id, bundle.spec.timeout_ms / 1000, describing, self.load_began)
        self.send(messages.Describe(bundle) if describing else messages.Load(bundle))

    def unload(self, model: str) -> None:
        """Behind the jobs in flight, which therefore finish."""
        self.state.unload(model)
        self.send(messages.Unload(model))

    def _set_timer(self) -> None:
        """One timer serves many jobs: it is moved only when it would be late."""
        if self._timer is not None:
            self._timer.cancel()
        self._timer_at = self.state.due
        self._timer = self._loop.call_at(self._timer_at, self._timer_rang) if self._timer_at < math.inf else None

    def _timer_rang(self) -> None:
        if self.state.overdue(self._loop.time()):
            self.stop()
        self._set_timer()

    def _received(self, answers: list[tuple[messages.Answer, memoryview]]) -> None:
        state, now, changed = self.state, self._loop.time(), False
        for answer, body in answers:
            if type(answer) is RunReport and (job := state.answered(answer.job, now)):
                self._listener.job_ended(job, self._outcome(answer, body, job.form))
                if self._lone_jobs >= _LONE_JOBS and not state.jobs:
                    self._wait_actively(self._for_request)
                continue
            changed = True
            if isinstance(answer, messages.Broken):
                self.stop(f"failed: {answer.problem}")
            elif isinstance(answer, messages.Opened) and state.phase is OPENING:
                state.opened(answer.depth, now)
                self.unconfined = answer.unconfined
            elif isinstance(answer, ModelReport) and state.phase in (DESCRIBING, LOADING) and not state.jobs:
                self._report = answer
                self._next_check()
            elif isinstance(answer, RunReport) and state.phase is CHECKING and not answer.job:
                self._judge(self._outcome(answer, body, self._check_form))
            else:
                self.stop("answered out of turn")
                break
        if state.due < self._timer_at:
            self._set_timer()
        self._listener.worker_heard(changed)

    def _outcome(self, done: RunReport, body: memoryview, form: Form) -> Outcome:
        kept = body if len(body) > MessageReader.USUAL_BYTES else bytes(body)  # a larger one's buffer is not used again
        if done.shared_bytes and self._shared_result:
            kept = self._shared_result.take(done.shared_bytes)
            self._give_back_later()
        outcome = Outcome(done.status, done.error, kept, form is Form.MSGPACK, self.state.device.id)
        outcome.prepare_ms, outcome.infer_ms, outcome.summary = done.prepare_ms, done.infer_ms, done.summary
        outcome.cpu_ms, outcome.memory_mb, outcome.batches = done.cpu_ms, done.memory_mb, done.batches
        return outcome

    def _give_back_later(self) -> None:
        if self._giving_back:
            self._giving_back.cancel()
        self._giving_back = self._loop.call_later(_KEPT_S, self._give_back)

    def _give_back(self) -> None:
        if self._shared_result and (self.state.jobs or self.state.busy or not self._shared_result.give_back()):
            self._give_back_later()

    def _next_check(self) -> None:
        if self._report.error or not self._checks:
            return self._finish(None)
        self.state.check(self._loop.time())
        try:
            self._check_form, payload = check_request(self._bundle, self._checks[0])
        except InferenceError as error:
            return self._judge(Outcome(error.status, str(error)))
        return self.send(messages.Run(self._bundle.id, self._check_form), payload)

    def _judge(self, outcome: Outcome) -> None:
        if fault := judge(self._bundle.spec.checks[self._checks.pop(0)], outcome):
            self.send(messages.Unload(self._bundle.id))
            self._finish(fault)
        else:
            self._next_check()

    def _finish(self, check_fault: str | None) -> None:
        loaded = self.state.phase is not DESCRIBING and not (self._report.error or check_fault)
        self.state.finished(loaded, self._loop.time())
        self._listener.load_ended(self, self._bundle.id, self._report, check_fault)

    def _exited(self, code: int | None) -> None:
        end = self.state.exited(code, self._loop.time(), self.process is not None and self.process.left_unread)
        self.process = self._shared_result = None
        self._set_timer()
        self._listener.worker_exited(self, end)
