"""What the keys of one source or stream have to do with one another. `rules.py` checks them against other entries."""

import math
from collections.abc import Iterator, Sequence

from inferd.manifest.problems import Key, quoted
from inferd.manifest.streams import SourceSpec, StreamSpec, source_kind

_USUAL_SIZES = ((640, 480), (1280, 720), (1920, 1080), (2560, 1440), (3840, 2160))
_MOST_SHOWN = 8


def source_faults(source: SourceSpec) -> Iterator[tuple[Key, str]]:
    """Each key at fault, from the entry's own level, and the cause with its fix."""
    kind = source_kind(source.url)
    if source.password_file and not (kind == "url" and "@" in source.url):
        yield ("password_file",), "needs a user in `url`. Write rtsp://USER@HOST/PATH."
    if source.ca_file and not source.verify:
        yield ("verify",), "turns off the check that `ca_file` is for. Remove one of them."
    if source.ca_file and not source.url.lower().startswith(("rtsps://", "https://")):
        yield ("ca_file",), "verifies an encrypted camera. Remove it, or use rtsps:// or https://."
    for key in ("rotate", "timeout_s", "idle", "options") if kind == "mqtt" else ():
        if getattr(source, key) != getattr(SourceSpec(url=source.url), key):
            yield (key,), "is for what inferd decodes itself, and an mqtt: source is not. Remove it."


def stream_faults(stream: StreamSpec, url: str) -> Iterator[tuple[Key, str]]:
    """As `source_faults`. `url` is its source's, or a name that this manifest does not define."""
    reported = [name.casefold() for name in stream.classes or ()]
    thresholds = stream.threshold if isinstance(stream.threshold, dict) else {}
    for key, labels in (("then", [*stream.then]), ("threshold", [*thresholds])):
        for label in labels:
            if reported and label.casefold() not in reported and not any(map(str.isdigit, [label, *reported])):
                yield (key, label), "is never reported by this stream. Add it to `classes`."
    if stream.crop and not (stream.crop[0] < stream.crop[2] and stream.crop[1] < stream.crop[3]):
        yield ("crop",), "is empty. Give left, top, right and bottom, as in [0.25, 0, 1, 1]."
    for name, (start, end) in stream.lines.items():
        if start == end:
            yield ("lines", name), f"the two ends of {quoted(name)} are one point. Move one of them."
    if stream.fields and source_kind(url) not in ("mqtt", "name"):
        yield ("fields",), "is for readings on MQTT. Remove it, or use an mqtt:TOPIC source."
    if stream.packed and stream.fields is None:
        yield ("packed",), "needs a name for each value of a reading. Add `fields`."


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
