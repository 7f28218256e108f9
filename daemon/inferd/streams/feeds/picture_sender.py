"""One topic that sends picture files, as a feed."""

from collections.abc import Sequence

from msgspec import Raw, Struct

from inferd.capture.watched import Watched
from inferd.core.appearance import Appearance, Motion
from inferd.core.jobs import Box, Form
from inferd.core.stream_view import Counters
from inferd.errors import InferenceError, bad_request
from inferd.files.pictures import picture_format, unwrapped
from inferd.manifest.streams import StreamSpec
from inferd.protocol.routing import UNREADABLE, decode, read_routing
from inferd.streams.feeds.feed import Drawing, Sample, Sketch
from inferd.streams.feeds.process import StillsProcess, tickets
from inferd.streams.feeds.recorded_feed import RecordedFeed
from inferd.streams.feeds.senders import RequestSender


class PictureSender(RequestSender, RecordedFeed):
    def __init__(self, spec: StreamSpec, counters: Counters, stills: StillsProcess, raw: bool = False) -> None:
        super().__init__(spec, counters, raw)
        self._motion, self._stills, self._tap = spec.motion, stills, next(tickets)
        self._watched = Watched(spec.crop, spec.ignore)
        self._kept = b""
        self._notice: str | None = None

    def condition(self, now: float) -> tuple[str, str | None]:
        health, problem = super().condition(now)
        return health, problem or self._notice

    async def take(self, force: bool) -> Sample | None:
        picture, arrived = self._pop()
        try:
            picture = picture if self._raw else _picture_in(picture)
        except InferenceError as error:
            self._counters.failed += 1
            self.rejected(str(error))
            return None
        if self._remembered_s is not None:
            self._recorder = self._stills.remember(self._tap, self._remembered_s, picture, arrived)
        if self._motion:
            seen = await self._stills.look(self._tap, picture, self._watched)
            self._notice = seen.notice and f"the source {seen.notice}"
            if not (seen.moved or force):
                self._understood_at = arrived
                return Sample(arrived)
        return Sample(arrived, Form.FILE, picture)

    async def motion(self, sample: Sample) -> Motion | None:
        return await self._stills.motion(self._tap, bytes(sample.payload or b""), sample.arrived)

    async def describe(self, boxes: Sequence[Box]) -> list[Appearance]:
        return await self._stills.describe(self._tap, boxes)

    def keep(self, sample: Sample) -> None:
        super().keep(sample)
        self._kept = bytes(sample.payload or b"")

    def draw(self, sketch: Sketch) -> Drawing:
        return self._stills.draw(self._kept, sketch)

    def close(self) -> None:
        self._stills.forget(self._tap)


class _Wrapper(Struct):
    image: Raw


def _picture_in(message: bytes) -> bytes:
    """A file, its base64, or an object that has either as `image`."""
    if picture_format(picture := unwrapped(message)):
        return bytes(picture)
    form, body, _ = read_routing(message)
    if form is Form.FILE:
        return bytes(picture)  # the worker says what it is
    try:
        image = memoryview(decode(form, body, _Wrapper).image)
        is_bytes = form is Form.MSGPACK and image[0] in b"\xc4\xc5\xc6"
        return bytes(unwrapped(decode(form, image, bytes) if is_bytes else decode(form, image, str).encode()))
    except UNREADABLE:
        raise bad_request('a message has no picture. Send the file, its base64, or {"image": BASE64}.') from None
