"""`inferd check`"""

import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from inferd.cli.options import MANIFEST
from inferd.core.model_info import ModelInfo
from inferd.errors import SetupError, printable
from inferd.manifest.action_rules import sending_faults
from inferd.manifest.document import Manifest
from inferd.manifest.files import named_files
from inferd.manifest.loader import load_with_lines
from inferd.manifest.models import MODEL_KEYS
from inferd.manifest.problems import Key, ManifestError, Problem
from inferd.manifest.reader import CREDENTIALS
from inferd.manifest.rules import Faults
from inferd.manifest.sites import for_site
from inferd.manifest.streams import SourceSpec, source_kind
from inferd.protocol.chain import members

_ABSENT = "{} does not exist, or is out of reach. Paths start at the manifest's folder."


def _print_schema(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        from inferd.manifest.schema import json_schema

        click.echo(msgspec.json.format(msgspec.json.encode(json_schema())))
        context.exit()


@click.command()
@click.argument("manifest", type=MANIFEST)
@click.option(
    "--schema",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_schema,
    help="Print the manifest's JSON Schema instead.",
)
def command(manifest: Path) -> None:
    """Validate a manifest and test-run its models.

    Models, their `checks` and their `evaluation` run on the CPU. No accelerator is opened, so this is safe beside a
    running node.
    """
    if not check_manifest(manifest).models:
        click.echo("The manifest is valid, and has no models of its own.", err=True)


def check_manifest(path: Path, only: str | None = None, evaluate: bool = True) -> Manifest:
    """Raises `ManifestError` if the manifest is wrong, and exits 1 if a model fails.

    With `only`, the files of other sections need not be on this machine.
    """
    from inferd.evaluation.trials import ModelTrials

    manifest, reader = load_with_lines(path)
    wrong: list[Problem] = []
    failed: list[Problem] = []
    trials = ModelTrials(evaluate, click.echo)
    for at, whole, own in _views(manifest):
        faults = [(key, why) for key, why in _file_faults(own, evaluate, trials.misplaced) if only in (None, key[0])]
        unusable = {key[1] for key, _ in faults if key[0] == "models"}
        for name in whole.models:
            if not own.models.keys().isdisjoint(chain := members(whole.models, name)):
                if not unusable.isdisjoint(chain):
                    trials.skip(whole, name)
                shown = f"{name} at {at[1]}" if at else name
                failed += (
                    reader.problem((*at, "models", name, *key), why) for key, why in trials.run(whole, name, shown)
                )
        wrong += (reader.problem((*at, *key), why) for key, why in faults)
        for name, stream in whole.streams.items():
            if (name in own.streams or stream.model in own.models) and (info := trials.info(whole, stream.model)):
                try:
                    if notice := _stream_notice(whole, name, info, partial(trials.info, whole)):
                        click.echo(f"Warning: {reader.problem((*at, 'streams', name), notice)}", err=True)
                except SetupError as error:
                    wrong.append(reader.problem((*at, "streams", name), str(error)))
    if only is None and not manifest.nodes:  # or else it is a release, and its sinks are each node's own
        wrong += (reader.problem(*fault) for fault in sending_faults(manifest.streams, manifest, is_whole=True))
    if wrong:
        raise ManifestError(wrong + failed)
    if failed:
        click.echo("\n".join(map(str, failed)), err=True)
        sys.exit(1)
    return manifest


def _views(manifest: Manifest) -> Iterator[tuple[Key, Manifest, Manifest]]:
    """The shared entries and then each site's: their key, all that is served, and what is written under that key."""
    shared = replace(manifest, nodes={})
    yield (), shared, shared
    for node, site in manifest.nodes.items():
        yield ("nodes", node), for_site(manifest, site), for_site(Manifest(version=1), site)


def _file_faults(manifest: Manifest, datasets: bool, misplaced: Callable[[str, str], str | None]) -> Faults:
    for key, name in named_files(manifest).items():
        if name.startswith(CREDENTIALS):
            continue  # systemd puts it there when the service starts
        if not os.path.exists(name):  # noqa: PTH110 (Path's raises where a folder may not be entered)
            yield key, _ABSENT.format(name)
        elif Path(name).is_dir():
            yield key, f"{name} is a folder. Name a file."
        elif not os.access(name, os.R_OK):
            yield key, f"{name} cannot be read. Make it readable, or check as the user that runs inferd."
        elif key[0] == "models" and key[2] in MODEL_KEYS and (advice := misplaced(name, str(key[2]))):
            yield key, f"{name} {advice}"
    for name, spec in manifest.models.items():
        if datasets and spec.evaluation and not os.path.exists(spec.evaluation.dataset):  # noqa: PTH110
            yield ("models", name, "evaluation", "dataset"), _ABSENT.format(spec.evaluation.dataset)


def _stream_notice(
    manifest: Manifest, name: str, info: ModelInfo, info_of: Callable[[str], ModelInfo | None]
) -> str | None:
    """Why a stream can never give an event. Raises `SetupError` if it does not fit its model. No source is opened."""
    from inferd.streams.plan import make_plan
    from inferd.streams.rules.rule import check_answers

    stream = manifest.streams[name]
    source = manifest.sources.get(stream.source) or SourceSpec(url=stream.source)
    # A source that only other nodes have may be of either kind.
    plan = make_plan(stream, source, source_kind(source.url) in ("mqtt", "name"), manifest.models[stream.model], info)
    check_answers(stream, plan.then, manifest.models, info_of)
    if (how := plan.windowing) and plan.layout:
        fields = ", ".join(f"`{field}`" for field in plan.layout.names)
        window = "one reading" if how.length == 1 else f"a window of {how.length} readings in a row"
        click.echo(printable(f"Stream {name}: each input is {window}, of {fields}."))
        if how.length > 1 and not (stream.window or info.signal):
            size = how.length * len(how.fields)
            click.echo(
                f"  That follows from the model's shape. If it takes {size} different values, name each in `fields`."
            )
    return plan.notice
