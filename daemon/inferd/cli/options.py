"""Options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from inferd.manifest.addresses import broker_url_fault
from inferd.manifest.loader import choose_broker
from inferd.util.folders import input_files

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
MANIFEST = click.Path(dir_okay=False, path_type=Path)  # the loader says why one cannot be read
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def _with_folders_opened(context: click.Context, _: click.Parameter, paths: tuple[Path, ...]) -> tuple[Path, ...]:
    files: list[Path] = []
    for path in paths:
        if not (found := input_files(path) if path.is_dir() else [path]):
            raise click.BadParameter(f"the folder {path} holds no input files. Name another.")
        files += found
    return tuple(files)


files_argument = click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
    callback=_with_folders_opened,
)


def broker_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--broker` and `--config`. The command gets them as one argument, `mqtt: MqttSpec`."""

    @click.option("--broker", metavar="URL", help="The broker.  [default: mqtt://127.0.0.1:1883]")
    @click.option("--config", type=MANIFEST, help="A file whose `mqtt:` section gives the broker, login and prefix.")
    @functools.wraps(command)
    def with_mqtt(*arguments: Any, broker: str | None, config: Path | None, **options: Any) -> None:
        if broker is not None and (fault := broker_url_fault(broker)):
            raise click.BadParameter(fault, param_hint="--broker")
        command(*arguments, mqtt=choose_broker(broker, config), **options)

    return with_mqtt
