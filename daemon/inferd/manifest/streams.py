"""Entries of `sources` and `streams`."""

from typing import Annotated, Literal

from msgspec import Meta

from inferd.manifest.actions import ClipSpec, Names, RuleSpec
from inferd.manifest.models import Then
from inferd.manifest.values import (
    Count,
    File,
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
SOUND_SUFFIXES = (".aac", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".wav")
SourceKind = Literal["mqtt", "url", "device", "picam", "alsa", "file", "name"]
Packed = Literal[
    "int8", "uint8", "int16", "uint16", "int32", "float32", "float64", "int16_be", "int32_be", "float32_be"
]
MOST_REGIONS = 16
FIELD_LEVEL = "{field}"  # in a topic that carries one value: the level that names it

_ON_PICTURE = Meta(extra={"on_picture": True})  # the reader turns pixels into advice
Polygon = Annotated[tuple[tuple[Fraction, Fraction], ...], Meta(min_length=3, max_length=256), _ON_PICTURE]
Line = Annotated[tuple[tuple[Fraction, Fraction], tuple[Fraction, Fraction]], _ON_PICTURE]
Crop = Annotated[tuple[Fraction, Fraction, Fraction, Fraction], _ON_PICTURE]
Metres = Annotated[float, Meta(ge=-1e8, le=1e8)]
PlaceName = Annotated[
    str,
    Meta(
        pattern=r"^[^\s/+#\x00-\x1f\x7f-\x9f]([^/+#\x00-\x1f\x7f-\x9f]{0,62}[^\s/+#\x00-\x1f\x7f-\x9f])?$",
        extra={"rule": "Use up to 64 characters of any script, without '/', '+' or '#'"},
    ),
]


class SourceSpec(Section, frozen=True, kw_only=True):
    """A camera or sensor of this machine."""

    url: Annotated[Source, about("A URL, /dev/video0, picam:0, alsa:DEVICE, a recording, or mqtt:TOPIC")]
    password_file: Annotated[SecretFile | None, about("A file that holds the user's password")] = None
    ca_file: Annotated[File | None, about("Verify an encrypted camera or broker against this certificate")] = None
    verify: Annotated[bool, about("false: give the login to whoever answers, whatever its certificate")] = True
    rotate: Annotated[Literal[0, 90, 180, 270], about("Turn the picture clockwise by this many degrees")] = 0
    timeout_s: Annotated[Positive | None, about("The silence after which it is reopened. Default: 5")] = None
    idle: Annotated[Literal["all", "keyframes"], about("Which frames are decoded while nothing moves")] = "all"
    options: Annotated[dict[Text, str], about("Passed to FFmpeg as typed")] = {}
    broker: Annotated[Text | None, about("The URL of an mqtt: source's broker. Default: the node's")] = None
    username: Annotated[Text | None, about("The user to log in to `broker` as")] = None


class FieldSpec(Section, frozen=True, kw_only=True):
    """Where one value of a reading comes from."""

    path: Annotated[Text | None, about("Its place in a message. Default: the field's name")] = None
    source: Annotated[Text | None, about("mqtt:TOPIC on the stream's broker. Default: the stream's source")] = None
    value: Annotated[Text | None, about("A constant: a number, or text for a model that takes that")] = None


class Ground(Section, frozen=True, kw_only=True):
    """Four or more spots on flat ground, in the picture and as measured."""

    points: Annotated[
        tuple[tuple[Fraction, Fraction], ...],
        Meta(min_length=4, max_length=16),
        _ON_PICTURE,
        about("Each as [x, y] fractions of the picture"),
    ]
    metres: Annotated[
        tuple[tuple[Metres, Metres], ...], Meta(min_length=4, max_length=16), about("Each on a plan, in the same order")
    ]


class StreamSpec(Section, frozen=True, kw_only=True):
    """A source watched by a model."""

    source: Annotated[Source, about("A name from `sources`, or anything that `url` takes there")]
    model: Annotated[Name, about("A name from `models`")]
    fps: Annotated[Positive, about("The most frames a second that go to the model")] = 5
    motion: Annotated[bool, about("Skip frames in which nothing moves")] = True
    classes: Annotated[tuple[str, ...] | None, about("Overrides the model's")] = None
    threshold: Annotated[float | dict[Text, float] | None, about("Overrides the model's: for all, or by label")] = None
    rename: Annotated[dict[Text, Text], about("Each of the model's labels, and the label to report in its place")] = {}
    regions: Annotated[
        Literal["auto"] | bool | Annotated[int, Meta(ge=1, le=MOST_REGIONS)],
        about("Look closely where things move. A number caps a frame's runs, and false is the whole frame only"),
    ] = "auto"
    crop: Annotated[Crop | None, about("Look only here: left, top, right and bottom as fractions")] = None
    ignore: Annotated[tuple[Polygon, ...], Meta(max_length=64), about("Polygons in which nothing counts")] = ()
    min_area: Annotated[Fraction, about("The least share of the picture that a box must cover")] = 0
    zones: Annotated[dict[PlaceName, Polygon], about("Named polygons, as [x, y] fractions of the picture")] = {}
    lines: Annotated[dict[PlaceName, Line], about("Named lines whose crossings are counted, as two [x, y]")] = {}
    ground: Annotated[Ground | None, about("Where the ground is, which gives tracks `speed_kmh`")] = None
    dwell_s: Annotated[Positive | None, about("Give a `dwell` event after this long in a zone")] = None
    leave_after_ms: Annotated[
        NotNegative | None, about("How long an object is unseen before it has left. Default: 3000; 0 for one reading")
    ] = None
    rules: Annotated[dict[Name, RuleSpec], Meta(max_length=256), about("Named conditions that give `rule` events")] = {}
    send: Annotated[Names, about("The sinks that get each result")] = ()
    results: Annotated[bool, about("false: publish only events and state")] = True
    clips: Annotated[bool | ClipSpec, about("Keep a video of each event")] = False
    snapshot: Annotated[bool, about("Publish an annotated JPEG at each enter")] = False
    evidence: Annotated[bool, about("Keep and deliver one clean picture, or window, of each track")] = False
    switch: Annotated[bool, about("Obey ON and OFF on the stream's `set` topic")] = False
    then: Annotated[Then, about("The model that each box goes on to, or one for each label")] = {}
    fields: Annotated[
        tuple[Text, ...] | dict[Text, Text | FieldSpec] | None,
        about("The values of a reading that feed the model: in order, or by its inputs' names"),
    ] = None
    time: Annotated[Text | None, about("The field that holds the device's own time")] = None
    every_s: Annotated[Positive | None, about("How often a sender of readings reports. Default: learnt")] = None
    packed: Annotated[Packed | None, about("Messages are readings packed as this type, a value for each field")] = None
    window: Annotated[Count | None, about("Readings in one input. Default: from the model's shape")] = None
    hop: Annotated[Count | None, about("Readings or samples from one window to the next. Default: a window")] = None
    sample_rate_hz: Annotated[Count | None, about("The rate of PCM audio, or of readings")] = None
    smooth: Annotated[Count, about("Scores are the mean of this many windows")] = 1
    baseline_s: Annotated[Positive | None, about("Learn each sender's anomaly threshold for this long")] = None


def source_kind(source: str) -> SourceKind:
    """What a loaded `source` or `url` is. The loader has made each video file's path absolute."""
    if source.startswith("/"):
        return "device" if source.startswith(("/dev/video", "/dev/v4l/")) else "file"
    if source.startswith("mqtt:"):
        return "mqtt"
    if source.startswith("picam:"):
        return "picam"
    if source.startswith("alsa:"):
        return "alsa"
    return "url" if "://" in source else "name"


def field_specs(stream: StreamSpec) -> list[tuple[str, FieldSpec]]:
    """Each of `fields` by its name, in its long form."""
    written = stream.fields.items() if isinstance(stream.fields, dict) else ((f, f) for f in stream.fields or ())
    return [(name, FieldSpec(path=spec) if isinstance(spec, str) else spec) for name, spec in written]
