"""`inferd fleet`, with `keygen`, `deploy` and `rollback`."""

import asyncio
import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from inferd.cli import status
from inferd.cli.check import check_manifest
from inferd.cli.fleet import ask, enroll, history
from inferd.cli.fleet.progress import ProgressPrinter
from inferd.cli.options import FILE, MANIFEST, broker_options, json_option
from inferd.cli.target_options import Command, key_option, name, nodes_option, parsed_by, seconds, target_options
from inferd.evaluation.gate import EvaluationGate
from inferd.fleet.content import files_url_fault, pack, source_faults
from inferd.fleet.keys import generate, key_id, keyring, read_private, read_public
from inferd.fleet.operator import planning
from inferd.fleet.operator.campaign import Proposal, RolloutSpec, run_campaigns
from inferd.fleet.operator.gates import evaluations
from inferd.fleet.operator.rollout import DEFAULT_WAVES, Amount, parse_waves
from inferd.fleet.release import is_node
from inferd.manifest.document import Manifest
from inferd.manifest.loader import load_with_lines
from inferd.manifest.problems import Key, ManifestError

_RELEASED = ("version", "models", "streams", "nodes")
_LONGEST_NOTE = 1000


def _files_url(text: str) -> str:
    if fault := files_url_fault(text):
        raise ValueError(fault)
    return text


def _note(text: str) -> str:
    if len(text) > _LONGEST_NOTE:
        raise ValueError(f"keep it to {_LONGEST_NOTE} characters.")
    return text.encode(errors="replace").decode()


def _rollout_options(max_failures: str | None, waves: str) -> Callable[[Command], Command]:
    """The command gets all that `deploy` and `rollback` share as one argument, `specs`, with one for each target."""

    def decorate(command: Command) -> Command:
        @key_option
        @target_options
        @broker_options
        @click.option(
            "--waves",
            metavar="LIST",
            callback=parsed_by(parse_waves),
            help=f"How many nodes have it after each wave, as in 1,10%,100%.  [default: {waves}]",
        )
        @click.option(
            "--canary",
            "canaries",
            metavar="NODE",
            multiple=True,
            callback=parsed_by(name),
            help="This node goes first, and must pass. It may be repeated.",
        )
        @click.option("--hold", is_flag=True, help="Stop after the first wave. The same command without it goes on.")
        @click.option(
            "--max-failures",
            metavar="N[%]",
            default=max_failures,
            callback=parsed_by(Amount.parse),
            help=f"Halt when more nodes than this fail.  [default: {max_failures or 'never halt'}]",
        )
        @click.option(
            "--timeout-s",
            metavar="SECONDS",
            default="300",
            callback=parsed_by(seconds),
            help="How long to wait for a node that makes no progress, on top of its shadow trial and its probation.  "
            "[default: 300]",
        )
        @click.option("--note", metavar="TEXT", callback=parsed_by(_note), help="Why, for `inferd fleet history`.")
        @click.option("--trust", type=FILE, multiple=True, help="A public key that signed this target's last release.")
        @nodes_option
        @json_option
        @functools.wraps(command)
        def with_specs(*arguments: Any, key: Path, trust: tuple[Path, ...], targets: list[str], **options: Any) -> None:
            if not targets:
                raise click.UsageError("Say whom it is for, with --group NAME or --node NAME.")
            if is_node(targets[0]) and (options["canaries"] or options["hold"]):
                raise click.UsageError("--canary and --hold go with --group.")
            keys = ("mqtt", "named", "waves", "max_failures", "timeout_s", "canaries", "hold", "note")
            shared = {each: options.pop(each) for each in keys} | {"accept": options.pop("accept", False)}
            shared |= {"key": read_private(key), "also_trusted": keyring(*map(read_public, trust))}
            command(*arguments, specs=[RolloutSpec(target=target, **shared) for target in targets], **options)

        return with_specs

    return decorate


@click.group(
    commands=[
        status.fleet_status,
        history.history,
        ask.ask,
        ask.pull,
        enroll.enroll,
        enroll.retire,
    ]
)
def command() -> None:
    """Enroll nodes, roll signed releases out and back, and look into a node."""


