"""`inferd bench`"""

import asyncio
import contextlib
import statistics
import time
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import click

from inferd.cli.model_choice import model_options
from inferd.cli.options import FILE, json_option
from inferd.cli.tables import print_json
from inferd.errors import InferenceError
from inferd.manifest.document import Manifest
from inferd.manifest.local import Limits
from inferd.manifest.models import ModelSpec
from inferd.offline.requests import request_from_file

if TYPE_CHECKING:
    from inferd.offline.bench import Spell

_STAGES = {"prepare": "Decoding and resizing", "infer": "The model", "rest": "Results and hand-over"}


def _sane(context: click.Context, option: click.Parameter, value: float) -> float:
    if not 0 < value <= 600:
        raise click.BadParameter("give a time above 0 and up to 600.")
    return value


@click.command()
@model_options
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
@click.option("--duration-s", type=float, default=3.0, callback=_sane, help="For each measurement.  [default: 3]")
@json_option
def command(manifest: Manifest, name: str, files: tuple[Path, ...], duration_s: float, as_json: bool) -> None:
    """Measure a model's speed on this machine, with your own pictures.

    MODEL is a .tflite or .onnx file, or a name with --manifest. It runs on the daemon's own workers, with no broker:
    first one request at a time, and then under load.
    """
    from inferd.offline.bench import measure

    limit_mb = manifest.limits.max_payload_mb
    requests = [(click.format_filename(path), request_from_file(path, limit_mb)[1]) for path in files]
    measured = asyncio.run(measure(manifest, name, requests, duration_s))
    for problem in measured.problems:
        click.echo(problem, err=True)
    figures = {
        "model": name,
        "accelerators": sorted(measured.lone.accelerators | measured.loaded.accelerators),
        "optimized": measured.optimized,
        "lone": _figures(measured.lone),
        "loaded": _figures(measured.loaded),
        "timing_ms": _stages_ms(measured.lone),
        **_of_the_file(manifest.models[name], manifest.limits, duration_s / 3),
    }
    if as_json:
        print_json(figures)
    else:
        click.echo(_table(figures))


def _figures(spell: "Spell") -> dict[str, Any]:
    count, ranked = len(spell.total_ms), sorted(spell.total_ms)
    return {
        "in_flight": spell.in_flight,
        "requests": count,
        "fps": round(count / spell.seconds, 1),
        "latency_ms": {f"p{p}": round(ranked[count * p // 100], 3) for p in (50, 90, 99)},
        "cpu_percent": round(spell.cpu_s / spell.seconds * 100, 1),
        "cpu_ms": round(spell.cpu_s / count * 1000, 3),
    }


def _stages_ms(spell: "Spell") -> dict[str, float]:
    totals = spell.prepare_ms, spell.infer_ms, sum(spell.total_ms) - spell.prepare_ms - spell.infer_ms
    return {stage: round(total / len(spell.total_ms), 3) for stage, total in zip(_STAGES, totals, strict=True)}


def _of_the_file(spec: ModelSpec, limits: Limits, seconds: float) -> dict[str, Any]:
    """`invoke_ms` is the median for the file as it is, on one thread and made-up inputs. None if it cannot run so."""
    from inferd.engine.describing import read_files
    from inferd.offline.models import bundled
    from inferd.runtimes import RUNTIMES

    times: list[float] = []
    with bundled("model", spec) as bundle, contextlib.suppress(InferenceError):
        if file := read_files(bundle, limits).get("file"):
            invoke = resolve_name(RUNTIMES[file.format]).bare(bundle.files["file"], file)
            enough = time.perf_counter() + seconds
            while (began := time.perf_counter()) < enough or len(times) < 3:
                invoke()
                times.append(time.perf_counter() - began)
    return {
        "invoke_ms": round(statistics.median(times) * 1000, 3) if times else None,
        "quantizable": bool(times and file and file.quantizable),
    }


def _table(figures: dict[str, Any]) -> str:
    spells = figures["lone"], figures["loaded"]
    rows = {
        "Frames a second": [each["fps"] for each in spells],
        **{f"Latency {p}, ms": [each["latency_ms"][p] for each in spells] for p in ("p50", "p90", "p99")},
        "CPU, % of one core": [each["cpu_percent"] for each in spells],
        "CPU a frame, ms": [each["cpu_ms"] for each in spells],
    }
    lines = [
        f"{figures['model']} on {', '.join(figures['accelerators'])}{', optimized' * figures['optimized']}\n",
        f"{'':34}{'One at a time':>14}{str(spells[1]['in_flight']) + ' at a time':>14}",
        *(f"{heading:34}{lone:14.2f}{loaded:14.2f}" for heading, (lone, loaded) in rows.items()),
        "\nMean ms of a lone request",
        *(f"  {text:32}{figures['timing_ms'][stage]:14.2f}" for stage, text in _STAGES.items()),
    ]
    if figures["invoke_ms"] is not None:
        lines.append(f"{'Bare invoke of the file, one core':34}{figures['invoke_ms']:14.2f}")
    if figures["quantizable"]:
        lines.append("\nThe model computes in float, so `inferd quantize` may make it faster.")
    return "\n".join(lines)
