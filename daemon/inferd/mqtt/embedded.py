"""The broker inside the daemon, for `mqtt.url: embedded://`. It speaks MQTT 3.1.1, on loopback, and stores nothing."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Any

from inferd.errors import SetupError
from inferd.util.extras import require_extra

_OPENING_BYTES = 12  # of a CONNECT, as far as its protocol level
_VERSION_5, _WRONG_VERSION = b"\x00\x04MQTT\x05", b"\x20\x02\x00\x01"


@contextlib.asynccontextmanager
async def embedded_broker(host: str, port: int) -> AsyncIterator[None]:
    require_extra("broker", "The embedded broker")
    from amqtt.adapters import StreamReaderAdapter, StreamWriterAdapter
    from amqtt.broker import Broker
    from amqtt.errors import BrokerError

    class Rewound(StreamReaderAdapter):  # type: ignore[misc]
        def __init__(self, reader: asyncio.StreamReader, unread: bytes) -> None:
            super().__init__(reader)
            self._unread = unread

        async def read(self, n: int) -> bytes:
            taken, self._unread = self._unread[:n], self._unread[n:]
            return taken + bytes(await super().read(n - len(taken)))

    class Mended(Broker):  # type: ignore[misc]
        async def stream_connected(
            self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, listener_name: str
        ) -> None:
            """amqtt takes MQTT 5's properties for a length, and waits. Refused at once, a client tries 3.1.1."""
            with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, OSError):
                if _VERSION_5 in (opening := await reader.readexactly(_OPENING_BYTES)):
                    writer.write(_WRONG_VERSION)
                else:
                    await self._client_connected(listener_name, Rewound(reader, opening), StreamWriterAdapter(writer))

        async def _publish_retained_messages_for_subscription(self, subscription: Any, session: Any) -> None:
            """amqtt sends a newcomer those of every client's subscriptions. This sends just its own."""
            if any(member is session for member, _ in self._subscriptions.get(subscription[0], ())):
                await super()._publish_retained_messages_for_subscription(subscription, session)

    for chatty in ("amqtt", "transitions"):
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    broker = Mended(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"[{host}]:{port}" if ":" in host else f"{host}:{port}"}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        }
    )
    try:
        await broker.start()
    except BrokerError as error:
        cause = error.__cause__ or error
        raise SetupError(f"the embedded broker cannot listen on port {port}: {cause}. Change `mqtt.url`.") from None
    try:
        yield
    finally:
        await broker.shutdown()
