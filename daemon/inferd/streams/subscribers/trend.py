"""Keeps a sensor's or a sound's latest values, for the page to plot."""

import time
from typing import Any

from inferd.core.stream_view import Trend
from inferd.streams.analysis import Analysis
from inferd.streams.subscribers.base import Subscriber, Subscription

_MOST_POINTS, _MOST_SENDERS = 180, 256


class Trending(Subscriber):
    def on_result(self, result: dict[str, Any], analysis: Analysis) -> None:
        trends, sender = self._services.trends.setdefault(self._origin.stream, {}), self._origin.sender
        if sender not in trends and len(trends) >= _MOST_SENDERS:
            return
        trend = trends.get(sender) or trends.setdefault(sender, Trend(result))
        trend.result, second = result, int(time.time())
        best = result["classes"][0] if result.get("classes") else result
        if (value := next(iter(result["values"].values())) if "values" in result else best.get("score")) is None:
            return
        if trend.seconds and trend.seconds[-1] == second:
            trend.values[-1] = max(trend.values[-1], value)
        else:
            trend.seconds.append(second)
            trend.values.append(value)
            del trend.seconds[:-_MOST_POINTS], trend.values[:-_MOST_POINTS]


def subscribe(subscription: Subscription) -> Subscriber | None:
    is_shown = subscription.services.keeps_history and subscription.plan.takes != "pictures"
    return Trending(subscription) if is_shown else None
