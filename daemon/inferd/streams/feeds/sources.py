"""The sources that a node has open."""

import asyncio
import os
from weakref import WeakValueDictionary

from inferd.core.host import Host
from inferd.core.stream_view import Counters
from inferd.ipc.secrets import secrets_of
from inferd.manifest.streams import SourceSpec, source_kind
from inferd.streams.checkpoints import Checkpoints
from inferd.streams.feeds.camera import Camera
from inferd.streams.feeds.camera_feed import CameraFeed
from inferd.streams.feeds.feed import Feed
from inferd.streams.feeds.lasting_subscriptions import LastingSubscriptions
from inferd.streams.feeds.picture_sender import PictureSender
from inferd.streams.feeds.process import StillsProcess
from inferd.streams.feeds.senders import RequestSender, Sender
from inferd.streams.feeds.signal_feeds import SoundFeed, SoundSender
from inferd.streams.feeds.signals import Sound
from inferd.streams.feeds.subscriptions import Subscriptions
from inferd.streams.plan import Plan

_USUAL_RATE_HZ = 16000
_FRAMES_AT_ONCE = max(4, 2 * len(os.sched_getaffinity(0)))  # of one model's cameras: enough to keep its workers fed


class Sources:
    """Opens feeds, and shares each camera, subscription and process among the streams that use it."""

    def __init__(self, host: Host, store: Checkpoints) -> None:
        self.subscriptions, self.readings = Subscriptions(host), LastingSubscriptions(host, store)
        self.stills = StillsProcess(host.manifest.limits.max_megapixels, secrets_of(host.manifest))
        self._host = host
        self._cameras: list[tuple[SourceSpec, Camera]] = []
        self._queues: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()  # by model

    def camera(self, source: SourceSpec, plan: Plan, counters: Counters, before: Feed | None) -> Feed:
        """Its pictures, or its sound if the plan takes that. A file goes on from where the feed `before` had it."""
        own = before.camera if isinstance(before, CameraFeed | SoundFeed) else None
        if plan.windowing is not None:
            return SoundFeed(self._playing(source, plan.windowing.model_rate_hz, own), plan.windowing, counters)
        queue = self._queues.setdefault(plan.spec.model, asyncio.Semaphore(_FRAMES_AT_ONCE))
        return CameraFeed(self._playing(source, None, own), plan.spec, counters, queue, self.stills)

    def _playing(self, source: SourceSpec, rate_hz: int | None, own: Camera | None) -> Camera:
        for known, camera in sorted(self._cameras, key=lambda pair: pair[1] is not own):
            has = camera.sound_rate_hz
            if (
                known == source
                and (camera.joinable or camera is own)
                and (has >= rate_hz if has and rate_hz else has == rate_hz)
            ):
                return camera
        # A microphone opens only once, so it is played at a rate that other streams can share.
        if rate_hz and source_kind(source.url) == "alsa":
            rate_hz = max(rate_hz, _USUAL_RATE_HZ)
        camera = Camera(source, self._host.manifest, rate_hz, self._has_several())
        self._cameras.append((source, camera))
        return camera

    def _has_several(self) -> bool:
        """Whether more than one capture process will play. One alone would only lose by sharing its imports."""
        named = self._host.manifest.sources
        urls = {
            named[s.source].url if s.source in named else s.source for s in (self._host.workload.streams or {}).values()
        }
        return sum(source_kind(url) not in ("mqtt", "name") for url in urls) > 1

    def sender(self, plan: Plan, counters: Counters) -> Sender:
        if (windowing := plan.windowing) is not None:
            return SoundSender(Sound(windowing), counters)
        if plan.takes == "pictures":
            return PictureSender(plan.spec, counters, self.stills, plan.raw)
        return RequestSender(plan.spec, counters, plan.raw)

    def prune(self) -> None:
        """Let go of what no stream has taken over."""
        for _, camera in self._cameras:
            if not camera.users:
                camera.close()
        self._cameras = [(source, camera) for source, camera in self._cameras if camera.users]
        self.subscriptions.prune()
        if self._host.workload.models:  # before that, a starting node knows none of its streams
            self.readings.prune()

    async def settled(self) -> None:
        await asyncio.gather(self.subscriptions.settled(), self.readings.settled())

    def end_recordings(self) -> None:
        for process in filter(None, (camera.process for _, camera in self._cameras)):
            process.end_recordings()
        self.stills.end_recordings()

    async def stop(self) -> None:
        for _, camera in self._cameras:
            camera.close()
        self.stills.close()
        await asyncio.gather(self.subscriptions.stop(), self.readings.stop())
