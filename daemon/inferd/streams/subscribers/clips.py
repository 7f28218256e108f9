"""`clips`: has a video kept of each event. One that comes while a clip is being recorded lengthens that."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial

from inferd.manifest.actions import ClipSpec
from inferd.streams.clip_store import ClipStore
from inferd.streams.events import Event
from inferd.streams.feeds.feed import Recording
from inferd.streams.subscribers.base import Subscriber, Subscription

LONGEST_S = 180.0
_MARGIN_S = 0.3  # a clip that has less than this to go may be over before it hears


@dataclass(slots=True)
class _Clip:
    name: str
    recording: Recording
    since: float
    until: float


class Clips(Subscriber):
    def __init__(self, subscription: Subscription, spec: ClipSpec, store: ClipStore) -> None:
        super().__init__(subscription)
        self._spec, self._store, self._feed = spec, store, subscription.latest.feed
        before = subscription.before
        self._clip: _Clip | None = before._clip if isinstance(before, Clips) else None
        self._feed.remember(spec.before_s)

    def on_event(self, event: Event) -> None:
        if self._plan.spec.rules and not event.rule:
            return
        services, spec, clip = self._services, self._spec, self._clip
        now = services.clock()
        at = now + datetime.fromisoformat(event.time).timestamp() - services.reporter.date(now)
        is_open = clip and clip.recording.is_open and now < clip.until - _MARGIN_S
        if clip and is_open and clip.since <= at <= clip.since + LONGEST_S - spec.after_s:
            clip.until = max(clip.until, at + spec.after_s)
            clip.recording.extend(clip.until)
        elif event.reason in ("stopped", "source_lost") or not self._feed.is_playing:
            return
        else:
            name, since, until = self._store.begin(services.reporter.boot), at - spec.before_s, at + spec.after_s
            recording = self._feed.record(
                since, until, partial(self._store.add, name), partial(self._store.close, name)
            )
            clip = self._clip = _Clip(name, recording, since, until)
        event.clip = clip.name


def subscribe(subscription: Subscription) -> Subscriber | None:
    spec, store = subscription.plan.spec.clips, subscription.services.clips
    return Clips(subscription, ClipSpec() if spec is True else spec, store) if spec and store else None
