"""A file's chunks, in order and each verified, from the broker or over HTTPS."""

import asyncio
import http.client
import ssl
import urllib.request
from collections.abc import AsyncGenerator, Callable
from contextlib import closing

from inferd.fleet.release import CHUNK_BYTES, File, chunk_topic
from inferd.manifest.local import MqttSpec
from inferd.mqtt.connection import Connection, Message
from inferd.util.futures import resolve

Chunks = AsyncGenerator[bytes, None]
OnDelay = Callable[[str, bool], None]  # what holds the transfer up, and whether that is a refusal
HTTP_ERRORS = (OSError, http.client.HTTPException, ValueError)
QUIET_S = 0.25  # a further wait after a round trip, for clustered brokers that answer out of turn
_LATE_S = 1.0
_HTTP_TIMEOUT_S = 15.0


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
        delayed(f"{called} has not come. If the broker has lost it, run the deploy again.", False)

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


async def from_https(url: str, mqtt: MqttSpec, name: str, file: File, first: int, delayed: OnDelay) -> Chunks:
    """Reads no further than the signed size, whatever the server sends."""
    if first == file.chunks:
        return
    try:
        with closing(await asyncio.to_thread(open_https, url, mqtt, first * CHUNK_BYTES)) as response:
            resumed = response.status == http.HTTPStatus.PARTIAL_CONTENT
            for index in range(first if resumed else 0, file.chunks):
                chunk = await _read(response, file.length(index))
                if not file.has_chunk(index, chunk):
                    delayed(wrong := f"{url} is not the {name} that was signed. Upload it again.", True)
                    raise FetchError(wrong)
                if index >= first:
                    yield chunk
    except HTTP_ERRORS as error:
        raise FetchError(f"cannot fetch {name} from {url}: {error}.") from None


def open_https(url: str, mqtt: MqttSpec, start: int = 0) -> http.client.HTTPResponse:
    """Trusts the system's authorities and the broker's. It has no handler but HTTPS, so no redirect can leave that."""
    context = ssl.create_default_context()
    if mqtt.tls and mqtt.tls.ca_file:
        context.load_verify_locations(mqtt.tls.ca_file)
    opener = urllib.request.OpenerDirector()
    for handler in (
        urllib.request.ProxyHandler(),
        urllib.request.HTTPSHandler(context=context),
        urllib.request.HTTPRedirectHandler(),
        urllib.request.HTTPErrorProcessor(),
        urllib.request.HTTPDefaultErrorHandler(),
        urllib.request.UnknownHandler(),
    ):
        opener.add_handler(handler)
    request = urllib.request.Request(url, headers={"User-Agent": "inferd"})
    if start:
        request.add_header("Range", f"bytes={start}-")
    response: http.client.HTTPResponse = opener.open(request, timeout=_HTTP_TIMEOUT_S)
    return response


async def _read(response: http.client.HTTPResponse, size: int) -> bytes:
    """Piece by piece, so that a server that trickles cannot keep a thread past one timeout."""
    data = bytearray()
    while len(data) < size:
        reading = asyncio.ensure_future(asyncio.to_thread(response.read1, size - len(data)))
        try:
            piece = await asyncio.shield(reading)
        except asyncio.CancelledError:
            await asyncio.gather(reading, return_exceptions=True)  # closing it meanwhile would block the event loop
            raise
        if not piece:
            raise OSError("the connection ended early")
        data += piece
    return bytes(data)
