"""What the keys of one source or stream have to do with one another. `rules.py` checks them against other entries."""

import itertools
import math
from collections.abc import Iterator, Sequence

from inferd.manifest.addresses import own_broker_fault, source_url_fault
from inferd.manifest.problems import Key, quoted
from inferd.manifest.streams import FIELD_LEVEL, Ground, SourceSpec, StreamSpec, field_specs, source_kind
from inferd.util.homography import fitted, spans_a_plane

_USUAL_SIZES = ((640, 480), (1280, 720), (1920, 1080), (2560, 1440), (3840, 2160))
_MOST_SHOWN = 8
_MOST_MISFIT = 0.05  # of the ground's extent


def source_faults(source: SourceSpec) -> Iterator[tuple[Key, str]]:
    """Each key at fault, from the entry's own level, and the cause with its fix."""
    kind = source_kind(source.url)
    if kind == "mqtt" or source.broker or source.username:
        yield from _broker_faults(source)
        return
    if source.password_file and not (kind == "url" and "@" in source.url):
        yield ("password_file",), "needs a user in `url`. Write rtsp://USER@HOST/PATH."
    if source.ca_file and not source.verify:
        yield ("verify",), "turns off the check that `ca_file` is for. Remove one of them."
    if source.ca_file and not source.url.lower().startswith(("rtsps://", "https://")):
        yield ("ca_file",), "verifies an encrypted camera. Remove it, or use rtsps:// or https://."


def _broker_faults(source: SourceSpec) -> Iterator[tuple[Key, str]]:
    if source_kind(source.url) != "mqtt":
        yield ("broker" if source.broker else "username",), "is for an mqtt: source. A camera's user goes in `url`."
        return
    for key in ("rotate", "timeout_s", "idle", "options"):
        if getattr(source, key) != getattr(SourceSpec(url=source.url), key):
            yield (key,), "is for what inferd decodes itself, and an mqtt: source is not. Remove it."
    if source.broker is None:
        for key in (key for key in ("username", "password_file", "ca_file") if getattr(source, key)):
            yield (key,), "is for a source's own broker. Add `broker`, or remove it."
    elif fault := own_broker_fault(source.broker):
        yield ("broker",), fault
    elif source.password_file and not source.username:
        yield ("password_file",), "needs a user. Add `username`."
    elif not source.verify:
        yield ("verify",), "is for cameras. Give the broker's certificate as `ca_file`."


def stream_faults(stream: StreamSpec, url: str) -> Iterator[tuple[Key, str]]:
    """As `source_faults`. `url` is its source's, or a name that this manifest does not define."""
    reported = [name.casefold() for name in stream.classes or ()]
    thresholds = stream.threshold if isinstance(stream.threshold, dict) else {}
    for key, labels in (
        ("then", [*stream.then] if isinstance(stream.then, dict) else []),
        ("threshold", [*thresholds]),
    ):
        for label in labels:
            if reported and label.casefold() not in reported and not any(map(str.isdigit, [label, *reported])):
                yield (key, label), "is never reported by this stream. Add it to `classes`."
    if stream.crop and not (stream.crop[0] < stream.crop[2] and stream.crop[1] < stream.crop[3]):
        yield ("crop",), "is empty. Give left, top, right and bottom, as in [0.25, 0, 1, 1]."
    for name, (start, end) in stream.lines.items():
        if start == end:
            yield ("lines", name), f"the two ends of {quoted(name)} are one point. Move one of them."
    if stream.ground and (fault := _ground_fault(stream.ground)):
        yield ("ground",), fault
    if stream.fields and source_kind(url) not in ("mqtt", "name"):
        yield ("fields",), "is for readings on MQTT. Remove it, or use an mqtt:TOPIC source."
    if stream.packed and stream.fields is None:
        yield ("packed",), "needs a name for each value of a reading. Add `fields`."
    for key in (key for key in ("time", "every_s") if getattr(stream, key) and stream.fields is None):
        yield (key,), "is for a sensor's readings. Add `fields`, or remove it."
    if stream.fields:
        yield from _field_faults(stream, url)


