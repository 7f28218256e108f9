"""`inferd send`"""

import contextlib
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from pathlib import Path

import click

from inferd.cli.options import broker_options, files_argument
from inferd.cli.results import MQTT_MAX_MB, Answer, draw_option, report, threshold_option
from inferd.client.blocking import BlockingRequester
from inferd.errors import InferenceError
from inferd.manifest.local import MqttSpec
from inferd.offline.requests import Reply, failure, request_from_file
from inferd.protocol.values import read_reply

# Enough in flight to keep a node's workers busy, and well inside its queue.
_WINDOW_FILES, _WINDOW_BYTES = 8, 16 << 20
_PATIENCE_S = 2.0


@click.command()
@click.argument("model")
@files_argument
@broker_options
@click.option("--node", metavar="NAME", help="The node to ask.  [default: the only one online]")
@click.option("--pool", metavar="NAME", help="The pool to ask instead.")
@click.option("--timeout-s", type=float, default=30.0, show_default=True, help="The longest wait for a reply.")
@threshold_option
@draw_option
def command(
    model: str,
    files: tuple[Path, ...],
    mqtt: MqttSpec,
    node: str | None,
    pool: str | None,
    timeout_s: float,
    threshold: float | None,
    draw: Path | None,
) -> None:
    """Send files to a node's model through the broker.

    A FILE may be a folder. Prints one JSON result a line, in the order of the files.
    """
    try:
        requester = BlockingRequester(mqtt, node, pool, timeout_s)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    with contextlib.closing(requester):
        report(files, answers(requester, model, files, threshold), draw)


def answers(
    requester: BlockingRequester, model: str, files: Sequence[Path], threshold: float | None = None
) -> Iterator[Answer]:
    flying: deque[tuple[Path, bytes, Future[Reply]]] = deque()

    def oldest() -> Answer:
        path, content, future = flying.popleft()
        if not wait([future], _PATIENCE_S).done and (obstacle := requester.obstacle()):
            click.echo(f"Waiting: {obstacle}", err=True)
        return path, content, future.result()  # with no reply to one file, the rest would only wait as long again

    for path in files:
        try:
            content, request = request_from_file(path, MQTT_MAX_MB, threshold)
        except InferenceError as error:
            content, future = b"", Future[Reply]()
            future.set_result(failure(model, error))
        else:
            future = requester.send(model, request, read_reply)
        flying.append((path, content, future))
        while len(flying) >= _WINDOW_FILES or sum(len(held) for _, held, _ in flying) > _WINDOW_BYTES:
            yield oldest()
    while flying:
        yield oldest()
