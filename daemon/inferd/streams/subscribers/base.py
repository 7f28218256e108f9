"""The seam between a pipeline and those who use what it finds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from inferd.streams.analysis import Analysis
from inferd.streams.events import Event, Origin
from inferd.streams.latest import Latest
from inferd.streams.plan import Plan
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

    def state(self) -> Mapping[str, Any]:
        """Its fields in the stream's `state`."""
        return {}


def subscribe_all(subscription: Subscription, before: Mapping[str, Subscriber]) -> dict[str, Subscriber]:
    made = (
        (name, import_module(module).subscribe(replace(subscription, before=before.get(name))))
        for name, module in SUBSCRIBERS.items()
    )
    return {name: subscriber for name, subscriber in made if subscriber is not None}
