"""Many nodes in one process, for `benchmarks.fleet`: `fleet_nodes FOLDER PORT FIRST COUNT`.

Each has the real update code, store and broker connection. In place of workers, every model loads and passes.
"""

import asyncio
import contextlib
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import msgspec

from inferd.core.host import Workload
from inferd.fleet.node.feature import create
from inferd.manifest.document import Manifest
from inferd.manifest.fleet import FleetSpec
from inferd.manifest.local import MqttSpec, NodeSpec
from inferd.mqtt.connection import Connection, Identity

SLOW_EVERY, SLOW_BYTES_A_SECOND = 10, 1 << 20


def node_name(number):
    return f"node-{number:04}"


class Workerless:
    crashes = 0
    requests = SimpleNamespace(observe=lambda observer: None, sample=lambda sampler: lambda: None)

    def __init__(self, manifest):
        self.manifest, self.workload, self.streams = manifest, Workload({}, {}), {}

    @contextlib.asynccontextmanager
    async def stage(self, workload):
        yield SimpleNamespace(
            failures={}, unplaced={}, model_info=self.model_info, commit=lambda: self._commit(workload)
        )

    def _commit(self, workload):
        self.workload, node = workload, self.manifest.node
        Path(node.state_dir).with_name(f"{node.name}.zones").write_bytes(
            msgspec.json.encode(workload.streams["yard"].zones)
        )

    def feature(self, name):
        return None

    def model_info(self, model):
        return None

    async def run_checks(self):
        return {}

    def servable(self, model):
        return True

    def watch(self, changed):
        """Nothing changes by itself."""

    def report(self, key, problem, degrades=True):
        if problem:
            print(f"{self.manifest.node.name}: {problem}", file=sys.stderr)


async def slow_line(port):
    """A port that leads to the broker, and reads from it slowly through a small window."""

    async def carry(reader, writer, pace):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while data := await reader.read(16 << 10):
                writer.write(data)
                await asyncio.sleep(len(data) * pace)

    async def accept(node_reader, node_writer):
        line = socket.socket()
        line.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
        line.connect(("127.0.0.1", port))
        reader, writer = await asyncio.open_connection(sock=line, limit=16 << 10)
        await asyncio.gather(carry(node_reader, writer, 0), carry(reader, node_writer, 1 / SLOW_BYTES_A_SECOND))

    return (await asyncio.start_server(accept, "127.0.0.1", 0)).sockets[0].getsockname()[1]


async def start(folder, name, port):
    manifest = Manifest(
        version=1,
        node=NodeSpec(name=name, group="cameras", state_dir=str(folder / "state")),
        mqtt=MqttSpec(url=f"mqtt://127.0.0.1:{port}"),
        fleet=FleetSpec(trusted_keys=(str(folder / "fleet.pub"),), probation_s=0),
    )
    connection = Connection(manifest.mqtt, Identity(client_id=name, max_payload=1 << 20))
    fleet = create(Workerless(manifest), connection)
    await fleet.start()
    connection.retain(f"inferd/nodes/{name}/info", msgspec.json.encode({"group": "cameras", "health": "ok"}))
    connection.retain(f"inferd/nodes/{name}/status", b"online")
    connection.start()
    await connection.wait_ready()
    return fleet


async def main(folder, port, first, count):
    slow_port, running = await slow_line(port), []
    for number in range(first, first + count):
        running.append(await start(folder, node_name(number), port if number % SLOW_EVERY else slow_port))
    print("ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), *map(int, sys.argv[2:])))
