"""Events that no running pipeline tells: those that an earlier run, or a stream that has gone, still owes."""

from collections.abc import Mapping, Sequence

import msgspec

from inferd.streams.events import Event
from inferd.streams.plan import Plan
from inferd.streams.services import Services
from inferd.streams.subscribers.history import record
from inferd.streams.subscribers.presence import left_behind
from inferd.streams.subscribers.rules import RULES, orphans


def announce(services: Services, event: Event, sinks: Sequence[str] = ()) -> None:
    record(services, event)
    services.reporter.send_event(event)
    services.send(sinks, msgspec.to_builtins(event))


def settle_debts(services: Services, plans: Mapping[str, Plan] | None) -> None:
    """Without `plans`, the node does not know its streams yet."""
    if plans is not None:
        for event, sinks in orphans(services, plans, services.checkpoints.streams_with(RULES)):
            announce(services, event, sinks)
    for event in left_behind(services):
        announce(services, event)
