"""`inferd infer`"""

import contextlib
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import get_args

import click
from msgspec.structs import replace

from inferd.cli.options import FILE, MANIFEST
from inferd.cli.results import (
    MQTT_MAX_MB,
    Answer,
    draw_option,
    drawings,
    failure,
    is_video,
    read_request,
    report,
    threshold_option,
)
from inferd.core.errors import InferenceError
from inferd.core.extras import require_extra
from inferd.core.jobs import Outcome
from inferd.manifest.document import Manifest
from inferd.manifest.loader import default_state_dir, load_manifest
from inferd.manifest.local import Limits, NodeSpec
from inferd.manifest.models import ModelSpec, TaskName
from inferd.manifest.problems import suggestion
from inferd.protocol.replies import envelope


@click.command()
@click.argument("model", type=click.Path())
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
@click.option("--manifest", "manifest_path", type=MANIFEST, help="Take MODEL and its settings from this manifest.")
@click.option("--task", type=click.Choice(get_args(TaskName)), help="The task, if the model's file does not tell.")
@click.option("--labels", type=FILE, help="A label file.")
@threshold_option
@draw_option
def command(
    model: str,
    files: tuple[Path, ...],
    manifest_path: Path | None,
    task: TaskName | None,
    labels: Path | None,
    threshold: float | None,
    draw: Path | None,
) -> None:
    """Run files through a model, with no broker.

    MODEL is a .tflite file, or a name with --manifest. Prints one JSON result a line: for each file, or each frame of a
    video.
    """
    manifest, name = _from_manifest(manifest_path, model) if manifest_path else _from_file(Path(model))
    given = {"task": task, "labels": labels and str(labels), "threshold": threshold}
    spec = replace(manifest.models[name], **{key: value for key, value in given.items() if value is not None})
    _run(replace(manifest, models=manifest.models | {name: spec}), name, files, draw)


def _run(manifest: Manifest, name: str, files: tuple[Path, ...], draw: Path | None) -> None:
    from inferd.cli.in_process import running

    limits, frames = manifest.limits, 0
    with contextlib.ExitStack() as stack:
        if any(map(is_video, files)):
            require_extra("video", "a video")
            from inferd.cli.video import VideoModel, frame_count

            watcher = VideoModel(manifest, name, stack)
            frames = sum(frame_count(path, limits.max_megapixels) if is_video(path) else 1 for path in files)
        if not all(map(is_video, files)):
            run = stack.enter_context(running(manifest, name))
        targets = drawings(files, draw) if draw else {}

        def answers() -> Generator[Answer, None, None]:
            for path in files:
                if is_video(path):
                    yield from ((path, b"", reply) for reply in watcher.replies(path, targets.get(path)))
                else:
                    yield _answer(run, name, path, limits.max_payload_mb)

        report(files, stack.enter_context(contextlib.closing(answers())), draw, frames)


def _from_manifest(path: Path, name: str) -> tuple[Manifest, str]:
    manifest = load_manifest(path)
    if name not in manifest.models:
        raise click.BadParameter(f"{path} has no such model. {suggestion(name, manifest.models)}", param_hint="MODEL")
    return manifest, name


def _from_file(path: Path) -> tuple[Manifest, str]:
    if not path.is_file():
        raise click.BadParameter(f"{path} is not a file. Give a .tflite, or add --manifest.", param_hint="MODEL")
    name = click.format_filename(path.stem)
    manifest = Manifest(
        version=1,
        node=NodeSpec(state_dir=default_state_dir()),
        limits=Limits(max_payload_mb=MQTT_MAX_MB),
        models={name: ModelSpec(file=str(path))},
    )
    return manifest, name


def _answer(run: Callable[[bytes], Outcome], name: str, path: Path, limit_mb: float) -> Answer:
    try:
        content, request = read_request(path, limit_mb)
    except InferenceError as error:
        return path, b"", failure(name, error)
    started = time.perf_counter()
    outcome = run(request)
    total_ms = (time.perf_counter() - started) * 1000
    return path, content, envelope(outcome, None, None, name, total_ms) | outcome.result()
