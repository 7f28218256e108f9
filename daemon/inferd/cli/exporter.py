"""`inferd exporter`"""

import asyncio
import contextlib
import signal
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from inferd.cli.options import broker_options
from inferd.cli.target_options import nodes_option
from inferd.errors import SetupError
from inferd.fleet.operator.readings import FleetReadings, NodeReading
from inferd.fleet.operator.roster import connected
from inferd.manifest.addresses import split_url
from inferd.manifest.local import MqttSpec
from inferd.util.extras import require_extra

if TYPE_CHECKING:
    from prometheus_client import Metric

_GARBLED = (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError)  # any node can send any JSON


@click.command()
@broker_options
@nodes_option
@click.option("--listen", metavar="HOST:PORT", default="127.0.0.1:8781", show_default=True, help="Where to serve.")
def command(mqtt: MqttSpec, named: list[str], listen: str) -> None:
    """Serve every node's metrics and health to Prometheus, from the broker.

    No node needs an open port. Whoever can reach --listen can read the metrics.
    """
    parts = split_url(f"http://{listen}")
    if parts is None or parts.hostname is None or parts.port is None:
        raise click.BadParameter("write HOST:PORT, as in 0.0.0.0:8781.", param_hint="--listen")
    require_extra("http", "the exporter")
    asyncio.run(_serve(mqtt, named, parts.hostname, parts.port))


async def _serve(mqtt: MqttSpec, named: list[str], host: str, port: int) -> None:
    from prometheus_client import CollectorRegistry, start_http_server

    stopping, registry = asyncio.Event(), CollectorRegistry()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    async with connected(mqtt) as connection:
        registry.register(_FleetCollector(FleetReadings(connection, mqtt.prefix, named)))
        try:
            server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise SetupError(f"cannot listen on {host}:{port}: {error.strerror}. Choose another --listen.") from None
        click.echo(f"Serving the nodes of {connection.broker} on port {server.server_port}, at /metrics.", err=True)
        with contextlib.closing(server.socket):
            await stopping.wait()
            await asyncio.to_thread(server.shutdown)


class _FleetCollector:
    """It runs in the server's threads, and so only reads values that are replaced whole."""

    def __init__(self, readings: FleetReadings) -> None:
        self._readings = readings

    def collect(self) -> Iterator["Metric"]:
        yield _gauge("exporter_connected", "1 while the exporter can reach the broker", self._readings.connected)
        merged: dict[str, Metric] = {}
        for node, reading in sorted(self._readings.nodes.copy().items()):
            families = {family.name: family for family in _of_node(reading)}
            for name, family in families.items():
                samples, family.samples = family.samples, []
                labelled = (
                    each._replace(labels={k: str(v) for k, v in each.labels.items()} | {"node": node})
                    for each in samples
                )
                merged.setdefault(name, family).samples += labelled
        yield from merged.values()


def _of_node(reading: NodeReading) -> Iterator["Metric"]:
    """An offline node has no figures, since its last ones would pass for today's."""
    from inferd.web.families import from_payloads

    if reading.status is None:
        return
    info, online = reading.info, reading.status == "online"
    yield _gauge("node_up", "1 while the node is online", online, group=info.get("group") or "")
    if not online:
        return
    yield _gauge("healthy", "0 while the node is degraded", info.get("health") == "ok")
    age_s = time.monotonic() - reading.metrics_at
    yield _gauge("metrics_age_seconds", "Time since the node's last metrics, or since it was first seen", age_s)
    if "state" in reading.release:
        yield _gauge("release_state", "How the node's wanted release stands", 1, state=reading.release["state"])
    with contextlib.suppress(*_GARBLED):
        down = _gauge("stream_down", "1 while a stream has failed or stalled, and not while it is off or skipped", None)
        for name, stream in info["streams"].items():
            down.add_sample(down.name, {"stream": name}, stream["health"] in ("failed", "stalled"))
        yield down
        yield from from_payloads(info, reading.metrics) if reading.metrics else ()


def _gauge(name: str, help_text: str, value: float | None, **labels: str) -> "Metric":
    from prometheus_client import Metric

    family = Metric(f"inferd_{name}", help_text, "gauge")
    if value is not None:
        family.add_sample(family.name, labels, float(value))
    return family