def _ground_fault(ground: Ground) -> str | None:
    points, metres = ground.points, ground.metres
    if len(points) != len(metres):
        return f"has {len(points)} `points` and {len(metres)} `metres`. Give one of each for every spot."
    if flat := next((key for key in ("points", "metres") if not spans_a_plane(getattr(ground, key))), None):
        return f"has three of its `{flat}` on one line, or nearly. Choose the corners of an area."
    try:
        places = [*itertools.starmap(fitted(points, metres).of, points)]
    except ZeroDivisionError:
        places = [None]
    if None in places:
        return "cannot be flat ground as a camera sees it. Give `metres` in the same order as `points`."
    misses = [math.dist(place, spot) for place, spot in zip(places, metres, strict=True) if place]
    if max(misses) > _MOST_MISFIT * max(math.dist(metres[0], spot) for spot in metres):
        return (
            f"does not fit one plane: a spot is {max(misses):.2g} m off. Measure again, and leave out what is raised."
        )
    return None


def _field_faults(stream: StreamSpec, url: str) -> Iterator[tuple[Key, str]]:
    fields = field_specs(stream)
    if fault := _level_fault(url):
        yield ("source",), fault
    if stream.packed and stream.time:
        yield ("time",), "cannot be read from `packed` numbers. Remove one of them."
    if all(field.value is not None for _, field in fields):
        yield ("fields",), "has only constants. Add a field that a message brings."
    for name, field in fields:
        at = ("fields", name)
        if field.value is not None and (field.path or field.source):
            yield (*at, "value"), "is a constant, so no message is read for it. Remove `path` and `source`, or this."
        elif field.source is None:
            continue
        elif source_kind(field.source) != "mqtt" or field.source.startswith("mqtt://"):
            yield (*at, "source"), "is no topic on the stream's broker. Write mqtt:TOPIC."
        elif fault := source_url_fault(field.source) or _level_fault(field.source):
            yield (*at, "source"), fault
        elif source_kind(url) == "mqtt" and (own := _wildcards(field.source)) not in (0, _wildcards(url)):
            joined = f"has {own} wildcards and the stream's source {_wildcards(url)}, so their senders differ."
            yield (*at, "source"), f"{joined} Give it as many, or none for a value that all senders share."


def _level_fault(url: str) -> str | None:
    levels = url.removeprefix("mqtt:").split("/")
    if url.count(FIELD_LEVEL) > min(levels.count(FIELD_LEVEL), 1):
        return f"misplaces {FIELD_LEVEL}. Make it one whole level, as in mqtt:esp/+/sensor/{FIELD_LEVEL}/state."
    return None


def _wildcards(url: str) -> int:
    return url.count("+") + url.count("#")


def pixels_fault(numbers: Sequence[float], in_pairs: bool) -> str | None:
    """Advice for x, y, x, y... that are plainly pixels. The picture's size is unknown here, so a usual one is shown."""
    if len(numbers) % 2 or not all(map(math.isfinite, numbers)) or max(numbers, default=0) < 2 or min(numbers) < 0:
        return None
    xs, ys = numbers[::2], numbers[1::2]
    holding = (size for size in _USUAL_SIZES if max(xs) <= size[0] and max(ys) <= size[1])
    width, height = next(holding, (max(*xs, 1), max(*ys, 1)))
    points = [f"{round(x / width, 3):g}, {round(y / height, 3):g}" for x, y in zip(xs, ys, strict=True)]
    shown = [f"[{point}]" if in_pairs else point for point in points[:_MOST_SHOWN]]
    shown += ["..."] if len(points) > _MOST_SHOWN else []
    return (
        "is in pixels. Give fractions: divide each x by the picture's width, and each y by its height. "
        f"For {width:g} x {height:g} that is [{', '.join(shown)}]."
    )
