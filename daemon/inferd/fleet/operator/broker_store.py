"""What an operator keeps on the broker: each target's order, and the chunks of its files."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Sequence

from inferd.errors import SetupError
from inferd.fleet.content import Contents
from inferd.fleet.release import Blob, File, chunk_topic, claimed, order_topic, split
from inferd.fleet.transfer import QUIET_S, round_trip
from inferd.manifest.local import MqttSpec
from inferd.mqtt.connection import Connection, Delivery, Message
from inferd.util.buffers import Payload

_IN_FLIGHT = 4
_READ_AT_ONCE = 8


class BrokerStore:
    def __init__(self, connection: Connection, mqtt: MqttSpec, timeout_s: float = 30.0) -> None:
        self.orders: dict[str, bytes] = {}  # by target, as heard and unverified
        self.changed: Callable[[str, bytes], None] = lambda target, payload: None
        self._connection, self._prefix, self._timeout_s = connection, mqtt.prefix, timeout_s
        self._heard: list[str] = []

    def watch(self, target: str) -> None:
        self._connection.subscribe(order_topic(self._prefix, target), self._hear, qos=0)

    async def look_up(self, *targets: str) -> set[str]:
        """Fetch these targets' orders, where NAME may be `+`. Gives the targets that came."""
        start = len(self._heard)
        async with self.in_time():
            for target in targets:
                self.watch(target)
            count, nobody = -1, order_topic(self._prefix, "node:-")
            while not await round_trip(self._connection, nobody) or count != len(self._heard):
                count = len(self._heard)
                await asyncio.sleep(QUIET_S)
        return set(self._heard[start:])

    async def put(self, target: str, payload: bytes) -> None:
        await self.retain([(order_topic(self._prefix, target), payload)])

    async def upload(self, contents: Contents) -> None:
        await self.retain(
            (chunk_topic(self._prefix, Blob(sha256=sha256, size=len(data)), index), chunk)
            for sha256, data in contents.items()
            for index, chunk in enumerate(split(data))
        )

    async def read(self, file: File) -> bytes | None:
        """None unless the broker gives all of it, as it was signed."""
        chunks = []
        for first in range(0, file.chunks, _READ_AT_ONCE):
            indexes = range(first, min(first + _READ_AT_ONCE, file.chunks))
            found = await self.retained([chunk_topic(self._prefix, file, index) for index in indexes])
            chunks += found
            if not all(map(file.has_chunk, indexes, found)):
                return None
        return b"".join(chunks)

    async def retained(self, topics: Sequence[str]) -> list[bytes]:
        """What the broker keeps on these exact topics. Empty where it has nothing, or does not let this user see."""
        connection, found = self._connection, dict[str, bytes]()

        def hear(message: Message) -> None:
            found[message.topic] = message.payload

        async with self.in_time():
            for topic in topics:
                connection.subscribe(topic, hear, qos=0, optional=True)
            try:
                while not await round_trip(connection, order_topic(self._prefix, "node:-")):
                    await asyncio.sleep(QUIET_S)
                if len(found) < len(topics):
                    await asyncio.sleep(QUIET_S)
            finally:
                for topic in topics:
                    connection.unsubscribe(topic, hear)
        return [found.get(topic, b"") for topic in topics]

    async def prune(self, blobs: Collection[Blob], known: Collection[str]) -> bool:
        """Clear those of `blobs` that no order needs. False, with nothing cleared, if some order may be out of sight.

        `known` targets are known to have one. Unverified orders count here, since they can only keep a file.
        """
        if not blobs:
            return True
        if not await self.look_up("group:+", "node:+") >= set(known):
            return False
        await self.retain(self._clearings(blobs))
        return True

    def _clearings(self, blobs: Collection[Blob]) -> Iterator[tuple[str, bytes]]:
        for blob in blobs:  # judged as late as can be: another deploy claims its files before it uploads them
            if not any(self._keeps(payload, blob) for payload in self.orders.values()):
                yield from ((chunk_topic(self._prefix, blob, index), b"") for index in range(blob.chunks))

    @staticmethod
    def _keeps(payload: bytes, blob: Blob) -> bool:
        """An order of a later format keeps whatever it mentions."""
        return blob.sha256.encode() in payload and (
            (order := claimed(payload)) is None or blob.sha256 in order.needed()
        )

    def _hear(self, message: Message) -> None:
        kind, name, _ = message.topic.removeprefix(f"{self._prefix}/").split("/")
        target = f"{kind[:-1]}:{name}"
        self.orders[target] = message.payload
        self.changed(target, message.payload)
        if message.retained:
            self._heard.append(target)

    async def retain(self, messages: Iterable[tuple[str, Payload]]) -> None:
        waiting = iter(messages)

        async def send() -> None:
            for topic, payload in waiting:
                async with self.in_time():
                    delivery = await self._connection.deliver(topic, payload, retain=True)
                if delivery is Delivery.TOO_LARGE:
                    raise SetupError(f"the broker found {topic} too large. Let it take packets of 128 KB.")
                if delivery is not Delivery.ACCEPTED:
                    raise SetupError(f"the broker refused {topic}. Log in as a user whose ACL may write it.")

        senders = [asyncio.create_task(send()) for _ in range(_IN_FLIGHT)]
        try:
            await asyncio.gather(*senders)
        finally:
            for sender in senders:
                sender.cancel()

    @contextlib.asynccontextmanager
    async def in_time(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._timeout_s):
                yield
        except TimeoutError:
            cause = self._connection.problem or f"the broker at {self._connection.broker} stopped answering"
            raise SetupError(f"{cause}. Run the same command again to resume.") from None
