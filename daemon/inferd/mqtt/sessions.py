"""What a broker keeps for a client that has left."""

import asyncio
import contextlib

from inferd.manifest.local import MqttSpec
from inferd.mqtt.connection import Connection, Identity


async def end_session(spec: MqttSpec, client_id: str, timeout_s: float = 2.0) -> None:
    """Make the broker forget a persistent client that has left. On MQTT 3.1.1 only a clean connection does that."""
    connection = Connection(spec, Identity(client_id=client_id))
    connection.start()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await connection.wait_settled()
    await connection.stop()
