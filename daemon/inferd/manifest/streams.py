"""Entries of `sources` and `streams`."""

from typing import Annotated, Literal

from msgspec import Meta

from inferd.manifest.values import (
    Count,
    Fraction,
    Name,
    NotNegative,
    Positive,
    SecretFile,
    Section,
    Source,
    Text,
    about,
)

VIDEO_SUFFIXES = (".avi", ".flv", ".h264", ".h265", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".ts", ".webm")
SourceKind = Literal["mqtt", "url", "device", "file", "name"]
Polygon = Annotated[tuple[tuple[Fraction, Fraction], ...], Meta(min_length=3, max_length=256)]


class SourceSpec(Section, frozen=True, kw_only=True):
    """A camera or sensor of this machine."""

    url: Annotated[Source, about("A URL, /dev/video0, a video file, or mqtt:TOPIC")]
    password_file: Annotated[SecretFile | None, about("A file that holds the password of the URL's user")] = None


class StreamSpec(Section, frozen=True, kw_only=True):
    """A source watched by a model."""

    source: Annotated[Source, about("A name from `sources`, a URL, /dev/video0, a video file, or mqtt:TOPIC")]
    model: Annotated[Name, about("A name from `models`")]
    fps: Annotated[Positive, about("The most frames a second that go to the model")] = 5
    motion: Annotated[bool, about("Skip frames in which nothing moves")] = True
    classes: Annotated[tuple[str, ...] | None, about("Overrides the model's")] = None
    threshold: Annotated[float | None, about("Overrides the model's")] = None
    zones: Annotated[dict[Name, Polygon], about("Named polygons, as [x, y] fractions of the picture")] = {}
    leave_after_ms: Annotated[NotNegative, about("How long an object is unseen before it has left")] = 3000
    snapshot: Annotated[bool, about("Publish an annotated JPEG at each enter")] = False
    then: Annotated[dict[str, Name], about("Each label, and the model that its crops go on to")] = {}
    fields: Annotated[tuple[Text, ...] | None, about("The fields of a JSON reading that feed the model")] = None
    window: Annotated[Count | None, about("Readings in one input. Default: from the model's shape")] = None
    hop: Annotated[Count | None, about("Readings or samples from one window to the next. Default: a window")] = None
    sample_rate_hz: Annotated[Count | None, about("The rate of PCM audio")] = None


def source_kind(source: str) -> SourceKind:
    """What a loaded `source` or `url` is. The loader has made each video file's path absolute."""
    if source.startswith("/"):
        return "device" if source.startswith(("/dev/video", "/dev/v4l/")) else "file"
    if source.startswith("mqtt:"):
        return "mqtt"
    return "url" if "://" in source else "name"