@command.command()
@click.option("--out", metavar="NAME", required=True, help="Write NAME.key and NAME.pub.")
def keygen(out: str) -> None:
    """Make a key pair. Nodes list the .pub file in `fleet.trusted_keys`; the .key file stays with you."""
    key = generate(Path(f"{out}.key"), Path(f"{out}.pub"))
    click.echo(
        f"Wrote {out}.key (keep it secret) and {out}.pub (give it to the nodes). Key id {key_id(key.public_key())}."
    )


@command.command()
@click.argument("manifest", type=MANIFEST)
@_rollout_options(max_failures="0", waves=DEFAULT_WAVES)
@click.option(
    "--accept",
    is_flag=True,
    help="Go on although the default trial disagrees, a stated one is unproven, or a gate is removed.",
)
@click.option(
    "--files-url",
    metavar="URL",
    callback=parsed_by(_files_url),
    help="Nodes fetch each file from URL/SHA256 over HTTPS, and not from the broker.",
)
def deploy(manifest: Path, specs: list[RolloutSpec], files_url: str | None, as_json: bool) -> None:
    """Check MANIFEST, and roll out its models and streams.

    Exits 0 once every node that is online runs them. It is safe to interrupt: the same command resumes.
    """
    loaded, reader = load_with_lines(manifest)
    has_streams = ("streams",) in reader.lines
    if wrong := [reader.problem(key, message) for key, message in _release_faults(loaded, has_streams)]:
        raise ManifestError(wrong)
    if local := [f"`{key[0]}`" for key in reader.lines if len(key) == 1 and key[0] not in _RELEASED]:
        click.echo(f"Left out, since no release can change a node's local sections: {', '.join(local)}.", err=True)
    with contextlib.redirect_stdout(sys.stderr):
        check_manifest(manifest, only="models", evaluate=False)
    draft, contents = pack(loaded.models, loaded.streams if has_streams else None, files_url, loaded.nodes)
    plan = functools.partial(planning.deploy, draft=draft)
    _roll_out(specs, Proposal(plan, contents, EvaluationGate(loaded), evaluations(loaded)), as_json)


def _release_faults(loaded: Manifest, has_streams: bool) -> Iterator[tuple[Key, str]]:
    if not loaded.models:
        yield ("models",), "is empty, so the nodes would serve nothing. Add a model."
    shared = dict(source_faults(loaded.streams))
    yield from ((("streams", stream, "source"), fault) for stream, fault in shared.items())
    for node, site in loaded.nodes.items():
        own = {stream: spec for stream, spec in site.streams.items() if spec is not None and stream not in shared}
        yield from ((("nodes", node, "streams", stream, "source"), fault) for stream, fault in source_faults(own))
        if site.streams and not has_streams:
            fix = "Add `streams`, which may be empty."
            yield ("nodes", node, "streams"), f"cannot be merged over streams that are the node's own. {fix}"


@command.command()
@_rollout_options(max_failures=None, waves="100%")
@click.option("--to", type=click.IntRange(1), metavar="NUMBER", help="This release, as `history` lists it.")
@click.option("--to-group", is_flag=True, help="With --node: end its own release, so that it follows its group again.")
def rollback(specs: list[RolloutSpec], to: int | None, to_group: bool, as_json: bool) -> None:
    """Roll out the last good release again, under a new number.

    It needs only the key and the broker, and there is no evaluation and no shadow trial.
    """
    if to_group and (to or not is_node(specs[0].target)):
        raise click.UsageError("--to-group goes with --node NAME, and not with --to.")
    _roll_out(
        specs, Proposal(planning.to_group if to_group else functools.partial(planning.rollback, to=to), {}), as_json
    )


def _roll_out(specs: list[RolloutSpec], proposal: Proposal, as_json: bool) -> None:
    printers = [ProgressPrinter(f"[{spec.target}] " if len(specs) > 1 else "") for spec in specs]
    try:
        results = asyncio.run(run_campaigns(proposal, [*zip(specs, printers, strict=True)]))
    except KeyboardInterrupt:
        click.echo("Interrupted. Nodes that were admitted carry on, and no others. The same command resumes.", err=True)
        raise
    for printer, result in zip(printers, results, strict=True):
        printer.conclude(result, as_json)
    sys.exit(0 if all(result.succeeded for result in results) else 1)
