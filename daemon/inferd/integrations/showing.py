"""Shows Home Assistant the picture of one event, when a notification asks for it.

An image entity holds only its latest picture. So `S/show` names the one that is wanted, it comes on `S/shown/picture`,
and `S/shown` says whose it is: nobody's while it changes.
"""

import asyncio
import time

import msgspec

from inferd.core.host import Host
from inferd.mqtt.connection import Connection, Message
from inferd.util.futures import background

_PATIENCE_S = 3.0  # a picture is made a moment after its event
_MOST_WAITING = 32


class Showing:
    def __init__(self, host: Host, control: Connection, root: str) -> None:
        self._host, self._control = host, control
        self._asked: asyncio.Queue[tuple[str, str, float]] = asyncio.Queue(_MOST_WAITING)
        control.subscribe(f"{root}/streams/+/show", self._heard, retained=False, optional=True)
        self.task = background(self._run(), "showing")

    def _heard(self, message: Message) -> None:
        if not (message.retained or self._asked.full()):
            evidence_id = message.payload[:64].decode(errors="replace").strip()
            self._asked.put_nowait((f"{message.topic}n", evidence_id, time.monotonic() + _PATIENCE_S))

    async def _run(self) -> None:
        while True:
            topic, evidence_id, until = await self._asked.get()
            await self._control.deliver(topic, b'{"evidence":null}')
            while evidence := self._host.evidence:
                if await evidence.send_again(evidence_id, f"{topic}/picture"):
                    await self._control.deliver(topic, msgspec.json.encode({"evidence": evidence_id}))
                    break
                if time.monotonic() > until:
                    break
                await asyncio.sleep(0.1)
