"""Keeps events for the page and for `/events`."""

import msgspec

from inferd.streams.events import Event
from inferd.streams.services import Services
from inferd.streams.subscribers.base import Subscriber, Subscription


class History(Subscriber):
    def on_event(self, event: Event) -> None:
        record(self._services, event)


def record(services: Services, event: Event) -> None:
    if (event.evidence or services.keeps_history) and (evidence := services.evidence()):
        evidence.keep_event(event.stream, msgspec.json.encode(event))


def subscribe(subscription: Subscription) -> Subscriber:
    return History(subscription)
