"""Turns one model's part of a submission into a job, and keeps account of the jobs and pins that are open."""

import asyncio
import itertools
import math
import time
from collections.abc import Collection
from functools import partial

from inferd.core.jobs import Caller, Done, Form, Job, Outcome, Pin, Submission
from inferd.errors import Status
from inferd.node.loaded_model import LoadedModel
from inferd.node.routes import Route
from inferd.node.supervisor import Supervisor

_SWEEP_S = 0.02  # the least time between sweeps for expired jobs, each of which reads the whole queue


class Dispatcher:
    def __init__(self, supervisor: Supervisor) -> None:
        self.open_jobs = 0
        self.silent_since = math.inf  # since when jobs have been open and no worker has answered one
        self.let_go = supervisor.let_go
        self._supervisor, self._scheduler = supervisor, supervisor.scheduler
        self._loop = asyncio.get_running_loop()
        self._pin_numbers = itertools.count(1)
        self._pinned: dict[Pin, LoadedModel] = {}
        self._sweep: asyncio.TimerHandle | None = None
        self._sweep_at = math.inf

    def start(self, route: Route, asked: Submission, since: float, done: Done) -> None:
        """Run the route's own model alone. The deadline counts from `since`."""
        loaded, spec, pin, options, now = route.model, route.spec, asked.pin, asked.options, time.monotonic()
        assert loaded is not None
        if pin is not None and not pin.lost:
            self._pinned.setdefault(pin, loaded).pins.add(pin)
            pin.lost = pin not in loaded.pins
        loaded.users += 1
        if not self.open_jobs:
            self.silent_since = now
        self.open_jobs += 1
        deadline = since + (spec.live_deadline_ms() if asked.deadline_ms is None else asked.deadline_ms) / 1000
        ended = partial(self._ended, loaded, asked.form, done)
        job = Job(loaded.bundle.id, asked.form, asked.payload, ended, deadline, asked.flow, spec.priority, options, pin)
        job.bytes_bound_only, job.urgency = asked.at_least_once, asked.urgency
        job.timeout_s = spec.timeout_ms / 1000 * (len(options.crops) if options and options.crops else 1)
        self._scheduler.submit(job, now)
        if asked.caller is not Caller.NODE:
            loaded.asked_at.append(now)
        self._supervisor.job_came(loaded)
        self._watch_deadlines()

    def new_pin(self) -> Pin:
        return Pin(next(self._pin_numbers))

    def release_pin(self, pin: Pin) -> None:
        pin.lost = True
        if model := self._pinned.pop(pin, None):
            model.pins.discard(pin)
        self._supervisor.end_session(pin)

    def review(self, served: Collection[LoadedModel | None]) -> None:
        """Notice the private executors that have gone with their worker or their model."""
        for pin, model in self._pinned.items():
            pin.lost |= model not in served or (pin.worker is not None and not self._supervisor.worker_of(pin))
        self._watch_deadlines()

    def _ended(self, loaded: LoadedModel, form: Form, done: Done, outcome: Outcome) -> None:
        self.let_go(loaded)
        self.open_jobs -= 1
        outcome.packed = form is Form.MSGPACK
        if outcome.accelerator is not None:
            outcome.model_sha = loaded.sha
        if not self.open_jobs:
            self.silent_since = math.inf
        elif outcome.accelerator and outcome.status != Status.WORKER_FAILED:
            self.silent_since = time.monotonic()
        done(outcome)

    def _watch_deadlines(self) -> None:
        queue = self._scheduler.queue
        if queue.next_deadline < self._sweep_at - _SWEEP_S:
            if self._sweep is not None:
                self._sweep.cancel()
            self._sweep_at = max(queue.next_deadline, time.monotonic() + _SWEEP_S * min(queue.depth / 100, 10))
            self._sweep = self._loop.call_at(self._sweep_at, self._expire)

    def _expire(self) -> None:
        self._sweep, self._sweep_at = None, math.inf
        self._scheduler.expire(time.monotonic())
        self._watch_deadlines()
