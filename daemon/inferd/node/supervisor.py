"""Keeps the workers in step with the devices that exist and the models that are held.

Every event ends in `reconcile`, which compares what is with what should be and tells the scheduler where each model
can run. Nothing else starts a worker or loads a model.
"""

import asyncio
import logging
import math
import os
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from inferd import devices
from inferd.core.bundles import Bundle
from inferd.core.devices import CPU, Device
from inferd.core.jobs import Job, Outcome, Pin, Urgency
from inferd.errors import Status
from inferd.files.bundles import close_bundle
from inferd.ipc.messages import EndSession, ModelReport
from inferd.manifest.device_kinds import file_key
from inferd.manifest.document import Manifest
from inferd.node.copies import REVIEW_S, Copies
from inferd.node.loaded_model import LoadedModel, assign_files
from inferd.node.metrics import Tallies
from inferd.node.scheduler import Scheduler
from inferd.node.worker import Worker
from inferd.node.worker_state import DOWN, LOAD_S, RETIRED, WorkerExit, WorkerState
from inferd.util.free_memory import free_bytes

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, manifest: Manifest, tallies: Tallies, changed: Callable[[], None]) -> None:
        self.scheduler = Scheduler(manifest.limits.queue_length, int(manifest.limits.queue_mb * 2**20), self._send)
        self.job_ended = self.scheduler.finish
        self.models: dict[str, LoadedModel] = {}
        self.crashes = 0
        self._manifest, self._tallies, self._changed = manifest, tallies, changed
        self._loop, self._cores = asyncio.get_running_loop(), len(os.sched_getaffinity(0))
        self._all: dict[WorkerState, Worker] = {}
        workers = manifest.accelerators.cpu.workers
        self._cpus = [self._add(CPU) for _ in range(self._cores if workers == "auto" else workers)]
        self._copies = Copies([worker.state for worker in self._cpus], self._cores, self.scheduler, free_bytes)
        self._copies_timer: asyncio.TimerHandle | None = None
        self._job_came = False  # since the copies were last reviewed on that timer
        self._others: dict[str, Worker] = {}  # by device id
        self._trial: Worker | None = None
        self._found: dict[str, Device] = {}
        self._files: dict[str, str | None] = {}  # by device id: the hash of the only file that it is to hold
        self._serving: Sequence[LoadedModel] = ()
        self._staging: Sequence[LoadedModel] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._reconciling = self._again = self._stopped = False

    @property
    def workers(self) -> list[Worker]:
        """Those that take jobs."""
        return [*self._cpus, *self._others.values()]

    def pids(self) -> list[int]:
        return [worker.process.pid for worker in self._all.values() if worker.process]

    def hold(self, bundle: Bundle) -> LoadedModel:
        """Take over a bundle, and try again whatever has failed with it. Pair with `let_go`."""
        model = self.models.setdefault(bundle.id, LoadedModel(bundle))
        if model.bundle is bundle:
            self.scheduler.place(bundle.id, (), bundle.id, None)
        else:
            close_bundle(bundle)
        model.users += 1
        model.try_again()
        return model

    def let_go(self, model: LoadedModel) -> None:
        model.users -= 1
        if not model.users:
            self._loop.call_soon(self.reconcile)

    def prefer(self, serving: Sequence[LoadedModel], staging: Sequence[LoadedModel] | None) -> None:
        """Say which models are served and which are about to be. Any other is only finishing its jobs."""
        self._serving, self._staging = serving, staging
        self.reconcile()

    def devices_found(self, attached: Iterable[Device], scan_began: float) -> None:
        found = {device.id: device for device in attached}
        for name, worker in self._others.items():
            device = found.get(name)
            if device is not None and device.usable:
                worker.state.found(device, replugged=name not in self._found)
            elif worker.state.steady_since < scan_began:
                worker.stop(f"was stopped: {device.problem}" if device else "was stopped: the device is unplugged.")
        if found != self._found:
            self._found = found
            self.reconcile()

    def job_came(self, model: LoadedModel) -> None:
        if model.placed_at < math.inf:  # it has no worker
            self._review_copies_at(self._loop.time())
        elif not self._job_came:
            self._job_came = True
            self._review_copies_at(self._loop.time() + REVIEW_S)

    def worker_of(self, pin: Pin) -> Worker | None:
        return next((worker for state, worker in self._all.items() if state.number == pin.worker), None)

    def end_session(self, pin: Pin) -> None:
        if worker := self.worker_of(pin):
            worker.send(EndSession(pin.number))

    async def stop(self) -> None:
        self._stopped = True
        for model in self.models:
            self.scheduler.place(model, (), model, _stopping())
        self.scheduler.review(self._loop.time())
        for worker in self._all.values():
            worker.stop(RETIRED)
        while any(state.phase is not DOWN for state in self._all):
            await asyncio.sleep(0.002)

    def accelerators(self) -> list[Device]:
        """The devices, with what their workers have learnt of them."""
        cpu_down = all(worker.state.given_up for worker in self._cpus)
        listed = [replace(CPU, usable=False, problem=self._cpus[0].state.problem) if cpu_down else CPU]
        for device in self._found.values():
            problem = device.usable and device.id in self._others and self._others[device.id].state.problem
            listed.append(replace(device, usable=False, problem=problem) if problem else device)
        return listed

    def settled(self, model: LoadedModel, everywhere: bool) -> bool:
        """Whether waiting would tell no more about a model: on the CPU and one device at least, or `everywhere`."""
        if not model.described:
            return model.has_failed(CPU) or all(worker.state.given_up for worker in self._cpus)
        pending = [worker.state for worker in self.workers if self._coming(model, worker.state)]
        if not self.scheduler.placements[model.bundle.id].tiers:
            return not pending
        if everywhere:  # a long build goes on while another device answers
            return all(self._builds_since(state) + LOAD_S <= self._loop.time() for state in pending)
        return not any(state.on_cpu for state in pending)

    def absence(self, model: LoadedModel, run_on: str) -> str | None:
        """Why a model is not being served on this entry of its `run_on`, if it is not."""
        if not all(state.is_building for state in self._holders(model, run_on)):
            return None
        for device in self.accelerators():
            if device.matches(run_on):
                failure, worker = model.failures.get(device.id), self._others.get(device.id)
                if failure or not device.usable:
                    return f"{device.id}: {failure.error if failure else device.problem}"
                if worker is not None and _sole_file(model, worker.state) != self._files.get(device.id):
                    return worker.state.kind.crowded
                if worker is not None and worker.state.is_building:
                    return f"{device.id} is preparing a model, which may take minutes the first time."
                return None if device is CPU else f"{device.id} is starting."
        return devices.absence(run_on, self._manifest.accelerators)

    def load_ended(self, worker: Worker, model: str, report: ModelReport, check_fault: str | None) -> None:
        if self.models[model].described or report.error:
            self._count_load(worker, model, report)
        self.models[model].reported(worker.state.device, report, check_fault, self._loop.time())

    def worker_heard(self, changed: bool) -> None:
        if changed:
            self.reconcile()
        else:
            self.scheduler.dispatch(self._loop.time())

    def worker_exited(self, worker: Worker, end: WorkerExit) -> None:
        device, now = worker.state.device, self._loop.time()
        if self._stopped:
            for job in end.jobs:
                job.done(_stopping())
            return
        if end.cause != RETIRED:
            log.warning("%s: its worker %s", device.id, end.cause, extra={"accelerator": device.id})
        elif worker is self._trial:
            self._trial = None
            del self._all[worker.state]
        if end.blamed and self.models[end.blamed].ended_worker(device, end.cause, end.hung, now):
            self._count_load(worker, end.blamed, ModelReport(error=end.cause))
        self.crashes += any(job.urgency is not Urgency.SPARE for job in end.jobs[:1]) and not end.device_fault
        self.scheduler.lose(end, device.id, now)
        self.reconcile()

    def reconcile(self) -> None:
        self._again = True
        if self._stopped or self._reconciling:  # answering a job below can come back here
            return
        self._reconciling = True
        try:
            while self._again:
                self._again, now = False, self._loop.time()
                self._drop_unused()
                self._match_devices()
                self._match_trial(now)
                self._copies.review(self.models.values(), now)
                for worker in self._all.values():
                    self._tend(worker, now)
                for model in self.models.values():
                    self._place(model)
                self.scheduler.review(now)
        finally:
            self._reconciling = False
        self._wake_for_retries(now)
        self._review_copies_at(self._copies.due)
        self._changed()

    def _review_copies_at(self, when: float) -> None:
        timer = self._copies_timer
        if len(self._cpus) > 1 and when < (timer.when() if timer else math.inf):
            if timer:
                timer.cancel()
            self._copies_timer = self._loop.call_at(when, self._review_copies)

    def _review_copies(self) -> None:
        self._copies_timer, self._job_came = None, False
        if self._stopped:
            return
        if self._copies.review(self.models.values(), self._loop.time()):
            self.reconcile()
        self._review_copies_at(self._copies.due)

    def _add(self, device: Device) -> Worker:
        worker = Worker(device, self)
        return self._all.setdefault(worker.state, worker)

    def _send(self, state: WorkerState, job: Job) -> None:
        spare_cores, placement = 0, self.scheduler.placements[job.model]
        lone = state.on_cpu and len(state.jobs) == 1 and not self.scheduler.queue.depth
        if lone and state is placement.tiers[0][0]:  # only one copy need ever have threads
            spare_cores = self._cores
            for other in self._all:
                spare_cores -= bool(other.jobs or other.loading)
        self._all[state].run(job, max(spare_cores, 0), placement.cost_ms)

    def _count_load(self, worker: Worker, model: str, report: ModelReport) -> None:
        name, took_ms = self.models[model].bundle.name, (self._loop.time() - worker.load_began) * 1000
        status = Status.MODEL_ERROR if report.error else Status.OK
        self._tallies.count("loads", name, status, took_ms, report.cpu_ms, report.memory_mb)

    def _drop_unused(self) -> None:
        loading = {state.loading for state in self._all}
        for name, model in [*self.models.items()]:
            if not model.users and name not in loading:
                close_bundle(self.models.pop(name).bundle)
                self.scheduler.forget(name)

    def _match_devices(self) -> None:
        models = self.models.values()
        wanted = [name for name, it in self._found.items() if it.usable and any(model.wants(it) for model in models)]
        for name, worker in [*self._others.items()]:
            if name not in wanted and worker.state.phase is DOWN:
                del self._others[name], self._all[worker.state]
                for model in models:
                    model.forget(worker.state.device)
            elif not any(model.wants(worker.state.device) for model in models):
                worker.stop(RETIRED)
        self._others |= {name: self._add(self._found[name]) for name in wanted if name not in self._others}
        fit: dict[str, list[str]] = {}
        for model in self._serving if self._staging is None else self._staging:
            for name, worker in self._others.items():
                if model.wants(worker.state.device) and (file := _sole_file(model, worker.state)):
                    fit.setdefault(file, []).append(name)
        current = {name: self._files.get(name) for name in self._others}
        self._files = {name: file or current[name] for name, file in assign_files(fit, current).items()}

    def _match_trial(self, now: float) -> None:
        """A model's first load may take a minute, hang or crash. While others serve, it gets a worker of its own."""
        wanted = any(_untried(model) and model.may_try(CPU, now) for model in self.models.values())
        if self._trial is None:
            if wanted and any(model.proven for model in self._serving):
                self._trial = self._add(CPU)
        elif not wanted and self._trial.state.phase is DOWN:
            del self._all[self._trial.state]
            self._trial = None
        elif not wanted and not self._trial.state.loading:
            self._trial.stop(RETIRED)

    def _belongs(self, model: LoadedModel, state: WorkerState) -> bool:
        if state.on_cpu:
            return model.wants(CPU) and state in self._copies.wanted.get(model.bundle.id, (self._copies.home,))
        return model.wants(state.device) and _sole_file(model, state) == self._files.get(state.device.id)

    def _coming(self, model: LoadedModel, state: WorkerState) -> bool:
        """Whether this worker can be expected to serve the model soon."""
        failed = model.has_failed(state.device) or state.given_up
        return model.bundle.id not in state.loaded and self._belongs(model, state) and not failed

    def _tend(self, worker: Worker, now: float) -> None:
        state = worker.state
        if state.phase is DOWN and state.retry_at <= now:
            worker.start(self._manifest, shared=state.on_cpu and len(self._cpus) > 1)
        if state.busy:
            return
        for name in [*state.loaded]:
            if worker is self._trial or name not in self.models or not self._belongs(self.models[name], state):
                worker.unload(name)
        tries_new = worker is self._trial or self._trial is None or self._trial.state.given_up
        for name, model in self.models.items():
            if name in state.loaded or not model.may_try(state.device, now):
                continue
            if state.on_cpu and _untried(model):  # by one worker first, so that a crash costs just that one
                due = tries_new and not any(other.on_cpu and other.loading == name for other in self._all)
            else:
                due = model.described and worker is not self._trial and self._belongs(model, state)
            if due:
                # A model with a `head` or `then` answers through others, so its checks run as ordinary jobs.
                checked = state.device.id not in model.proven and not (model.bundle.spec.head or model.bundle.spec.then)
                worker.load(model.bundle, not model.described, checked)
                return

    def _holders(self, model: LoadedModel, run_on: str) -> list[WorkerState]:
        states = (worker.state for worker in self.workers)
        return [state for state in states if model.bundle.id in state.loaded and state.device.matches(run_on)]

    def _place(self, model: LoadedModel) -> None:
        name, preference = model.bundle.id, model.bundle.spec.preference()
        wanted = self._copies.wanted.get(name)
        if wanted and model.may_try(CPU, self._loop.time()) and all(name in state.loaded for state in wanted):
            model.forget(CPU)  # the copy that failed is no longer needed
        tiers = [holders for run_on in preference if (holders := self._holders(model, run_on))]
        tiers = [tier for tier in tiers if not all(state.is_building for state in tier)] or tiers
        own_faults = (fault.error for device, fault in model.failures.items() if device == CPU.id or not fault.crashed)
        displaced = self._staging is not None and model not in self._staging
        displaced = displaced and any(_sole_file(model, worker.state) for worker in self._others.values())
        if tiers or displaced or not self.settled(model, everywhere=True):
            absence = None
        elif error := model.fault or next(own_faults, None):
            absence = Outcome(Status.MODEL_ERROR, error)
        else:
            causes = " ".join(self.absence(model, run_on) or "" for run_on in preference)
            remedy = "" if "cpu" in preference else " To fall back, give it a CPU twin as `file` and `cpu` in `run_on`."
            absence = Outcome(Status.UNAVAILABLE, f"the model has nowhere to run: {causes}{remedy}")
        model.placed_at = math.inf if tiers or absence else min(model.placed_at, self._loop.time())
        self.scheduler.place(name, tiers, (model.info and model.info.cache_token) or name, absence)

    def _builds_since(self, state: WorkerState) -> float:
        return self._all[state].load_began if state.is_building else math.inf

    def _wake_for_retries(self, now: float) -> None:
        times = [state.retry_at if state.phase is DOWN else self._builds_since(state) + LOAD_S for state in self._all]
        times += [failure.retry_at for model in self.models.values() for failure in model.failures.values()]
        if self._timer is not None:
            self._timer.cancel()
        soonest = min((time for time in times if time > now), default=math.inf)
        self._timer = self._loop.call_at(soonest, self.reconcile) if soonest < math.inf else None


def _untried(model: LoadedModel) -> bool:
    """Whether a CPU worker has yet to describe it, or to load it for the first time."""
    return not model.described or (model.wants(CPU) and CPU.id not in model.proven)


def _sole_file(model: LoadedModel, state: WorkerState) -> str | None:
    """The hash of the model's file for a device that holds one file at a time."""
    file = model.bundle.files.get(file_key(state.device.kind)) if state.kind.holds_one_file else None
    return file.sha256 if file else None


def _stopping() -> Outcome:
    return Outcome(Status.UNAVAILABLE, "the node is stopping. Try again.")
