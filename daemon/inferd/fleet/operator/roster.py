"""The nodes as an operator sees them. All of it is the nodes' own word, and none is signed."""

import asyncio
import contextlib
import re
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inferd.errors import SetupError, excerpt
from inferd.fleet.report import Report, read_report
from inferd.fleet.transfer import QUIET_S, round_trip
from inferd.manifest.local import MqttSpec
from inferd.manifest.values import NAME
from inferd.mqtt.connection import Connection, Identity
from inferd.mqtt.survey import Survey
from inferd.protocol.topics import node_root

_TOPICS = ("status", "info", "release/status")
_BATCH = 14  # nodes: with three topics each and the standing ones, within AWS IoT's 50 subscriptions
_CONTACT_S = 30.0
_MOST_NAMES_BYTES = 8 << 20


@dataclass(frozen=True, slots=True)
class Member:
    name: str
    online: bool = False
    info: dict[str, Any] = field(default_factory=dict)
    report: Report | None = None

    @property
    def status(self) -> str:
        return "online" if self.online else "offline" if self.info else "unknown"

    @property
    def sources(self) -> list[str] | None:
        """None for a node that does not list them."""
        return [*map(str, names)] if isinstance(names := self.info.get("sources"), list) else None

    @property
    def skipped(self) -> list[str]:
        """Its streams whose source it lacks."""
        streams = self.served("streams").items()
        return [name for name, stream in streams if isinstance(stream, dict) and stream.get("health") == "missing"]

    def served(self, section: str) -> dict[str, Any]:
        """Its `models` or `streams`."""
        return entries if isinstance(entries := self.info.get(section), dict) else {}

    def belongs_to(self, target: str) -> bool:
        return target in (f"node:{self.name}", f"group:{self.info.get('group') or ''}")


class Roster:
    """`named` nodes are also asked for by their exact topics, since some brokers give wildcards nothing retained."""

    def __init__(self, connection: Connection, prefix: str, named: Sequence[str] = (), everyone: bool = True) -> None:
        self.members = {name: Member(name) for name in named}
        self.changed: Callable[[Member], None] = lambda _: None
        self._connection, self._prefix, self._named, self._everyone = connection, prefix, named, everyone
        self._survey = Survey(connection, prefix, ("+",) if everyone else named, _TOPICS, self._heard)

    def of(self, target: str) -> list[Member]:
        """A named node that has said nothing is taken at the operator's word."""
        named = set(self._named)
        members = self.members.values()
        return [each for each in members if each.belongs_to(target) or (each.name in named and not each.info)]

    async def first_look(self) -> None:
        """As `gather`, but a wrong address, password or ACL is reported at once."""
        connection, loop = self._connection, asyncio.get_running_loop()
        looking, ready_at = asyncio.create_task(self.gather()), loop.time()
        try:
            while not (await asyncio.wait([looking], timeout=0.02))[0]:
                ready_at = loop.time() if connection.ready else ready_at
                if connection.problem or loop.time() - ready_at > _CONTACT_S:
                    raise SetupError(f"{connection.problem or f'the broker at {connection.broker} did not answer'}.")
            looking.result()
        finally:
            looking.cancel()

    async def gather(self) -> None:
        await self._caught_up()
        await self._survey.settled(QUIET_S)
        unheard = [name for name in self._named if self._everyone and not self._complete(name)]
        for start in range(0, len(unheard), _BATCH):
            names = unheard[start : start + _BATCH]
            topics = [f"{node_root(self._prefix, name)}/{topic}" for name in names for topic in _TOPICS]
            for topic in topics:
                self._connection.subscribe(topic, qos=0)  # what this brings matches the survey's wildcards too
            await self._caught_up()
            if not all(map(self._complete, names)):
                await self._survey.settled(QUIET_S)
            await asyncio.gather(*(self._connection.unsubscribe(topic) for topic in topics))

    async def _caught_up(self) -> None:
        await self._connection.wait_ready()
        while not await round_trip(self._connection, f"{node_root(self._prefix, '-')}/status"):  # no node's name
            await asyncio.sleep(QUIET_S)

    def _complete(self, name: str) -> bool:
        member = self.members[name]
        return member.online and bool(member.info) and member.report is not None

    def _heard(self, name: str) -> None:
        if NAME.fullmatch(name):
            known = self._survey.nodes[name]
            self.members[name] = Member(name, known.online, known.info, read_report(known.release))
            self.changed(self.members[name])


@contextlib.asynccontextmanager
async def connected(mqtt: MqttSpec) -> AsyncIterator[Connection]:
    connection = Connection(mqtt, Identity(client_id=f"fleet-{secrets.token_hex(8)}", max_payload=1 << 20))
    connection.start()
    try:
        yield connection
    finally:
        await connection.stop()


def read_names(path: Path) -> list[str]:
    """Names between line ends, spaces, commas or semicolons, with `#` comments. Raises `ValueError`."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(_MOST_NAMES_BYTES + 1)
    if len(text) > _MOST_NAMES_BYTES:
        raise ValueError(f"{path} is over {_MOST_NAMES_BYTES >> 20} MB. Give a list of node names, one a line.")
    names: dict[str, None] = {}
    for number, line in enumerate(text.split("\n"), 1):
        for name in re.findall(r'[^\s,;"]+', line.partition("#")[0]):
            if not NAME.fullmatch(name):
                raise ValueError(f"{path}:{number}: {excerpt(name)} is not a node's name. Write one a line, in UTF-8.")
            names[name] = None
    if not names:
        raise ValueError(f"{path} names no node. Write one name a line.")
    return list(names)
