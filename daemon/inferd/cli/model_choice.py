"""MODEL on the command line: a file, or a name in a manifest."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args

import click
import yaml

from inferd.cli.options import FILE, MANIFEST
from inferd.cli.results import MQTT_MAX_MB, threshold_option
from inferd.manifest.document import Manifest, with_keys
from inferd.manifest.files import rewrite_files
from inferd.manifest.loader import default_state_dir, load_with_lines
from inferd.manifest.local import Limits, NodeSpec
from inferd.manifest.models import ModelSpec, TaskName
from inferd.manifest.values import as_name, as_written
from inferd.util.spelling import suggestion


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add MODEL and the options that settle it. The command gets `manifest: Manifest` and `name: str`."""

    @click.argument("model", type=click.Path())
    @click.option("--manifest", "path", type=MANIFEST, help="Take MODEL and its settings from this manifest.")
    @click.option("--task", type=click.Choice(get_args(TaskName)), help="The task, if the model's file does not tell.")
    @click.option("--labels", type=FILE, help="A label file.")
    @threshold_option
    @functools.wraps(command)
    def with_model(
        model: str, path: Path | None, labels: object, task: object, threshold: object, **options: Any
    ) -> None:
        manifest, name = _from_manifest(path, model) if path else _from_file(Path(model), "MODEL")
        command(manifest=_with_options(manifest, name), name=name, **options)

    return with_model


def second_model(manifest: Manifest, model: str, option: str) -> tuple[Manifest, str]:
    """Another model for the same command: a name in the same manifest, or a file. The options apply to it too."""
    named = click.get_current_context().params["path"] and model in manifest.models
    manifest, name = (manifest, model) if named else _from_file(Path(model), option)
    return _with_options(manifest, name), name


def entry_of(spec: ModelSpec) -> dict[str, Any]:
    """What to write in a manifest for `spec`, wherever that manifest lies."""
    entry: dict[str, Any] = as_written(rewrite_files(spec, lambda _, path: str(Path(path).absolute())))
    return entry


def print_entries(entries: Mapping[str, Mapping[str, Any]]) -> None:
    named = {as_name(name, "model"): entry for name, entry in entries.items()}
    click.echo(
        yaml.dump({"models": named}, Dumper=_EntryDumper, sort_keys=False, allow_unicode=True, width=10_000), nl=False
    )


class _EntryDumper(yaml.SafeDumper):
    """Writes each key of an entry on one line."""

    def expect_node(self, *arguments: Any, **options: Any) -> None:
        if isinstance(self.event, yaml.CollectionStartEvent):
            self.event.flow_style = len(self.indents) > 2
        super().expect_node(*arguments, **options)


def _with_options(manifest: Manifest, name: str) -> Manifest:
    options = click.get_current_context().params
    given = {key: options[key] for key in ("task", "threshold")} | {
        "labels": options["labels"] and str(options["labels"])
    }
    return with_keys(manifest, name, {key: value for key, value in given.items() if value is not None})


def _from_manifest(path: Path, name: str) -> tuple[Manifest, str]:
    manifest = load_with_lines(path)[0]
    if name not in manifest.models:
        raise click.BadParameter(f"{path} has no such model. {suggestion(name, manifest.models)}", param_hint="MODEL")
    return manifest, name


def _from_file(path: Path, option: str) -> tuple[Manifest, str]:
    if not path.is_file():
        raise click.BadParameter(
            f"{path} is not a file. Give a .tflite or .onnx, or add --manifest to use a name.", param_hint=option
        )
    name = click.format_filename(path.stem)
    manifest = Manifest(
        version=1,
        node=NodeSpec(state_dir=default_state_dir()),
        limits=Limits(max_payload_mb=MQTT_MAX_MB),
        models={name: ModelSpec(file=str(path))},
    )
    return manifest, name
