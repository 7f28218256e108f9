"""`inferd demo`"""

import contextlib
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click
import yaml

from inferd.cli.demo_files import BLAZEFACE, GRACE_HOPPER, fetched
from inferd.cli.options import FILE
from inferd.cli.results import report
from inferd.cli.send import answers
from inferd.client.blocking import BlockingRequester
from inferd.errors import InferenceError, SetupError
from inferd.manifest.local import MqttSpec
from inferd.protocol.replies import findings
from inferd.util.extras import require_extra

_NAME = "demo"
_START_S, _STOP_S = 120, 15
_DRAWINGS = Path("inferd-demo")


@click.command()
@click.argument("picture", type=FILE, required=False)
@click.option("--model", type=FILE, help="Your own .tflite.  [default: a face detector]")
def command(picture: Path | None, model: Path | None) -> None:
    """Show the whole path, with nothing to configure.

    Starts a broker on loopback and the daemon, sends a photograph over MQTT, prints the reply, and saves the picture
    annotated in inferd-demo/.
    """
    require_extra("broker", "The demo")
    entry: dict[str, object] = {"file": str((model or fetched(BLAZEFACE)).absolute())}
    if model is None:
        entry["labels"] = ["face"]
    picture = picture or fetched(GRACE_HOPPER)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the daemon is stopped then too
    with _node(entry) as requester:
        click.echo(f"Sending {click.format_filename(picture.name)} to inferd/nodes/{_NAME}/infer/{_NAME}", err=True)
        answer = next(answers(requester, _NAME, [picture]))
        report([picture], [answer], _DRAWINGS)
    reply = answer[2]
    found = [_in_words(item) for item in findings(reply)[:5]]
    click.echo(f"Found {', '.join(found) or 'nothing to name'} in {reply['timing_ms']['total']:.1f} ms", err=True)
    if "image" in reply:
        click.echo(f"Saved {click.format_filename(_DRAWINGS / picture.stem)}.jpg", err=True)


def _in_words(item: dict[str, object]) -> str:
    name = item.get("label") or (f"class {item['class']}" if "class" in item else "a pose")
    return f"{name} ({item.get('score', item.get('fraction')):.2f})"


@contextlib.contextmanager
def _node(entry: dict[str, object]) -> Iterator[BlockingRequester]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    click.echo(f"Starting the daemon, with its broker on {address}", err=True)
    with tempfile.TemporaryDirectory(prefix="inferd-") as folder:
        manifest, log = Path(folder, "inferd.yaml"), Path(folder, "log")
        sections = {
            "version": 1,
            "node": {"name": _NAME, "state_dir": folder},
            "mqtt": {"url": f"embedded://{address}"},
            "accelerators": {"cpu": {"workers": 1}},
            "models": {_NAME: entry},
        }
        manifest.write_text(yaml.safe_dump(sections))
        with log.open("wb") as output:
            arguments = [sys.executable, "-P", "-m", "inferd", "run", str(manifest)]
            daemon = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        try:
            with contextlib.closing(_connect(MqttSpec(url=f"embedded://{address}"), daemon, log)) as requester:
                yield requester
        finally:
            daemon.terminate()
            try:
                daemon.wait(_STOP_S)
            except subprocess.TimeoutExpired:
                daemon.kill()
                daemon.wait()


def _connect(mqtt: MqttSpec, daemon: "subprocess.Popen[bytes]", log: Path) -> BlockingRequester:
    """A requester to the node, once that is online."""
    deadline = time.monotonic() + _START_S
    while daemon.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(InferenceError):
            return BlockingRequester(mqtt, None, None, _START_S)
        time.sleep(0.05)
    raise SetupError(f"the daemon did not start. It said:\n{log.read_text(errors='replace').strip()}")
