"""`inferd infer`"""

import contextlib
import sys
import time
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from inferd.cli.model_choice import model_options
from inferd.cli.options import files_argument
from inferd.cli.results import Answer, draw_option, drawings, is_video, report
from inferd.errors import InferenceError
from inferd.manifest.document import Manifest
from inferd.manifest.streams import SOUND_SUFFIXES
from inferd.offline.requests import failure, request_from_file
from inferd.protocol.replies import envelope
from inferd.util.extras import require_extra

if TYPE_CHECKING:
    from inferd.engine.local import LocalChain


@click.command()
@model_options
@files_argument
@draw_option
def command(manifest: Manifest, name: str, files: tuple[Path, ...], draw: Path | None) -> None:
    """Run files through a model, with no broker.

    MODEL is a .tflite or .onnx file, or a name with --manifest. A FILE may be a folder. Prints one JSON result a line:
    for each file, or each frame of a video. A model of sound takes the sound of a recording or a video.
    """
    from inferd.offline.models import model_info, on_every_core, running

    limits, frames = manifest.limits, 0
    info = model_info(manifest, name) if any(map(_is_recording, files)) else None
    rate_hz = info.sample_rate_hz if info and info.takes == "audio" else None
    if rate_hz:
        require_extra("video", "sound that is not in a WAV file")
    videos = set() if rate_hz else {*filter(is_video, files)}
    with contextlib.ExitStack() as stack:
        if videos:
            require_extra("video", "a video")
            from inferd.offline import video

            frames = sum(video.frame_count(path, limits.max_megapixels) if is_video(path) else 1 for path in files)
        chain = stack.enter_context(running(manifest, name)) if videos else None
        stills = [path for path in files if path not in videos]
        answer = partial(_answer, name=name, limit_mb=limits.max_payload_mb, rate_hz=rate_hz)
        answered = (
            map(partial(answer, chain), stills)
            if chain
            else stack.enter_context(on_every_core(manifest, name, answer, stills))
        )
        targets = drawings(files, draw) if draw else {}

        def answers() -> Generator[Answer, None, None]:
            for path in files:
                if chain and path in videos:
                    replies = video.replies(chain, name, path, targets.get(path), limits.max_megapixels, _warn)
                    yield from ((path, b"", reply) for reply in replies)
                else:
                    yield next(answered)

        report(files, stack.enter_context(contextlib.closing(answers())), draw, frames)


def _warn(sentence: str) -> None:
    click.echo(sentence, sys.stderr)


def _is_recording(path: Path) -> bool:
    """Whether only FFmpeg can read it."""
    return is_video(path) or (path.suffix.lower() in SOUND_SUFFIXES and path.suffix.lower() != ".wav")


def _answer(chain: "LocalChain", path: Path, name: str, limit_mb: float, rate_hz: int | None) -> Answer:
    try:
        if rate_hz and _is_recording(path):
            from inferd.offline.sound import as_wav

            content = request = as_wav(path, rate_hz, limit_mb)
        else:
            content, request = request_from_file(path, limit_mb)
    except InferenceError as error:
        return path, b"", failure(name, error)
    started = time.perf_counter()
    outcome = chain.run(request)
    total_ms = (time.perf_counter() - started) * 1000
    return path, content, envelope(outcome, None, None, name, total_ms) | outcome.result()
