"""The broker inside the daemon, for `mqtt.url: embedded://`. It speaks MQTT 3.1.1, on loopback, and stores nothing."""

import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Any

from inferd.errors import SetupError
from inferd.util.extras import require_extra


@contextlib.asynccontextmanager
async def embedded_broker(host: str, port: int) -> AsyncIterator[None]:
    require_extra("broker", "The embedded broker")
    from amqtt.broker import Broker
    from amqtt.errors import BrokerError

    class Discreet(Broker):  # type: ignore[misc]
        """amqtt sends a newcomer the retained messages of every client's subscriptions. This sends just its own."""

        async def _publish_retained_messages_for_subscription(self, subscription: Any, session: Any) -> None:
            if any(member is session for member, _ in self._subscriptions.get(subscription[0], ())):
                await super()._publish_retained_messages_for_subscription(subscription, session)

    for chatty in ("amqtt", "transitions"):
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    broker = Discreet(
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
