"""The few things that a signed command can ask of a node. None takes a path, or runs a program."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from inferd.core.host import Host
from inferd.core.stream_view import StreamView
from inferd.errors import excerpt
from inferd.fleet.commands import (
    COMMAND,
    STALE,
    AnswerPart,
    NodeCommand,
    answer_topic,
    command_topic,
    sealed_answer,
)
from inferd.fleet.keys import Keyring
from inferd.fleet.signing import UNREADABLE, Refused
from inferd.manifest.addresses import split_url
from inferd.mqtt.connection import Connection, Delivery, Message
from inferd.util.spelling import suggestion

log = logging.getLogger(__name__)
_MASK = "***"
_SAMPLES_AT_ONCE = 8
_MOST_AT_ONCE = 4
_ANSWER_S = 600.0


class _Unable(Exception):
    """A sound command that cannot be carried out. `str()` says why."""


class Commands:
    def __init__(self, host: Host, control: Connection, trusted: Callable[[], Keyring]) -> None:
        self._host, self._control, self._trusted = host, control, trusted
        self._prefix, self._node = host.manifest.mqtt.prefix, host.manifest.node.name
        self._used: dict[str, set[str]] = {}  # the ids, by each nonce that is still good
        self._tasks: set[asyncio.Task[None]] = set()
        self.nonce = ""
        self.renew_nonce()

    def renew_nonce(self) -> None:
        """The one before stays good, for a command that is on its way."""
        last, self.nonce = self.nonce, secrets.token_hex(16)
        self._used = {nonce: ids for nonce, ids in self._used.items() if nonce == last} | {self.nonce: set()}

    def start(self) -> None:
        self._control.subscribe(command_topic(self._prefix, self._node), self._hear, retained=False, optional=True)
        self._control.watch(self._note_refusal)

    async def stop(self) -> None:
        self._control.unsubscribe(command_topic(self._prefix, self._node))
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _note_refusal(self) -> None:
        if (granted := self._control.granted(topic := command_topic(self._prefix, self._node))) is not None:
            self._notice(None if granted else f"reading {topic}")

    def _notice(self, refused: str | None) -> None:
        notice = refused and f"`inferd fleet ask` cannot work: the broker refuses {refused}. Update its ACL."
        self._host.report("commands", notice, degrades=False)

    def _hear(self, message: Message) -> None:
        if message.retained or not message.payload:
            return
        try:
            command = self._accept(message.payload)
        except Refused as refusal:
            log.warning("refused a command: %s", refusal)
            answer = msgspec.json.encode(AnswerPart(status="refused", error=str(refusal)))
            self._control.publish(answer_topic(self._prefix, self._node, _claimed_id(message.payload)), answer)
        else:
            self._tasks.add(task := asyncio.create_task(self._obey(command)))
            task.add_done_callback(self._tasks.discard)

    def _accept(self, payload: bytes) -> NodeCommand:
        body, key = COMMAND.verify(payload, self._trusted())
        try:
            command = msgspec.json.decode(body, type=NodeCommand)
        except UNREADABLE as error:
            raise Refused(f"this inferd cannot read it ({error!s:.200}). Upgrade inferd.") from None
        if command.node != self._node:
            raise Refused(f"it is meant for another node, {excerpt(command.node, 80)}.")
        if command.answer_key is None:
            raise Refused("it has no key to seal the answer with. Upgrade the inferd that sent it.")
        if (used := self._used.get(command.nonce)) is None or command.id in used:
            raise Refused(STALE)
        used.add(command.id)
        if len(self._tasks) >= _MOST_AT_ONCE:
            raise Refused(f"{_MOST_AT_ONCE} others are still being answered. Try again.")
        if not command.after:  # one line for a whole pull
            log.info("command %s, signed by key %s", command.what, key)
        return command

    async def _obey(self, command: NodeCommand) -> None:
        try:
            parts = sealed_answer(command, "ok", await self._carry_out(command))
        except _Unable as error:
            parts = sealed_answer(command, "failed", str(error).encode(errors="replace"))
        except Exception as error:  # or the operator would wait for nothing
            log.exception("a fault in inferd")
            parts = sealed_answer(command, "failed", f"inferd failed: {error!r:.300}. Please report it.".encode())
        try:
            async with asyncio.timeout(_ANSWER_S):
                await self._send(answer_topic(self._prefix, self._node, command.id), parts)
        except TimeoutError:
            log.warning("the broker did not take the answer to command %s", command.what)
        else:
            if command.what == "restart":
                self._host.restart()

    async def _send(self, topic: str, parts: list[AnswerPart]) -> None:
        """One at a time, so that the node's own state waits behind no more than that."""
        for part in parts:
            if await self._control.deliver(topic, msgspec.json.encode(part)) is not Delivery.ACCEPTED:
                return self._notice(f"writing {answer_topic(self._prefix, self._node, '#')}, or packets of 128 KB")
        return self._notice(None)

    async def _carry_out(self, command: NodeCommand) -> bytes:
        match command.what:
            case "logs":
                return "".join(f"{line}\n" for line in self._host.recent_log()).encode(errors="replace")
            case "config":
                return msgspec.json.format(msgspec.json.encode(effective_config(self._host))) + b"\n"
            case "frame":
                return await self._frame(command.stream)
            case "samples":
                if (evidence := self._host.evidence) is None:
                    raise _Unable("it collects nothing. Give a model `collect`.")
                return msgspec.msgpack.encode(await evidence.samples(command.after, _SAMPLES_AT_ONCE))
            case "restart":
                return b""

    async def _frame(self, wanted: str) -> bytes:
        name, _, sender = wanted.partition("/")
        streams: Mapping[str, StreamView] = self._host.streams
        if (stream := streams.get(name)) is None:
            raise _Unable(f"it has no stream {excerpt(name)}. {suggestion(name, streams) if streams else ''}".strip())
        if not sender and (senders := [each for each in stream.states() if each is not None]):
            raise _Unable(f"stream {name} has several senders. Name one, as in {name}/{senders[0]}.")
        if stream.health != "ok":  # the last frame could be hours old
            raise _Unable(f"stream {name} has no current frame: {stream.problem or f'it is {stream.health}.'}")
        if (jpeg := await stream.frame(sender or None)) is None:
            raise _Unable(f"stream {excerpt(wanted)} has no picture.")
        return jpeg


