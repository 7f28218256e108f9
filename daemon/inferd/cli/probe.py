"""`inferd probe`"""

import textwrap
from collections.abc import Iterable
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from inferd.cli.options import MANIFEST
from inferd.core.devices import CPU, Device
from inferd.devices import absence, kind_of, scan
from inferd.manifest.device_kinds import DEVICE_KINDS
from inferd.manifest.loader import load_manifest
from inferd.manifest.local import Accelerators
from inferd.manifest.models import ModelSpec


@click.command()
@click.option("--config", type=MANIFEST, help="A manifest, for its `accelerators` and its models' files.")
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects.")
def command(config: Path | None, as_json: bool) -> None:
    """List accelerators, with the cause and fix for any that cannot be used.

    No device is opened, so this is safe beside a running node.
    """
    manifest = load_manifest(config) if config else None
    accelerators, models = (manifest.accelerators, manifest.models.values()) if manifest else (Accelerators(), ())
    devices = [CPU, *(_with_misfits(device, models) for device in scan(accelerators))]
    found = {device.kind for device in devices}
    missing = [name for name, entry in DEVICE_KINDS.items() if name not in found and not entry.section]
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(devices)))
    width = max(len(name) for name in (*missing, *(device.id for device in devices)))
    for device in () if as_json else devices:
        _show(device.id.ljust(width), _state(device), device.problem)
    for kind in missing:
        _show(kind.ljust(width), click.style("none", dim=True), absence(kind, accelerators), err=as_json)


def _with_misfits(device: Device, models: Iterable[ModelSpec]) -> Device:
    files = (spec.file_for(device.kind) for spec in models if any(map(device.matches, spec.preference())))
    problems = [device.problem, *(kind_of(device).misfit(device, path) for path in files if path)]
    return replace(device, problem=" ".join(filter(None, problems)) or None)


def _state(device: Device) -> str:
    colour = "red" if not device.usable else "yellow" if device.problem else "green"
    temperature = None if device.temperature_c is None else f"{device.temperature_c:.1f} °C"
    word = click.style("usable" if device.usable else "unusable", fg=colour)
    return "  ".join(filter(None, (word, device.product or device.path, temperature)))


def _show(name: str, state: str, problem: str | None, err: bool = False) -> None:
    click.echo(f"{name}  {state}", err=err)
    if problem:
        lines = textwrap.wrap(problem, 96, break_long_words=False, break_on_hyphens=False)
        click.echo(textwrap.indent("\n".join(lines), "    "), err=err)
