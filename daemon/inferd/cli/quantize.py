"""`inferd quantize`"""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from inferd.cli.model_choice import model_options
from inferd.cli.options import json_option
from inferd.cli.tables import print_json
from inferd.errors import InferenceError, SetupError, printable
from inferd.formats import describe, read_model
from inferd.formats.description import Description
from inferd.manifest.document import Manifest
from inferd.manifest.files import named_files
from inferd.manifest.models import DEVICE_FILES, ModelSpec
from inferd.offline.requests import request_from_file
from inferd.util.durable import write_durably
from inferd.util.extras import require_extra
from inferd.util.folders import input_files
from inferd.util.progress import progress_bar

if TYPE_CHECKING:
    from inferd.quantize.search import QuantizedModel
    from inferd.quantize.trial import TrialModel

_FEWEST_FILES, _MOST_FILES = 4, 128
_LEAST_AGREEMENT = {"detect": 0.95, "embed": 0.98}  # for any other task, 0.9


@click.command()
@model_options
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The model to write.")
@click.option("--min-agreement", type=click.FloatRange(0, 1), help="The least that passes.  [default: by the task]")
@json_option
def command(
    manifest: Manifest, name: str, files: tuple[Path, ...], out: Path, min_agreement: float | None, as_json: bool
) -> None:
    """Make an 8-bit model of a float one, from a dozen or so of your own files.

    A FILE may be a folder. Half of the files calibrate the model, and the other half compare it with the original.
    Exits 1 and writes nothing if it disagrees, or is no faster.
    """
    spec = replace(manifest.models[name], head=None, checks=(), **dict.fromkeys(DEVICE_FILES))
    if spec.file is None:
        raise SetupError(f"{name} has no `file`. Give a float .tflite or .onnx.")
    content = read_model(spec.file)
    file = describe(content, spec.file)
    _check_model(spec, file)
    _check_out(manifest, out, file)
    require_extra("quantize", "`inferd quantize`")
    logging.disable(logging.WARNING)  # the quantisers talk of every tensor
    from inferd.quantize.search import Search
    from inferd.quantize.trial import TrialModel

    with TrialModel(spec, content, manifest.limits) as original:
        least = _LEAST_AGREEMENT.get(original.info.task, 0.9) if min_agreement is None else min_agreement
        requests = _usable(original, files, manifest.limits.max_payload_mb)
        calibrating, held_back = requests[::2], requests[1::2]
        with progress_bar(None, "Trying models", transient=True) as advance:
            made = Search(spec, content, manifest.limits, original, advance).run(file, calibrating, held_back, least)
    if not (declined := _declined(made, least)):
        write_durably(out, made.content, 0o644)
    if as_json:
        print_json(
            {
                "out": None if declined else click.format_filename(out),
                "declined": declined,
                "speedup": round(made.speedup, 3),
                "request_ms": {"float": round(made.float_ms, 3), "quantized": round(made.quantized_ms, 3)},
                "agreement": round(made.agreement, 4),
                "files": {"calibrated": len(calibrating), "compared": len(held_back)},
                "layers": {"quantized": made.layers - made.float_layers, "float": made.float_layers},
            }
        )
    else:
        click.echo(f"Speed      {made.speedup:.2f}x: {made.float_ms:.1f} ms a request, then {made.quantized_ms:.1f} ms")
        click.echo(f"Agreement  {made.agreement:.3f}, on {len(held_back)} files that it was not calibrated on")
        click.echo(f"In 8 bits  {made.layers - made.float_layers} of {made.layers} layers")
        if not declined:
            click.echo(printable(f"Wrote {out}. Give it as `file`, with the same keys as before."))
    if declined:
        click.echo(f"Nothing was written: {declined}", err=True)
        sys.exit(1)


def _check_model(spec: ModelSpec, file: Description) -> None:
    if file.quantized or file.edgetpu:
        raise SetupError(f"{spec.file} is quantised already. Give the float model that it was made from.")
    if file.stateful or spec.state:
        raise SetupError(f"{spec.file} keeps state, in which rounding would build up. Serve it as it is.")


def _check_out(manifest: Manifest, out: Path, file: Description) -> None:
    if out.suffix.lower() != f".{file.format}":
        raise click.BadParameter(f"the model will be a .{file.format} file. Give it that ending.", param_hint="--out")
    if not out.parent.is_dir():
        raise click.BadParameter(f"{out.parent} is not a folder. Make it first.", param_hint="--out")
    if out.resolve() in (Path(path).resolve() for path in named_files(manifest).values()):
        raise click.BadParameter(f"it would overwrite {out}, which is in use. Choose another.", param_hint="--out")


def _usable(model: "TrialModel", given: Sequence[Path], limit_mb: float) -> list[bytes]:
    """The requests that the model takes. A copy counts once, or the model would be compared on what it has seen."""
    paths = [path for each in given for path in (input_files(each) if each.is_dir() else [each])]
    if len(paths) > _MOST_FILES:
        click.echo(f"Using {_MOST_FILES} of the {len(paths)} files, evenly spread.", err=True)
        paths = [paths[place * len(paths) // _MOST_FILES] for place in range(_MOST_FILES)]
    requests: dict[bytes, None] = {}
    for path in paths:
        try:
            model.result(request := request_from_file(path, limit_mb)[1])
            requests[request] = None
        except InferenceError as error:
            click.echo(printable(f"{path} is left out: {error}"), err=True)
    if len(requests) < _FEWEST_FILES:
        raise SetupError(
            f"at least {_FEWEST_FILES} different files are needed, half to calibrate on and half to compare on, and "
            f"{len(requests)} can be used. Give a dozen that show what the model will see."
        )
    return list(requests)


def _declined(made: "QuantizedModel", least: float) -> str | None:
    from inferd.quantize.search import LEAST_SPEEDUP

    kept = f"with {made.float_layers} of its {made.layers} layers in float"
    if made.speedup < LEAST_SPEEDUP and not made.float_layers:
        return "in 8 bits the model is no faster on this processor. Serve the float model."
    if not made.agrees:
        return (
            f"even {kept}, the model's agreement with the original is under {least:g}. Give more files, or lower "
            "--min-agreement and score the result with `inferd eval --against`."
        )
    if made.speedup < LEAST_SPEEDUP:
        return f"the model agrees only {kept}, and is then no faster on this processor. Serve the float model."
    return None
