"""From a model's name to a job: the routing table, and the way in for every adapter."""

import asyncio
import itertools
import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from inferd.core.host import UNKNOWN_MODEL, Observer, Tap
from inferd.core.jobs import Done, Form, Job, Options, Outcome, Pin, Urgency
from inferd.core.model_info import ModelInfo
from inferd.errors import InferenceError, Status, excerpt
from inferd.manifest.local import Limits
from inferd.manifest.models import ModelSpec
from inferd.node.loaded_model import LoadedModel
from inferd.node.metrics import Tallies
from inferd.node.sessions import Sessions
from inferd.node.supervisor import Supervisor
from inferd.protocol.chaining import through_head, with_head
from inferd.protocol.routing import PLAIN, read_routing
from inferd.util.buffers import Payload

log = logging.getLogger(__name__)
_LIVE = Urgency.LIVE
_SWEEP_S = 0.02  # the least time between sweeps for expired jobs, each of which reads the whole queue


@dataclass(slots=True)
class Route:
    spec: ModelSpec
    model: LoadedModel | None  # None if its files could not be read
    error: str | None = None  # that, or a failed check through its `head`
    unchecked: bool = False  # its `head` could not be asked yet
    head: LoadedModel | None = None

    @property
    def info(self) -> ModelInfo | None:
        return with_head(self.spec, self.model.info, self.head.info if self.head else None) if self.model else None


