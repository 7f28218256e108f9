"""A file's chunks, in order and each verified, from the broker. `https.py` has the other way."""

import asyncio
from collections.abc import AsyncGenerator, Callable

from inferd.fleet.release import File, chunk_topic
from inferd.mqtt.connection import Connection, Message
from inferd.util.futures import resolve

Chunks = AsyncGenerator[bytes, None]
OnDelay = Callable[[str, bool], None]  # what holds the transfer up, and whether that is a refusal
QUIET_S = 0.25  # a further wait after a round trip, for clustered brokers that answer out of turn
_LATE_S = 1.0


class FetchError(Exception):
    """A file cannot be had just now. `str()` says why."""


async def round_trip(connection: Connection, empty_topic: str) -> bool:
    """Returns once the broker has sent all that it owed, which tells a slow retained message from an absent one.

    False if the connection failed.
    """
    connection.subscribe(empty_topic, qos=0)
    return await connection.unsubscribe(empty_topic) and connection.connected


async def from_broker(broker: Connection, prefix: str, name: str, file: File, first: int, delayed: OnDelay) -> Chunks:
    """One exact topic at a time: for a wildcard, the broker would hold a copy of the file for every slow node.

    The subscription stands until the right chunk comes, so one that is lost or wrong is mended as it is published.
    """
    for index in range(first, file.chunks):
        yield await _chunk(broker, prefix, f"chunk {index} of {name}", file, index, delayed)


async def _chunk(broker: Connection, prefix: str, called: str, file: File, index: int, delayed: OnDelay) -> bytes:
    arrived: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()

    async def miss() -> None:
        await asyncio.sleep(_LATE_S)
        while not await round_trip(broker, chunk_topic(prefix, file, file.chunks)):
            await asyncio.sleep(_LATE_S)
        await asyncio.sleep(QUIET_S)
        fix = "If the broker has lost it, run the deploy again. Behind a bridge, add `--files-url`."
        delayed(f"{called} has not come. {fix}", False)

    def hear(message: Message) -> None:
        if arrived.done() or not (message.payload or message.skipped_bytes):
            return
        if file.has_chunk(index, message.payload):
            resolve(arrived, message.payload)
        else:
            late.cancel()
            delayed(f"{called} is not the one that was signed. Run the deploy again to replace it.", True)

    topic, late = chunk_topic(prefix, file, index), asyncio.create_task(miss())
    broker.subscribe(topic, hear)
    try:
        return await arrived
    finally:
        late.cancel()
        broker.unsubscribe(topic, hear)
