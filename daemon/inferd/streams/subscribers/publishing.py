"""Publishes results, and hands events to the outbox. In a replay it prints both."""

from typing import Any

from inferd.streams.analysis import Analysis
from inferd.streams.events import Event
from inferd.streams.subscribers.base import Subscriber, Subscription


class Publishing(Subscriber):
    def on_result(self, result: dict[str, Any], analysis: Analysis) -> None:
        if self._plan.spec.results:
            self._services.reporter.send_result(self._origin.stream, result)

    def on_event(self, event: Event) -> None:
        self._services.reporter.send_event(event)


def subscribe(subscription: Subscription) -> Subscriber:
    return Publishing(subscription)
