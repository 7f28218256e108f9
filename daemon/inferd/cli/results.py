"""What `infer`, `send` and `demo` share: one JSON result a line, and its drawing."""

import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import click
import msgspec

from inferd.errors import Status
from inferd.manifest.streams import VIDEO_SUFFIXES
from inferd.offline.requests import Reply
from inferd.util.free_memory import hoard
from inferd.util.progress import progress_bar

Answer = tuple[Path, bytes, Reply]  # a file, its content, and its reply
MQTT_MAX_MB = 256

draw_option = click.option(
    "--draw",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write each picture, annotated, to this folder.",
)


def _finite(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter("give a finite number, such as 0.5.")
    return value


threshold_option = click.option("--threshold", type=float, callback=_finite, help="The least score to report.")


def report(files: Sequence[Path], answers: Iterable[Answer], draw: Path | None, frames: int = 0) -> None:
    """Print each reply, with its file as `id`. Exits 1 at the end if any failed.

    With videos among the files, `frames` is how many replies to expect in all.
    """
    targets = drawings(files, draw) if draw else {}
    if draw:
        hoard()
    failed = 0
    total = frames or len(files)
    wanted = total > 1 and not sys.stdout.isatty()  # or the results are scrolling by there
    with progress_bar(total, "Frames" if frames else "Files", shown=wanted) as advance:
        for path, content, reply in answers:
            name = click.format_filename(path)
            sys.stdout.buffer.write(msgspec.json.encode(reply | {"id": name}) + b"\n")
            sys.stdout.flush()
            if reply["status"] != Status.OK:
                failed += 1
                _say(f"{name}: {reply.get('error')}")
            elif draw and not is_video(path):
                _draw(content, reply, targets[path])
            advance()
    if failed:
        if len(files) > 1:
            _say(f"{failed} of {len(files)} files failed.")
        sys.exit(1)


def _say(sentence: str) -> None:
    click.echo(sentence, sys.stderr)  # looked up now, so that it lands above a progress bar


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def drawings(files: Sequence[Path], folder: Path) -> dict[Path, Path]:
    """Where each file's drawing goes: never over an input, nor over another's."""
    inputs = {path.resolve() for path in files}
    targets: dict[Path, Path] = {}
    repeats: dict[str, int] = {}
    for path in dict.fromkeys(files):
        stem = path.stem
        while stem in repeats:
            repeats[path.stem] += 1
            stem = f"{path.stem}-{repeats[path.stem]}"
        repeats[stem] = 1
        targets[path] = folder / f"{stem}.{'mp4' if is_video(path) else 'jpg'}"
        if targets[path].resolve() in inputs:
            raise click.BadParameter(f"it would overwrite {targets[path]}. Choose another folder.", param_hint="--draw")
    folder.mkdir(parents=True, exist_ok=True)
    return targets


def _draw(content: bytes, reply: Reply, target: Path) -> None:
    from inferd.offline.annotated import annotated_jpeg

    if jpeg := annotated_jpeg(content, reply):
        target.write_bytes(jpeg)
    else:
        _say(
            f"{click.format_filename(target)} is not drawn: that takes a picture file, and a task that reads pictures."
        )
