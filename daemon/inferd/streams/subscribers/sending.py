"""`send`: hands a rule's events, or a stream's results, to sinks."""

from typing import Any

import msgspec

from inferd.manifest.actions import listed
from inferd.protocol.replies import answer_in, deepest, summarize
from inferd.streams.analysis import Analysis
from inferd.streams.events import Event
from inferd.streams.subscribers.base import Subscriber, Subscription


class Sending(Subscriber):
    def on_result(self, result: dict[str, Any], analysis: Analysis) -> None:
        if sinks := listed(self._plan.spec.send):
            best, answer = summarize(result), answer_in(deepest(result))
            brief = {"label": best.label, "score": best.score, "count": best.count, "answer": answer and answer[0]}
            self._services.send(sinks, brief | result)

    def on_event(self, event: Event) -> None:
        if event.rule and (sinks := listed(self._plan.spec.rules[event.rule].send)):
            self._services.send(sinks, msgspec.to_builtins(event))


def subscribe(subscription: Subscription) -> Subscriber | None:
    spec = subscription.plan.spec
    return Sending(subscription) if spec.send or any(rule.send for rule in spec.rules.values()) else None
