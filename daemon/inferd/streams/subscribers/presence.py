"""Stores what is in view, so that after a kill the next run can say that it has left."""

from collections.abc import Iterator
from datetime import datetime

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from inferd.streams.events import Event
from inferd.streams.services import Services
from inferd.streams.subscribers.base import Subscriber, Subscription

_IN_VIEW = "in view"  # a kind of checkpoint: the event that began it
_decode = msgspec.json.Decoder(Event).decode


class Presence(Subscriber):
    def on_event(self, event: Event) -> None:
        if event.event in ("enter", "leave"):
            key = event.stream, _IN_VIEW, f"{event.boot} {event.track} {event.zone or ''}"
            began = msgspec.json.encode(replace(event, then=UNSET)) if event.event == "enter" else None
            self._services.checkpoints.change({key: began})


def left_behind(services: Services) -> Iterator[Event]:
    """The events that an earlier run owes, zones before their tracks. Each is forgotten once it has been taken."""
    store, reporter = services.checkpoints, services.reporter
    for stream in store.streams_with(_IN_VIEW):
        stored = {
            name: _decode(data)
            for name, data in store.of(stream, _IN_VIEW).items()
            if not name.startswith(reporter.boot)
        }
        services.track_numbers.pass_over(event.track or 0 for event in stored.values())
        for name, began in sorted(stored.items(), key=lambda pair: -pair[1].seq):
            last = max(event.time for event in stored.values() if event.track == began.track)
            dwell = datetime.fromisoformat(last) - datetime.fromisoformat(began.time)
            ending = replace(began, event="leave", seen_until=last, dwell_ms=round(dwell.total_seconds() * 1000))
            yield reporter.numbered(
                replace(ending, reason="restarted", time=reporter.time(services.clock()), clip=UNSET)
            )
            store.change({(stream, _IN_VIEW, name): None}, urgent=True)


def subscribe(subscription: Subscription) -> Subscriber | None:
    """A sensor's alarm outlasts a restart."""
    return None if subscription.plan.spec.fields else Presence(subscription)
