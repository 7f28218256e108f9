"""`snapshot`: publishes an annotated picture when something enters."""

from inferd.streams.events import Event
from inferd.streams.subscribers.base import Subscriber, Subscription

_LONGEST_SIDE = 1280


class Snapshots(Subscriber):
    _shown: object = None  # the last result that was drawn: all that enters in one frame shares a picture

    def on_event(self, event: Event) -> None:
        if (event.event == "enter" or event.answers_place) and self._latest.result is not self._shown:
            self._shown = self._latest.result
            if file := self._latest.annotated(
                self._plan.spec.zones, _LONGEST_SIDE, self._services.reporter.most_bytes()
            ):
                file.when_made(lambda jpeg, _: self._services.reporter.snapshot(event.stream, jpeg))


def subscribe(subscription: Subscription) -> Subscriber | None:
    return Snapshots(subscription) if subscription.plan.spec.snapshot else None
