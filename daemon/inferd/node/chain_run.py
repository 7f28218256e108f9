"""Drives one chain on the daemon's workers."""

import logging
import time
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from inferd.core.jobs import Done, Form, Outcome, Submission
from inferd.errors import Status
from inferd.node.dispatcher import Dispatcher
from inferd.node.observers import Observers
from inferd.node.routes import Routes, refusal
from inferd.protocol.chain import resolve, steps

log = logging.getLogger(__name__)


class ChainRun:
    """It keeps its table, and holds all of its models until it ends. So a reload cannot mix old ones with new."""

    def __init__(
        self,
        asked: Submission,
        routes: Routes,
        dispatcher: Dispatcher,
        observers: Observers,
        release: int,
        passed_on: Callable[[str], bool],
        done: Done,
    ) -> None:
        """`passed_on` may start the submission afresh, once the model of that name has proved to have no device."""
        self._asked, self._routes, self._dispatcher = asked, routes, dispatcher
        self._release, self._passed_on, self._done, self._began = release, passed_on, done, time.monotonic()
        then = asked.cascade.models if asked.cascade else None
        chain = resolve(asked.model, lambda name: routes[name].spec if name in routes else None, routes.get, then)
        self._steps = steps(chain, asked, partial(observers.tell, asked, self._began))
        self._running: str | None = None  # the model of the job that is under way
        self._is_on_crops = False
        self._held = [model for each in chain if each.model and (model := each.model.model) and model.users]
        for model in self._held:
            model.users += 1

    def advance(self, outcome: Outcome | None = None) -> None:
        """Take the last job's outcome, and start the next job or end."""
        asked, last = self._asked, self._running
        if last and outcome:
            outcome.release = self._release
            if outcome.status == Status.UNAVAILABLE and not self._is_on_crops and self._passed_on(last):
                return self._end(None)
        try:
            chain, form, payload, options = self._steps.send(outcome) if outcome else next(self._steps)
        except StopIteration as end:
            return self._end(end.value)
        except Exception:
            log.exception("a fault in inferd, between two models")
            error = "inferd failed between two models. Please report it, with the log."
            return self._end(Outcome(Status.MODEL_ERROR, error, packed=asked.form is Form.MSGPACK))
        self._running = chain.name
        if refused := refusal(self._routes, chain.name, asked.caller):
            return self.advance(replace(refused, packed=form is Form.MSGPACK))
        job, since = replace(asked, form=form, payload=payload, options=options), self._began
        job.pin = None if last else asked.pin
        self._is_on_crops |= bool(last and options and options.crops)
        if self._is_on_crops:  # the caller's deadline was for the first answer, which is in
            job.deadline_ms, since = None, time.monotonic()
        return self._dispatcher.start(self._routes[chain.name], job, since, self.advance)

    def _end(self, outcome: Outcome | None) -> None:
        for model in self._held:
            self._dispatcher.let_go(model)
        if outcome is not None:
            self._done(outcome)
