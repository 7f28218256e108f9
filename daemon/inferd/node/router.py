"""From a model's name to its chain: the routing table, and the way in for every adapter."""

import logging
import math
import time
from functools import partial

from msgspec.structs import replace

from inferd.core.host import UNKNOWN_MODEL
from inferd.core.jobs import Caller, Done, Form, Inference, Outcome, Pin, Submission, Urgency
from inferd.errors import InferenceError, Status
from inferd.manifest.local import Limits
from inferd.node.chain_run import ChainRun
from inferd.node.dispatcher import Dispatcher
from inferd.node.metrics import Tallies
from inferd.node.observers import Observers
from inferd.node.routes import Routes, refusal
from inferd.node.sessions import Sessions
from inferd.node.supervisor import Supervisor
from inferd.protocol.routing import PLAIN, read_routing
from inferd.util.buffers import Payload

log = logging.getLogger(__name__)

_LIVE = Urgency.LIVE


class Router(Observers):
    def __init__(self, supervisor: Supervisor, limits: Limits, tallies: Tallies) -> None:
        super().__init__()
        self.routes: Routes = {}
        self.release = 0
        self.sessions = Sessions(self, limits, tallies)
        self.dispatcher = Dispatcher(supervisor)
        self._max_payload_mb = limits.max_payload_mb
        self.observe(tallies.observe)

    def swap(self, routes: Routes, release: int) -> None:
        self.routes, self.release = routes, release

    def review(self) -> None:
        """The workers or the table have changed."""
        self.dispatcher.review({route.model for route in self.routes.values()})
        self.sessions.drop_lost()

    def new_pin(self) -> Pin:
        return self.dispatcher.new_pin()

    def release_pin(self, pin: Pin) -> None:
        self.dispatcher.release_pin(pin)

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
            asked = Submission(model, form, payload, done, None, deadline_ms, None, at_least_once, urgency)
            if routing is PLAIN or route is None or not self.sessions.concern(routing, pooled):
                return self.submit(asked)
            return self.sessions.request(asked, routing)
        except InferenceError as error:
            return self._refuse(model, Outcome(error.status, str(error)), form, done, Caller.CLIENT)

    def submit(self, asked: Submission, routes: Routes | None = None) -> None:
        """`routes` stands in for the table, for models that are staged."""
        routes, now = self.routes if routes is None else routes, time.monotonic()
        if refused := refusal(routes, asked.model, asked.caller):
            return self._refuse(asked.model, refused, asked.form, asked.done, asked.caller)
        route = routes[asked.model]
        has_parts = asked.form is Form.WINDOWS or (asked.options is not None and asked.options.crops)
        if not (route.spec.head or route.spec.then or asked.cascade or has_parts):  # a chain of one needs no driver
            return self.dispatcher.start(route, asked, now, partial(self._ended, asked, routes, self.release, now))
        passed_on, done = partial(self._passed_on, asked, routes, now), partial(_deliver, asked.done)
        return ChainRun(asked, routes, self.dispatcher, self, self.release, passed_on, done).advance()

    def _ended(self, asked: Submission, routes: Routes, release: int, began: float, outcome: Outcome) -> None:
        if outcome.status == Status.UNAVAILABLE and self._passed_on(asked, routes, began, asked.model):
            return
        outcome.release = release
        self.tell(asked, began, Inference(asked.model, asked.options, outcome), True)
        _deliver(asked.done, outcome)

    def _passed_on(self, asked: Submission, routes: Routes, began: float, model: str) -> bool:
        """Start the whole chain afresh, if this model's device has gone to its successor."""
        before, successor = routes.get(model), self.routes.get(model)
        if asked.caller is Caller.NODE or asked.pin or not (before and successor) or before.model is successor.model:
            return False
        left_ms = asked.deadline_ms and asked.deadline_ms - (time.monotonic() - began) * 1000
        self.submit(replace(asked, deadline_ms=left_ms))
        return True

    def _refuse(self, model: str, outcome: Outcome, form: Form | None, done: Done, caller: Caller) -> None:
        outcome.release, outcome.packed = self.release, form is Form.MSGPACK
        if caller is not Caller.NODE:
            self.count(model if model in self.routes else UNKNOWN_MODEL, outcome, 0.0)
        _deliver(done, outcome)


def _deliver(done: Done, outcome: Outcome) -> None:
    """One caller's fault must cost no other its answer."""
    try:
        done(outcome)
    except Exception:
        log.exception("a fault in inferd, while delivering an answer")
