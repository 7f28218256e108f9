"""The last sample that a stream's model answered, and the files that are made of it."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from inferd.core.jobs import Box
from inferd.manifest.streams import Polygon
from inferd.streams.feeds.feed import Drawing, Feed, Sample, Sketch

FULL_SIZE = 16384  # a longest side that scales no picture down
JPEG = "image/jpeg"


@dataclass(frozen=True, slots=True)
class SampleFile:
    data: "asyncio.Future[bytes | None]"  # None if it could not be made
    media_type: str

    @property
    def failed(self) -> bool:
        return self.data.done() and not self.data.result()

    def when_made(self, keep: Callable[[bytes, str], None]) -> None:
        def made(_: object = None) -> None:
            if data := self.data.result():
                keep(data, self.media_type)

        if self.data.done():
            made()
        else:
            self.data.add_done_callback(made)


class Latest:
    def __init__(self, feed: Feed, unfinished: set[Drawing]) -> None:
        """`unfinished` holds each picture that is to be kept, for as long as it is being encoded."""
        self.sample: Sample | None = None
        self.result: dict[str, Any] | None = None  # as on the stream's topic
        self.feed, self._unfinished = feed, unfinished
        self._drawings: dict[int, Drawing | None] = {}  # clean, by longest side

    def replace(self, sample: Sample, result: dict[str, Any]) -> None:
        self.feed.keep(sample)
        self.sample, self.result, self._drawings = sample, result, {}

    def clean(self, longest_side: int) -> Drawing | None:
        """One drawing serves everyone who wants it at that size."""
        if self.result is None or "image" not in self.result:
            return None
        image = self.result["image"]
        side = min(longest_side, max(image["width"], image["height"]))
        drawing = self._drawings.get(side)
        if drawing is None or (drawing.done() and not drawing.result()):
            drawing = self._drawings[side] = self.feed.draw(Sketch({"image": image}, {}, side))
        return drawing

    def annotated(self, zones: Mapping[str, Polygon], longest_side: int, most_bytes: int | None) -> SampleFile | None:
        if self.result is None or "image" not in self.result:
            return None
        drawing = self.feed.draw(Sketch(self.result, zones, longest_side, None, most_bytes))
        return None if drawing is None else SampleFile(drawing, JPEG)

    def file(self, longest_side: int) -> SampleFile | None:
        """The picture with nothing drawn on it, or the window."""
        if self.sample is not None and (window := self.feed.window(self.sample)):
            made: Drawing = asyncio.get_running_loop().create_future()
            made.set_result(window[0])
            return SampleFile(made, window[1])
        return self._to_keep(self.clean(longest_side))

    def crop(self, box: Box) -> SampleFile | None:
        """A part of the picture, at its own size."""
        if self.result is None or "image" not in self.result:
            return None
        return self._to_keep(self.feed.draw(Sketch({"image": self.result["image"]}, {}, FULL_SIZE, box)))

    def _to_keep(self, drawing: Drawing | None) -> SampleFile | None:
        if drawing is None:
            return None
        self._unfinished.add(drawing)
        drawing.add_done_callback(self._unfinished.discard)
        return SampleFile(drawing, JPEG)