class Router:
    def __init__(self, supervisor: Supervisor, limits: Limits, tallies: Tallies) -> None:
        self.routes: Mapping[str, Route] = {}
        self.release = 0
        self.sessions = Sessions(self, limits, tallies)
        self.open_jobs = 0
        self.silent_since = math.inf  # since when jobs have been open and no worker has answered one
        self._supervisor, self._scheduler = supervisor, supervisor.scheduler
        self._max_payload_mb = limits.max_payload_mb
        self._loop = asyncio.get_running_loop()
        self._observers: list[Observer] = [tallies.observe]
        self._taps: list[Tap] = []
        self._pin_numbers = itertools.count(1)
        self._pinned: dict[Pin, LoadedModel] = {}
        self._sweep: asyncio.TimerHandle | None = None
        self._sweep_at = math.inf

    def swap(self, routes: Mapping[str, Route], release: int) -> None:
        self.routes, self.release = routes, release

    def review(self) -> None:
        """Notice the private executors that have gone with their worker or their model."""
        served = {route.model for route in self.routes.values()}
        for pin, model in self._pinned.items():
            pin.lost |= model not in served or (pin.worker is not None and not self._supervisor.worker_of(pin))
        self.sessions.drop_lost()
        self._watch_deadlines()

    def observe(self, observer: Observer) -> None:
        self._observers.append(observer)

    def tap(self, tap: Tap) -> Callable[[], None]:
        self._taps.append(tap)
        return lambda: self._taps.remove(tap) if tap in self._taps else None

    def new_pin(self) -> Pin:
        return Pin(next(self._pin_numbers))

    def release_pin(self, pin: Pin) -> None:
        pin.lost = True
        if model := self._pinned.pop(pin, None):
            model.pins.discard(pin)
        self._supervisor.end_session(pin)

    def client_left(self, client: str) -> None:
        self.sessions.client_left(client)

    def request(
        self,
        model: str,
        payload: Payload,
        done: Done,
        *,
        at_least_once: bool = False,
        expiry_s: float | None = None,
        pooled: bool = False,
        skipped_bytes: int = 0,
        backlog_s: float | None = None,
    ) -> None:
        route, form = self.routes.get(model), None
        try:
            if (size := skipped_bytes or len(payload)) > self._max_payload_mb * 2**20:
                error = (
                    f"the payload is {size / 2**20:.4g} MB, over `limits.max_payload_mb` of {self._max_payload_mb:g}."
                )
                raise InferenceError(Status.TOO_LARGE, f"{error} Send less, or raise the limit.")
            form, payload, routing = read_routing(payload, route is not None and route.spec.payload == "raw")
            deadline_ms, urgency = routing.deadline_ms, _LIVE
            if route is not None and backlog_s is not None:
                deadline_ms, urgency = deadline_ms or route.spec.deadline_ms or math.inf, Urgency.BACKLOG
                deadline_ms = min(deadline_ms, math.inf if expiry_s is None else expiry_s * 1000) - backlog_s * 1000
            elif route is not None and expiry_s is not None:
                deadline_ms = min(deadline_ms or route.spec.live_deadline_ms(), expiry_s * 1000)
            if routing is PLAIN or route is None or not self.sessions.concern(routing, pooled):
                return self.submit(
                    model, form, payload, done, deadline_ms=deadline_ms, at_least_once=at_least_once, urgency=urgency
                )
            return self.sessions.request(model, form, payload, routing, done, deadline_ms, at_least_once, urgency)
        except InferenceError as error:
            return self._refuse(model, Outcome(error.status, str(error), packed=form is Form.MSGPACK), done, True)

    def submit(
        self,
        model: str,
        form: Form,
        payload: Payload,
        done: Done,
        *,
        flow: str = "",
        options: Options | None = None,
        deadline_ms: float | None = None,
        pin: Pin | None = None,
        at_least_once: bool = False,
        urgency: Urgency = Urgency.LIVE,
        routes: Mapping[str, Route] | None = None,
        tapped: bool = True,
    ) -> None:
        """`routes` stands in for the table, for checks and spare jobs. No observer or tap hears of those."""
        route, heard = (self.routes if routes is None else routes).get(model), routes is None
        if route is None or (loaded := route.model) is None or not loaded.users or (route.error and heard):
            return self._refuse(model, self._no_route(model, route, form), done, heard)
        if pin is not None and not pin.lost:
            self._pinned.setdefault(pin, loaded).pins.add(pin)
            pin.lost = pin not in loaded.pins
        spec, release, now = route.spec, self.release, time.monotonic()
        job: Job | None = None

        def onward(name: str, form: Form, payload: Payload, done: Done, **keys: Any) -> None:
            left_ms = None if deadline_ms is None else deadline_ms - (time.monotonic() - now) * 1000
            keys |= {"flow": flow, "at_least_once": at_least_once, "urgency": urgency, "routes": routes}
            self.submit(name, form, payload, done, deadline_ms=left_ms, **keys)

        def finished(outcome: Outcome) -> None:
            nonlocal job
            ended, job, at = job, None, time.monotonic()  # or the job and this function would hold each other
            assert ended is not None
            self._supervisor.let_go(loaded)
            self.open_jobs -= 1
            if outcome.accelerator is not None:
                outcome.model_sha = loaded.sha
            if not self.open_jobs or (outcome.accelerator and outcome.status != Status.WORKER_FAILED):
                self.silent_since = at if self.open_jobs else math.inf
            if outcome.status == Status.UNAVAILABLE and self._replaced(model, loaded) and heard and not pin:
                # Its device has gone to the model's successor.
                return onward(model, form, payload, done, options=options, tapped=tapped)
            outcome.release, outcome.packed = release, form is Form.MSGPACK
            caller = partial(self._show, model, ended, done) if self._taps and tapped and heard else done
            if spec.head:
                caller = through_head(partial(onward, spec.head, tapped=False), caller)
            return self._answer(model, outcome, (at - now) * 1000, caller, heard)

        loaded.users += 1
        if not self.open_jobs:
            self.silent_since = now
        self.open_jobs += 1
        deadline = now + (spec.live_deadline_ms() if deadline_ms is None else deadline_ms) / 1000
        job = Job(loaded.bundle.id, form, payload, finished, deadline, flow, spec.priority, options, pin, at_least_once)
        job.timeout_s, job.urgency = spec.timeout_ms / 1000, urgency
        self._scheduler.submit(job, now)
        if heard:
            loaded.asked_at.append(now)
        self._supervisor.job_came(loaded)
        return self._watch_deadlines()

    def submit_spare(
        self,
        model: str,
        form: Form,
        payload: Payload,
        done: Done,
        options: Options | None = None,
        routes: Mapping[str, Route] | None = None,
    ) -> None:
        routes = self.routes if routes is None else routes
        self.submit(model, form, payload, done, flow="spare", options=options, urgency=Urgency.SPARE, routes=routes)

    def _show(self, model: str, job: Job, done: Done, outcome: Outcome) -> None:
        for tap in [*self._taps] if outcome.ok else ():
            try:
                tap(model, job, outcome)
            except Exception:
                log.exception("a fault in inferd, while sampling an answer")
        done(outcome)

    def _replaced(self, model: str, loaded: LoadedModel) -> bool:
        return model in self.routes and self.routes[model].model is not loaded

    def _no_route(self, model: str, route: Route | None, form: Form) -> Outcome:
        if route is not None and route.error:
            return Outcome(Status.MODEL_ERROR, route.error, packed=form is Form.MSGPACK)
        if route is not None:
            return Outcome(Status.UNAVAILABLE, "the model has been replaced. Try again.", packed=form is Form.MSGPACK)
        error = f"this node has no model {excerpt(model)}. It has: {', '.join([*self.routes][:20]) or 'none'}."
        return Outcome(Status.UNKNOWN_MODEL, error, packed=form is Form.MSGPACK)

    def _refuse(self, model: str, outcome: Outcome, done: Done, heard: bool) -> None:
        outcome.release = self.release
        self._answer(model if model in self.routes else UNKNOWN_MODEL, outcome, 0.0, done, heard)

    def _answer(self, model: str, outcome: Outcome, total_ms: float, done: Done, heard: bool) -> None:
        """One listener's fault must cost no other its answer."""
        for observer in self._observers if heard else ():
            try:
                observer(model, outcome, total_ms)
            except Exception:
                log.exception("a fault in inferd, while counting an answer")
        try:
            done(outcome)
        except Exception:
            log.exception("a fault in inferd, while delivering an answer")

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
