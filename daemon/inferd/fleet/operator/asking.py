"""Sending signed commands to one node."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator
from typing import Any

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from msgspec.structs import replace

from inferd.errors import SetupError
from inferd.fleet.commands import COMMAND, STALE, AnswerPart, NodeCommand, answer_topic, command_topic, opened
from inferd.fleet.operator.roster import Roster, connected
from inferd.fleet.signing import UNREADABLE
from inferd.fleet.transfer import round_trip
from inferd.manifest.local import MqttSpec
from inferd.mqtt.connection import Connection, Delivery, Message

_MOST_PARTS = 4096
_NEW_NONCE_S = 2.0


class RemoteNode:
    def __init__(
        self, connection: Connection, mqtt: MqttSpec, name: str, key: Ed25519PrivateKey, wait_s: float
    ) -> None:
        self._connection, self._prefix, self._name, self._key, self._wait_s = connection, mqtt.prefix, name, key, wait_s
        self.roster = Roster(connection, mqtt.prefix, [name], everyone=False)

    async def ask(self, what: Any, **arguments: Any) -> bytes:
        """The answer. Raises `SetupError`."""
        for last in (False, True):
            own, named = X25519PrivateKey.generate(), {"node": self._name, "nonce": self._nonce(), "what": what}
            named |= {"id": secrets.token_hex(16), "answer_key": own.public_key().public_bytes_raw()}
            parts = await self._exchange(NodeCommand(**named, **arguments), own)
            if parts[0].error != STALE or last:
                break
            await asyncio.sleep(_NEW_NONCE_S)  # it has just restarted
        if parts[0].status != "ok":
            did = "refused the command" if parts[0].status == "refused" else "cannot do that"
            raise SetupError(f"{self._name} {did}: {parts[0].error or parts[0].data.decode(errors='replace')}")
        return b"".join(part.data for part in parts)

    def _nonce(self) -> str:
        member = self.roster.members[self._name]
        if not member.online:
            why = "is offline" if member.info else "is not known to the broker. Check its name and the prefix"
            raise SetupError(f"{self._name} {why}.")
        if member.report is None or member.report.nonce is None:
            raise SetupError(f"{self._name} takes no commands. Give it a `fleet` section, and check the broker's ACL.")
        return member.report.nonce

    async def _exchange(self, command: NodeCommand, own: X25519PrivateKey) -> list[AnswerPart]:
        connection, topic = self._connection, answer_topic(self._prefix, self._name, command.id)
        heard: asyncio.Queue[Message] = asyncio.Queue()
        connection.subscribe(topic, heard.put_nowait)
        parts: dict[int, AnswerPart] = {}
        try:
            async with asyncio.timeout(self._wait_s) as patience:
                await round_trip(connection, f"{topic}/-")
                sent = await connection.deliver(
                    command_topic(self._prefix, self._name), COMMAND.sign(command, self._key)
                )
                if sent is not Delivery.ACCEPTED:
                    raise SetupError("the broker refused the command. Log in as a user whose ACL may write it.")
                while not parts or len(parts) < next(iter(parts.values())).parts:
                    with contextlib.suppress(*UNREADABLE):
                        part = msgspec.json.decode((await heard.get()).payload, type=AnswerPart)
                        if part.status == "refused" and not parts:
                            return [part]
                        is_new = 0 <= part.part < part.parts <= _MOST_PARTS and part.part not in parts
                        if is_new and (plain := opened(replace(part, error=None), command, own)):
                            parts[part.part] = plain
                            patience.reschedule(asyncio.get_running_loop().time() + self._wait_s)
        except TimeoutError:
            raise SetupError(
                f"{self._name} did not answer in {self._wait_s:g} s. Check that the broker's ACL has the lines for "
                f"{command_topic(self._prefix, self._name)}, for the node and for you."
            ) from None
        finally:
            connection.unsubscribe(topic)
        return [parts[number] for number in sorted(parts)]


@contextlib.asynccontextmanager
async def reaching(mqtt: MqttSpec, name: str, key: Ed25519PrivateKey, wait_s: float) -> AsyncIterator[RemoteNode]:
    async with connected(mqtt) as connection:
        node = RemoteNode(connection, mqtt, name, key, wait_s)
        await node.roster.first_look()
        yield node
