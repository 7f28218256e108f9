"""`inferd inspect`"""

import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import click
import msgspec
import yaml

from inferd import formats
from inferd.cli.options import FILE, json_option
from inferd.cli.tables import print_json
from inferd.core.model_info import ModelInfo, TensorInfo
from inferd.errors import InferenceError, printable
from inferd.manifest.loader import default_state_dir
from inferd.manifest.local import Limits
from inferd.manifest.models import ModelSpec, TaskName
from inferd.manifest.values import as_name

_LABELS_SHOWN = 8


@click.command()
@click.argument("file", type=FILE)
@click.option("--task", type=click.Choice(get_args(TaskName)), help="The task, if the model's file does not tell.")
@click.option("--labels", type=FILE, help="A label file, or Ultralytics' metadata.yaml.")
@json_option
def command(file: Path, task: str | None, labels: Path | None, as_json: bool) -> None:
    """Show a model's tensors, task and labels.

    Ends with a manifest entry to paste, and says what it still needs.
    """
    if file.suffix.lower() == ".nef":
        raise click.ClickException(
            "only a Kneron device can read a .nef. Give it as `kneron_file`; the node publishes its tensors."
        )
    given = {"task": task, "labels": labels and str(labels.absolute())}
    facts = _facts(file, {key: value for key, value in given.items() if value})
    if as_json:
        print_json(facts)
    else:
        _show(facts)


def _facts(file: Path, given: dict[str, str]) -> dict[str, Any]:
    content = formats.read_model(file)
    model = formats.describe(content, str(file))
    entry = {formats.FORMATS[model.format].file_key: str(file.absolute())} | given
    info, problem = _tried(entry)
    if info and "task" in info.advice:
        info, problem = _tried(entry | {"task": info.advice["task"]})
    if info:
        entry |= info.advice | {"task": info.task}
    elif entry.get("task") == "classify" and _gives_logits(entry):
        entry["activation"] = "softmax"
    elif problem and "`task: classify`" in problem and _gives_logits(entry):
        problem += ". As a classifier it gives logits, which `activation: softmax` turns into probabilities"
    return {
        "file": click.format_filename(file),
        "sha256": hashlib.sha256(content).hexdigest(),
        "task": info.task if info else None,
        "inputs": info.inputs if info else [tensor.info() for tensor in model.inputs],
        "outputs": info.outputs if info else [tensor.info() for tensor in model.outputs],
        "signatures": info.signatures if info else {},
        "labels": info.labels if info else (),
        "stateful": model.stateful,
        "optimized": bool(info and info.optimized),
        "quantizable": model.quantizable,
        "chip": model.chip or None,
        "custom_operators": model.custom_operators,
        "problem": problem,
        "manifest": {"models": {as_name(click.format_filename(file.stem), "model"): entry}},
    }


def _tried(entry: dict[str, Any]) -> tuple[ModelInfo | None, str | None]:
    """What is known of an entry after a test run, and why it does not serve."""
    from inferd.engine.local import LocalModel, describe
    from inferd.offline.models import bundled

    info = None
    try:
        with bundled("model", msgspec.convert(entry, ModelSpec)) as bundle:
            info = describe(bundle, Limits())
            if "file" in entry:
                with LocalModel(bundle, Limits(), default_state_dir()) as loaded:
                    info = loaded.info
    except InferenceError as error:
        return info, str(error)
    return info, None


def _gives_logits(entry: dict[str, Any]) -> bool:
    info, _ = _tried(entry | {"task": "classify", "normalize": {"std": 255}})
    return info is not None and "activation" in info.advice


def _show(facts: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    console = Console(highlight=False, width=None if sys.stdout.isatty() else 1000)
    summary = Table.grid(Column(style="bold"), Column(overflow="fold"), padding=(0, 2))
    for heading, text in _summary(facts):
        summary.add_row(heading, Text(printable(text)))
    tensors = Table(
        "", Column("Name", overflow="fold"), "Type", "Shape", "Scale", "Zero point", box=None, pad_edge=False
    )
    sides = {"input": facts["inputs"], "output": facts["outputs"]}
    if len(facts["signatures"]) > 1:
        for key, signature in facts["signatures"].items():
            sides |= {f"{key} input": signature.inputs, f"{key} output": signature.outputs}
    for side, listed in sides.items():
        for position, tensor in enumerate(listed):
            tensors.add_row(*(Text(printable(cell or " ")) for cell in (f"{side} {position}", *_cells(tensor))))
    console.print(summary, "", tensors, "")
    click.echo(yaml.safe_dump(facts["manifest"], sort_keys=False, allow_unicode=True, width=10_000), nl=False)
    if facts["problem"]:
        click.echo(f"    # Not ready: {printable(facts['problem'])}")


def _summary(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    labels = [label for label in facts["labels"] if label]
    listed = ", ".join(labels[:_LABELS_SHOWN]) + ", ..." * (len(labels) > _LABELS_SHOWN)
    yield "File", facts["file"]
    yield "SHA-256", facts["sha256"]
    yield "Task", facts["task"] or "not known; see the last line"
    yield "Labels", f"{len(labels)}: {listed}" if labels else "none in the file"
    if facts["chip"]:
        yield "Chip", facts["chip"]
    if facts["stateful"]:
        yield "State", "kept between runs, inside a session or stream"
    if facts["custom_operators"]:
        yield "Custom operators", ", ".join(facts["custom_operators"])
    if facts["optimized"]:
        yield "Optimized", "runs rewritten for this CPU, unless `optimize: false`"
    if facts["quantizable"]:
        yield "Speed", "it computes in float, so `inferd quantize` may make it faster"


def _cells(tensor: TensorInfo) -> tuple[str, ...]:
    quantization = tensor.quantization
    scale, zero_point = (f"{quantization.scale:.6g}", str(quantization.zero_point)) if quantization else ("", "")
    return tensor.name, tensor.dtype, str(list(tensor.shape)), scale, zero_point
