"""One network connection to a broker, from dialling to its end.

paho dials (TCP, TLS, WebSockets) and speaks CONNECT, SUBSCRIBE and DISCONNECT. It does so through a socket in
memory, so that the event loop does all the reading and writing and messages can go round it. That takes two of
paho's private hooks, which is why its version is pinned.
"""

import asyncio
import contextlib
import socket
import ssl
import struct
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlsplit

from paho.mqtt import MQTTException
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from inferd.errors import SetupError
from inferd.manifest.local import MqttSpec
from inferd.mqtt.grants import SESSION_EXPIRY_S, Grants, read_grants
from inferd.mqtt.packets import DISCONNECT, LARGEST_PACKET, PINGRESP, PUBACK, MalformedError, Message, PacketReader
from inferd.util.buffers import Payload
from inferd.util.futures import resolve
from inferd.util.outgoing import Outgoing
from inferd.util.secret_file import read_secret

_PORTS = {"mqtt": 1883, "embedded": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
NO_RETAIN, NO_QOS_1 = 0x9A, 0x9B  # why a broker may refuse a will
TAKEN_OVER = 0x8E  # another client has connected with this id
_SILENT_KEEPALIVES = 1.2
_CONNACK_TIMEOUT_S = 10
_PINGREQ = b"\xc0\x00"
Answer = Callable[[int | None], None]  # hears the QoS granted, or None for a refusal


class LinkError(Exception):
    """Connecting failed. A broker without MQTT 5 either says `wrong_version` or just hangs up."""

    def __init__(self, reason: str, wrong_version: bool = False, hung_up: bool = False, code: int = 0) -> None:
        super().__init__(reason)
        self.wrong_version, self.hung_up, self.code = wrong_version, hung_up, code


@dataclass(frozen=True, kw_only=True)
class Identity:
    client_id: str
    persistent: bool = False
    session_expiry_s: int = SESSION_EXPIRY_S  # if it is persistent
    will: tuple[str, bytes, bool] | None = None  # topic, payload, retain
    will_qos: int = 1
    max_payload: int = LARGEST_PACKET


def _scheme(spec: MqttSpec) -> str:
    """Whoever gives certificates means to use them."""
    scheme = urlsplit(spec.url).scheme
    return f"{scheme}s" if spec.tls and scheme in ("mqtt", "ws") else scheme


def address(spec: MqttSpec) -> tuple[str, int]:
    url = urlsplit(spec.url)
    return url.hostname or "127.0.0.1", url.port or _PORTS[_scheme(spec)]


class _MemorySocket:
    """What paho takes for its socket."""

    def __init__(self) -> None:
        self.unread = bytearray()
        self.unsent = bytearray()

    def recv(self, size: int) -> bytes:
        if not self.unread:
            raise BlockingIOError
        data = bytes(self.unread[:size])
        del self.unread[:size]
        return data

    def send(self, data: bytes) -> int:
        self.unsent += data
        return len(data)

    def setblocking(self, flag: bool) -> None:
        """It never blocks."""

    def close(self) -> None:
        """The link closes the real socket."""


class _Paho(paho.Client):
    stream: Any = None
    memory_socket: _MemorySocket
    next_id: Callable[[], int]

    def _create_socket(self) -> Any:
        self.stream = super()._create_socket()
        self.stream.setblocking(False)
        with socket.socket(fileno=socket.dup(self.stream.fileno())) as tcp:
            tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self.memory_socket

    def _mid_generate(self) -> int:
        return self.next_id()


class Link:
    def __init__(
        self,
        spec: MqttSpec,
        identity: Identity,
        version_5: bool,
        on_message: Callable[[Message], None],
        on_puback: Callable[[int, int], None],
    ) -> None:
        self.version_5 = version_5
        self.grants = Grants()
        self.hung_up = False  # the other end closed it, as opposed to falling silent
        self.reason = 0  # the code with which the broker ended it, if it gave one
        self.keepalive_s: float = spec.keepalive_s
        self.accepted = False
        self.ids_in_use: set[int] = set()
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[str] = self._loop.create_future()
        self._connack: asyncio.Future[LinkError | None] = self._loop.create_future()
        self._spec, self._identity, self._on_message, self._on_puback = spec, identity, on_message, on_puback
        self._reader = PacketReader(version_5, identity.max_payload)
        self._answers: dict[int, Answer] = {}
        self._pings: deque[Callable[[], None] | None] = deque()
        self._last_id = 0
        self._heard_at = self._pinged_at = self._loop.time()
        self._attached = False
        transport: Literal["tcp", "websockets"] = "websockets" if _scheme(spec).startswith("ws") else "tcp"
        self._client = _Paho(
            CallbackAPIVersion.VERSION2,
            identity.client_id,
            clean_session=None if version_5 else not identity.persistent,
            protocol=paho.MQTTv5 if version_5 else paho.MQTTv311,
            transport=transport,
            reconnect_on_failure=False,
        )
        self._client.memory_socket, self._client.next_id = _MemorySocket(), self.take_id

    async def open(self, on_accepted: Callable[[], None]) -> None:
        """`on_accepted` runs before any message is passed on: a stored session's follow the CONNACK at once."""
        self._on_accepted = on_accepted
        dialled: asyncio.Future[LinkError | None] = self._loop.create_future()

        def finished(error: LinkError | None) -> None:
            if not dialled.cancelled():
                dialled.set_result(error)
            elif error is None:
                self._client.stream.close()

        def dial() -> None:
            error = self._dial()
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(finished, error)

        # Not the loop's executor: exit would wait there for a name lookup that hangs.
        threading.Thread(target=dial, name="mqtt-dial", daemon=True).start()
        if error := await dialled:
            raise error
        self._attach()
        silence = self._loop.call_later(min(_CONNACK_TIMEOUT_S, 2 * self.keepalive_s), self.close, "it did not answer")
        try:
            if error := await self._connack:
                raise error
        finally:
            silence.cancel()

    def take_id(self) -> int:
        while True:
            self._last_id = self._last_id % 0xFFFF + 1
            if self._last_id not in self.ids_in_use:
                self.ids_in_use.add(self._last_id)
                return self._last_id

    def subscribe(self, topic_filter: str, qos: int, retained: bool, done: Answer) -> None:
        options = SubscribeOptions(qos, retainHandling=0 if retained else 2) if self.version_5 else None
        self._expect(self._client.subscribe(topic_filter, 0 if options else qos, options)[1], done)

    def unsubscribe(self, topic_filter: str, done: Answer) -> None:
        self._expect(self._client.unsubscribe(topic_filter)[1], done)

    def ping(self, answered: Callable[[], None] | None = None) -> None:
        """`answered` runs after the messages that the broker sent before its answer, and before any later one."""
        self._pings.append(answered)
        self.outgoing.write(_PINGREQ)

    def keep_alive(self) -> float:
        """Gives how soon to call again. A long message on a slow line delays the answer, so any progress counts."""
        now = self._loop.time()
        silent_at = max(self._heard_at, self.outgoing.drained_at) + self.keepalive_s * _SILENT_KEEPALIVES
        if now >= silent_at:
            self.close("it fell silent")
        elif now - self._pinged_at >= self.keepalive_s / 2:
            self._pinged_at = now
            self.ping()
        return max(min(silent_at, self._pinged_at + self.keepalive_s / 2) - now, 0.001)

    def rest(self, seconds: float) -> None:
        """Read nothing for a while, so that what comes meanwhile costs one wake-up."""

        def resume() -> None:
            if self._attached:
                self._loop.add_reader(self._client.stream.fileno(), self._read)

        if self._attached and self._loop.remove_reader(self._client.stream.fileno()):
            self._loop.call_later(seconds, resume)

    def disconnect(self) -> None:
        """Ask the broker to close, which cancels the will. Closing first could discard what it has yet to read."""
        self._client.disconnect()
        self._send_for_paho()

    def close(self, reason: str = "the connection was closed") -> None:
        resolve(self.ended, reason)
        resolve(self._connack, LinkError(reason, hung_up=reason != "it did not answer"))
        if self._attached:
            self._attached = False
            self.outgoing.close()
            self._loop.remove_reader(self._client.stream.fileno())
            self._client.stream.close()
        answers, self._answers = self._answers, {}
        for done in answers.values():
            done(None)

    def abort(self) -> None:
        if self._attached:
            with socket.socket(fileno=socket.dup(self._client.stream.fileno())) as tcp:
                tcp.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close("it did not answer")

    def _lost(self, reason: str = "it closed the connection") -> None:
        self.hung_up = not self.ended.done() or self.hung_up
        self.close(reason)

    def _dial(self) -> LinkError | None:
        spec, identity, client = self._spec, self._identity, self._client
        url = urlsplit(spec.url)
        try:
            if spec.username is not None:
                password = spec.password_file and read_secret(spec.password_file, "mqtt.password_file")
                client.username_pw_set(spec.username, password)
            if _scheme(spec) in ("mqtts", "wss"):
                client.tls_set_context(_tls_context(spec))
        except SetupError as error:
            return LinkError(f"its credentials cannot be read: {str(error).rstrip('.')}")
        except (OSError, ValueError) as error:
            return LinkError(f"its credentials cannot be read ({error}). Check `mqtt.tls`")
        client.ws_set_options(path=(url.path or "/mqtt") + (url.query and f"?{url.query}"))
        if identity.will is not None:
            client.will_set(identity.will[0], identity.will[1], identity.will_qos, identity.will[2])
        try:
            if self.version_5:
                properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
                # With the usual window of 20, one slow request would stall all others. Memory is bounded elsewhere.
                properties.ReceiveMaximum = 0xFFFF
                # Well above the limit, so that a request somewhat too large still arrives and can be told so.
                properties.MaximumPacketSize = min(4 * identity.max_payload + (1 << 20), LARGEST_PACKET)
                properties.SessionExpiryInterval = identity.session_expiry_s if identity.persistent else 0
                clean = not identity.persistent
                client.connect(*address(spec), spec.keepalive_s, clean_start=clean, properties=properties)
            else:
                client.connect(*address(spec), spec.keepalive_s)
        except ssl.SSLCertVerificationError as error:
            return LinkError(
                f"its certificate was refused ({error.verify_message}). Check `mqtt.tls.ca_file` and the host"
            )
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or str(error)
            if isinstance(error, ssl.SSLError | ConnectionResetError) and _scheme(spec) in ("mqtts", "wss"):
                reason = f"the TLS handshake failed ({reason}). Check that this port speaks TLS"
            return LinkError(reason)
        return None

    def _attach(self) -> None:
        client, stream = self._client, self._client.stream
        client.on_connect = self._on_connect
        client.on_subscribe = client.on_unsubscribe = self._on_answer
        self._plain = type(stream) is socket.socket
        self.outgoing = Outgoing(stream.fileno(), stream.sendmsg if self._plain else self._send_wrapped, self._lost)
        self._loop.add_reader(stream.fileno(), self._read)
        self._attached = True
        self._send_for_paho()

    def _send_wrapped(self, buffers: Sequence[Payload]) -> int:
        """TLS and WebSockets take one buffer. After a short write they need the same start again, and get it."""
        try:
            sent: int = self._client.stream.send(_first_bytes(buffers, 1 << 14))
        except (ssl.SSLWantWriteError, ssl.SSLWantReadError):
            sent = 0
        if not sent:
            raise BlockingIOError
        return sent

    def _read(self) -> None:
        if not self._attached:
            return None
        stream, space = self._client.stream, self._reader.space()
        try:
            if self._plain:
                received = stream.recv_into(space)
            else:
                data = stream.recv(len(space))
                space[: (received := len(data))] = data
            packets = self._reader.packets(received)
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            packets, received = [], -1
        except (OSError, MalformedError) as error:
            return self._lost(getattr(error, "strerror", None) or str(error))
        if not received:
            return self._lost()
        self._heard_at = self._loop.time()
        with self.outgoing.batch:
            self._deliver(packets)
        if self._attached and not self._plain and stream.pending():
            self._loop.call_soon(self._read)
        return None

    def _deliver(self, packets: list[Message | bytes]) -> None:
        for packet in packets:
            if not self._attached:
                break
            if isinstance(packet, Message):
                self._on_message(packet)
            elif packet[0] == PUBACK:
                body = packet[2:] if packet[1] < 0x80 else packet[3:]
                self._on_puback(int.from_bytes(body[:2]), body[2] if len(body) > 2 else 0)
            elif packet[0] == PINGRESP:
                if self._pings and (answered := self._pings.popleft()):
                    answered()
            elif packet[0] == DISCONNECT:
                self._on_disconnect(packet[2 + (packet[1] >= 0x80) :])
            else:
                self._give_to_paho(packet)

    def _give_to_paho(self, packet: bytes) -> None:
        self._client.memory_socket.unread += packet
        try:
            failed = self._client.loop_read()
        except (MQTTException, ValueError, KeyError, IndexError):  # what paho raises on a packet it cannot parse
            failed = paho.MQTT_ERR_PROTOCOL
        if failed:
            self.close("it broke the protocol")
        elif self.accepted and not self._connack.done():
            self._connack.set_result(None)
            self._on_accepted()

    def _send_for_paho(self) -> None:
        memory_socket = self._client.memory_socket
        if memory_socket.unsent:
            self.outgoing.write(bytes(memory_socket.unsent))
            memory_socket.unsent.clear()

    def _expect(self, packet_id: int | None, done: Answer) -> None:
        if packet_id is None or not self._attached:
            done(None)
        else:
            self._answers[packet_id] = done
            self._send_for_paho()

    def _on_answer(self, client: Any, data: Any, packet_id: int, reasons: Any, properties: Any) -> None:
        self.ids_in_use.discard(packet_id)
        if done := self._answers.pop(packet_id, None):
            code = max((reason.value for reason in reasons), default=0)
            self._loop.call_soon(done, code if code < 0x80 else None)

    def _on_connect(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        self.grants = read_grants(flags.session_present, properties)
        self.keepalive_s = getattr(properties, "ServerKeepAlive", 0) or self.keepalive_s
        self.accepted = not reason.is_failure
        if reason.is_failure:
            refusal = f"it refused the connection ({reason})"
            resolve(self._connack, LinkError(refusal, "version" in str(reason), code=reason.value))

    def _on_disconnect(self, body: bytes) -> None:
        code = body[0] if body else 0
        self.reason, reason = code, f"reason {code}"
        with contextlib.suppress(ValueError, KeyError):  # a code that MQTT does not define
            reason = str(ReasonCode(PacketTypes.DISCONNECT, identifier=code))
        self._lost(f"it ended the connection ({reason})")


def _first_bytes(buffers: Sequence[Payload], most: int) -> bytes:
    taken = b""
    for buffer in buffers:
        if len(taken := taken + buffer[: most - len(taken)]) == most:
            break
    return taken


def _tls_context(spec: MqttSpec) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=spec.tls.ca_file if spec.tls else None)
    if spec.tls and spec.tls.cert_file:
        context.load_cert_chain(spec.tls.cert_file, spec.tls.key_file, password="")
    return context
