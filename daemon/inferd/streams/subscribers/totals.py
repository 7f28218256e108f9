"""Counts the crossings of a stream's lines."""

from typing import Any

from inferd.streams.events import Event, Origin
from inferd.streams.plan import Plan
from inferd.streams.store import LineTotals
from inferd.streams.subscribers.base import Subscriber, Subscription


class Totals(Subscriber):
    def on_event(self, event: Event) -> None:
        if event.line and event.label and event.direction:
            self._services.totals.count(self._origin, event.line, event.label, event.direction)

    def state(self) -> dict[str, Any]:
        return line_totals(self._plan, self._services.totals, self._origin)


def line_totals(plan: Plan, store: LineTotals, origin: Origin) -> dict[str, Any]:
    """The `lines` of a `state`, for a stream that has any, once its totals are known."""
    if not plan.spec.lines or (totals := store.totals(origin)) is None:
        return {}
    zeros = {label: {"in": 0, "out": 0} for label in plan.counted}
    counted = {line: {label: dict(ways) for label, ways in labels.items()} for line, labels in totals.items()}
    return {"lines": {line: zeros | counted.get(line, {}) for line in plan.spec.lines}}


def subscribe(subscription: Subscription) -> Subscriber | None:
    return Totals(subscription) if subscription.plan.spec.lines else None
