"""The seam between a pipeline and those who use what it finds."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from inferd.streams.analysis import Analysis
from inferd.streams.checkpoints import Changes
from inferd.streams.events import Event, Origin
from inferd.streams.latest import Latest
from inferd.streams.plan import Plan
from inferd.streams.rules.situation import Situation
from inferd.streams.services import Services
from inferd.streams.subscribers import SUBSCRIBERS


@dataclass(frozen=True, slots=True)
class Subscription:
    plan: Plan
    origin: Origin
    services: Services
    latest: Latest
    before: "Subscriber | None" = None  # its like in the pipeline whose tracks this one takes over


class Subscriber:
    """No call may block or wait."""

    def __init__(self, subscription: Subscription) -> None:
        self._plan, self._origin = subscription.plan, subscription.origin
        self._services, self._latest = subscription.services, subscription.latest

    def on_result(self, result: dict[str, Any], analysis: Analysis) -> None:
        """`result` is as on the stream's topic. The sample's events follow."""

    def on_event(self, event: Event) -> None:
        pass

    @property
    def due_at(self) -> float:
        """When `review` wants to be called, on the stream's clock, even if nothing is new."""
        return math.inf

    def review(self, situation: Callable[[], Situation] | None, at: float) -> Sequence[Event]:
        """Its own events, not yet numbered. Without a `situation`, only time has passed."""
        return ()

    def finish(self, at: float, for_good: bool) -> Sequence[Event]:
        """The tracks have ended. Unless that is `for_good`, this run or another will go on with the sender."""
        return ()

    def standing(self, at: float) -> Iterable[Event]:
        """Events that would say how things stand, for a sink that has missed some."""
        return ()

    def store(self, changes: Changes) -> None:
        """Add what must be stored along with the events so far."""

    def state(self) -> Mapping[str, Any]:
        """Its fields in the stream's `state`."""
        return {}


def subscribe_all(subscription: Subscription, before: Mapping[str, Subscriber]) -> dict[str, Subscriber]:
    made = (
        (name, import_module(module).subscribe(replace(subscription, before=before.get(name))))
        for name, module in SUBSCRIBERS.items()
    )
    return {name: subscriber for name, subscriber in made if subscriber is not None}