def effective_config(host: Host) -> dict[str, Any]:
    """The local sections with what is being served. Passwords are in files, but URLs and options may hold some too."""
    workload = host.workload
    served = msgspec.structs.replace(host.manifest, models=dict(workload.models), streams=dict(workload.streams or {}))
    config: dict[str, Any] = _masked(msgspec.to_builtins(served))
    del config["nodes"]
    for sink in config["sinks"].values():
        sink["payload"] = sink["payload"] and _MASK
    return {"release": workload.release} | config


def _masked(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        hidden = key == "options"
        return {
            name: _MASK if hidden and isinstance(item, str) else _masked(item, name) for name, item in value.items()
        }
    if isinstance(value, str) and key in ("url", "source", "broker") and "://" in value:
        if (parts := split_url(value)) is None:
            return _MASK
        login, _, host = parts.netloc.rpartition("@")
        rest = parts.path.strip("/") or parts.query or parts.fragment
        return f"{parts.scheme}://{f'{_MASK}@' if login else ''}{host}{f'/{_MASK}' if rest else ''}"
    return value


class _Identified(msgspec.Struct):
    id: str


def _claimed_id(payload: bytes) -> str:
    """Where a refusal goes, so that an operator with the wrong key hears it."""
    try:
        claimed = msgspec.json.decode(COMMAND.unverified(payload), type=_Identified).id
    except (Refused, *UNREADABLE):
        return "unknown"
    return claimed if claimed.isascii() and claimed.isalnum() and len(claimed) <= 32 else "unknown"
