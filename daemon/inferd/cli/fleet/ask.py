"""`inferd fleet ask` and `inferd fleet pull`"""

import asyncio
import contextlib
import sys
from pathlib import Path

import click
import msgspec

from inferd.cli.options import broker_options
from inferd.cli.target_options import key_option, node_argument, parsed_by, seconds
from inferd.core.evidence_view import CollectedSample
from inferd.errors import SetupError, printable
from inferd.fleet.keys import read_private
from inferd.fleet.operator.asking import RemoteNode, reaching
from inferd.fleet.signing import UNREADABLE
from inferd.manifest.local import MqttSpec
from inferd.util.durable import write_durably

_timeout_option = click.option(
    "--timeout-s",
    metavar="SECONDS",
    default="30",
    callback=parsed_by(seconds),
    help="How long to wait for each part of the answer.  [default: 30]",
)


class _Place(msgspec.Struct):
    """The last sample that has been pulled from one node."""

    format: int = 1
    number: int = 0
    name: str = ""


@click.command()
@node_argument
@click.argument("what", type=click.Choice(["logs", "config", "frame", "restart"]))
@click.argument("stream", required=False)
@key_option
@broker_options
@_timeout_option
def ask(node: str, what: str, stream: str | None, key: Path, mqtt: MqttSpec, timeout_s: float) -> None:
    """Ask NODE for its recent log, its configuration, the current frame of STREAM, or to restart.

    A frame goes to stdout as a JPEG. For a stream with several senders, write STREAM/SENDER.
    """
    if (what == "frame") != bool(stream):
        raise click.UsageError("`frame` takes the name of a stream, and the others take none.")
    if what == "frame" and sys.stdout.isatty():
        raise click.UsageError("A frame is a JPEG. Send it to a file, with `> frame.jpg`.")

    async def exchange() -> bytes:
        async with reaching(mqtt, node, read_private(key), timeout_s) as remote:
            return await remote.ask(what, stream=stream or "")

    answer = asyncio.run(exchange())
    if what == "frame":
        click.echo(answer, nl=False)
    elif what == "restart":
        click.echo(f"{node} is restarting.")
    else:
        click.echo("\n".join(line and printable(line) for line in answer.decode(errors="replace").splitlines()))


@click.command()
@node_argument
@key_option
@click.option(
    "--out", metavar="DIR", required=True, type=click.Path(file_okay=False, path_type=Path), help="The data set."
)
@broker_options
@_timeout_option
def pull(node: str, key: Path, out: Path, mqtt: MqttSpec, timeout_s: float) -> None:
    """Fetch the samples that NODE has collected, as a data set with the model's answers as draft labels.

    The same command resumes, and later fetches only what is new. Several nodes may share a folder.
    """

    async def exchange() -> int:
        async with reaching(mqtt, node, read_private(key), timeout_s) as remote:
            return await _pull(remote, node, out)

    count = asyncio.run(exchange())
    click.echo(f"{count} new sample{'s' * (count != 1)} from {node} in {out}. The labels are model-labelled drafts.")


async def _pull(remote: RemoteNode, node: str, out: Path) -> int:
    from inferd.evidence.dataset import write_sample

    async def samples(after: int) -> list[CollectedSample]:
        try:
            return msgspec.msgpack.decode(await remote.ask("samples", after=after), type=list[CollectedSample])
        except UNREADABLE:
            raise SetupError(f"the answer of {node} is not samples that this inferd reads. Upgrade inferd.") from None

    mark, place, count = out / f".pulled-{node}.json", _Place(), 0
    with contextlib.suppress(FileNotFoundError, *UNREADABLE):
        place = msgspec.json.decode(mark.read_bytes(), type=_Place)
    batch = await samples(max(place.number - 1, 0))
    if batch and (batch[0].number, batch[0].name) == (place.number, place.name):
        batch = batch[1:] or await samples(place.number)
    elif place.number:  # the node has dropped that one and so all before it, or its store has begun afresh
        batch = await samples(0)
    while batch:
        out.mkdir(parents=True, exist_ok=True)
        for sample in batch:
            write_sample(out, node, sample)
        count, last = count + len(batch), batch[-1]
        write_durably(mark, msgspec.json.encode(_Place(number=last.number, name=last.name)), 0o644)
        batch = [sample for sample in await samples(last.number) if sample.number > last.number]
    return count
