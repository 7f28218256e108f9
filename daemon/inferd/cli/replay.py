"""`inferd replay`"""

import asyncio
import contextlib
import sys
import time
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import click
import msgspec

from inferd.cli.options import FILE, MANIFEST
from inferd.errors import SetupError
from inferd.manifest.document import Manifest
from inferd.manifest.loader import load_with_lines
from inferd.manifest.streams import SourceSpec, source_kind
from inferd.util.extras import require_extra
from inferd.util.free_memory import hoard
from inferd.util.progress import progress_bar
from inferd.util.spelling import suggestion

if TYPE_CHECKING:
    from inferd.offline.reading_replay import ReadingReplay
    from inferd.offline.replay import Replay


@click.command()
@click.argument("path", metavar="MANIFEST", type=MANIFEST)
@click.argument("stream")
@click.argument("file", type=FILE, required=False)
@click.option(
    "--draw",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the video to this folder, with tracks, zones, lines and totals.",
)
@click.option(
    "--start",
    type=click.DateTime(["%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M"]),
    metavar="TIME",
    help="When a video or a sound began, such as 2026-05-04T07:30, for rules with `during`.",
)
def command(path: Path, stream: str, file: Path | None, draw: Path | None, start: datetime | None) -> None:
    """Run a stream on a recording, with no broker.

    It goes by the recording's clock, as fast as it can, and gives the same output every time. Prints each result and
    event as a line of JSON, and a summary on stderr. FILE defaults to the stream's source. For a sensor it is CSV
    or JSON Lines.
    """
    manifest = load_with_lines(path)[0]
    if stream not in manifest.streams:
        fix = suggestion(stream, manifest.streams, "Add it to `streams`.")
        raise click.BadParameter(f"{path} has no such stream. {fix}", param_hint="STREAM")
    source = _source(manifest, stream)
    if file is None and source_kind(source.url) != "file":
        raise click.UsageError(f"The source of stream {stream} is no recording. Give one as FILE.")
    file = file or Path(source.url)
    takes_readings = manifest.streams[stream].fields is not None
    if not takes_readings:
        require_extra("video", "a replay")
    from inferd.capture.errors import SourceError

    try:
        with contextlib.ExitStack() as stack:
            replay = _kind(takes_readings)(manifest, stream, source, file, _print, stack)
            if start is not None:
                zone = ZoneInfo(manifest.node.timezone) if manifest.node.timezone else None
                replay.reporter.start_s = start.replace(tzinfo=start.tzinfo or zone).timestamp()
            if replay.plan.notice:
                click.echo(f"Warning: stream {stream}: {replay.plan.notice}", err=True)
            if draw and replay.plan.windowing:
                raise click.UsageError(f"Stream {stream} has no pictures to draw on. Leave out --draw.")
            target = _target(file, draw) if draw else None
            if draw:
                hoard()
            advance = stack.enter_context(
                progress_bar(
                    replay.length(),
                    "Messages" if takes_readings else "Windows" if replay.plan.windowing else "Frames",
                    shown=not sys.stdout.isatty(),
                )
            )
            began = time.perf_counter()
            asyncio.run(replay.run(target, advance))
    except SourceError as error:
        raise SetupError(f"{click.format_filename(file)} {error}") from None
    click.echo("\n".join(_summary(replay, time.perf_counter() - began)), err=True)


def _kind(takes_readings: bool) -> "type[Replay | ReadingReplay]":
    if takes_readings:
        from inferd.offline.reading_replay import ReadingReplay

        return ReadingReplay
    from inferd.offline.replay import Replay

    return Replay


def _source(manifest: Manifest, stream: str) -> SourceSpec:
    named = manifest.streams[stream].source
    return manifest.sources.get(named) or SourceSpec(url=named)


def _target(file: Path, folder: Path) -> Path:
    target = folder / f"{file.stem}.mp4"
    if target.resolve() == file.resolve():
        raise click.BadParameter(f"it would overwrite {target}. Choose another folder.", param_hint="--draw")
    folder.mkdir(parents=True, exist_ok=True)
    return target


def _print(line: Mapping[str, Any]) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(line) + b"\n")
    sys.stdout.flush()


def _summary(replay: "Replay | ReadingReplay", took_s: float) -> list[str]:
    counters, entered = replay.counters, replay.reporter.entered
    lines = [
        f"Replayed {replay.now_s:.1f} s in {took_s:.1f} s, {replay.now_s / took_s:.1f} times real time.",
        f"Frames: {counters.frames} answered, {counters.gated} in which nothing moved. "
        f"Model runs: {counters.runs}, or {counters.runs / max(counters.frames, 1):.2f} a frame.",
    ]
    if replay.plan.windowing:
        lines[1] = f"Windows: {counters.frames} answered."
    for zone in () if replay.plan.reads_zones else (None, *replay.plan.spec.zones):
        counts = ", ".join(f"{label} {count}" for label, count in entered[zone].most_common()) or "nothing"
        lines.append(f"Entered{f' zone {zone}' if zone else ''}: {counts}.")
    for line, labels in replay.totals.items():
        ways = [f"{label} {way['in']} in, {way['out']} out" for label, way in labels.items()]
        lines.append(f"Crossed {line}: {'; '.join(ways) or 'nothing'}.")
    lines += [f"Answers: {replay.reporter.answered}."] if replay.reporter.answered else []
    lines += [f"Rule {rule}: started {replay.reporter.fired[rule]} times." for rule in replay.plan.spec.rules]
    return lines + replay.warnings
