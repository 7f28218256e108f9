"""Bounds on clients: the number of connections, the wait for headers, and the size, pace and memory of bodies.

Once a body is whole it is the scheduler's to bound, as a request from MQTT is.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from inferd.errors import Status
from inferd.manifest.local import Limits
from inferd.web.repeats import Repeats, Serve
from inferd.web.responses import HttpError

MOST_CONNECTIONS = 256  # well under the usual limit on open files, which the broker's links and the workers need too
MOST_REFUSALS = 384  # connections that have had their 503, and have yet to hang up
FIRST_HEADERS_S = 10.0
NEXT_HEADERS_S = 75.0  # to take one answer, idle, and send the next request's headers
STALL_S = 10.0
SLOWEST_BYTES_PER_S = 8192

# It goes before the route is known, so it has the fields of DeepStack's failures too.
_BUSY_BODY = msgspec.json.encode(
    {
        "status": Status.OVERLOADED,
        "error": f"the node has {MOST_CONNECTIONS} connections open. Try again.",
        "success": False,
        "predictions": [],
    }
)
_BUSY = (
    b"HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nRetry-After: 1\r\nConnection: close\r\n"
    b"Content-Length: %d\r\n\r\n%b" % (len(_BUSY_BODY), _BUSY_BODY)
)


@dataclass
class OpenConnections:
    """In each, the one that has waited longest is first."""

    served: dict["HttpConnection", None] = field(default_factory=dict)
    refused: dict["_Refusal", None] = field(default_factory=dict)


class _Refusal(asyncio.Protocol):
    """Answers 503, and discards the request: closing on unread bytes would reset the connection, answer and all."""

    def __init__(self, transport: asyncio.Transport, refused: dict["_Refusal", None]) -> None:
        self._transport, self._refused = transport, refused
        self._timer = asyncio.get_running_loop().call_later(STALL_S, self.drop)
        refused[self] = None
        transport.set_protocol(self)
        transport.resume_reading()
        transport.write(_BUSY)
        with contextlib.suppress(OSError):  # the client has gone
            transport.write_eof()
        if len(refused) > MOST_REFUSALS:
            next(iter(refused)).drop()

    def drop(self) -> None:
        self._transport.abort()
        self.connection_lost(None)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._timer.cancel()
        self._refused.pop(self, None)


class HttpConnection(web.RequestHandler):
    def __init__(self, server: web.Server, connections: OpenConnections) -> None:
        # No access log, since a URL may hold anything. No decompression, so that the bytes counted are the bytes held.
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            max_headers=64,
            read_bufsize=1 << 16,
        )
        self._connections, self._refused = connections.served, connections.refused
        self._socket: asyncio.Transport | None = None  # aiohttp lets go of its own while there is still data to send
        self._serving: web.BaseRequest | None = None
        self._header_timer: asyncio.TimerHandle | None = None
        self._headers_due = 0.0
        self._repeats: Repeats
        self.repeatable: Serve | None = None  # set by the route of the request that is being served

    @property
    def repeating(self) -> bool:
        """A request that aiohttp knows nothing of has yet to be answered."""
        return self._repeats.serving

    @property
    def receiving(self) -> bool:
        """In the middle of a body."""
        if self._serving is None:
            return bool(self._repeats.held) and not self.repeating
        return not self._serving.content.is_eof()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._socket = self.transport
        assert self._socket is not None
        self._repeats = Repeats(self._socket, super().data_received, self.end)
        self._await_request(FIRST_HEADERS_S)
        self._watch_headers()
        if len(self._connections) > MOST_CONNECTIONS:
            # Refusing the newcomer instead would let a few idle sockets shut everybody out.
            idle = (other for other in self._connections if other._is_idle() and other is not self)
            (next(idle, None) or next((other for other in self._connections if other.receiving), self))._refuse()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if data:
            self._repeats.received(data)
        else:  # aiohttp's own call, to go on with what it has
            super().data_received(data)

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        finished = await super().finish_response(request, resp, start_time)
        serve, self.repeatable = self.repeatable, None
        self._repeats.finished(request, resp, serve)
        return finished

    def begin(self, request: web.BaseRequest) -> None:
        self._serving, self.repeatable = request, None

    def end(self) -> None:
        self._serving = None
        self._await_request(NEXT_HEADERS_S)

    def drop(self) -> None:
        if self._socket is not None:
            self._socket.abort()
        self._forget()

    def log_exception(self, *args: Any, **kw: Any) -> None:
        """A malformed request is its sender's business, and the parser's message would quote it, token and all."""
        if not isinstance(kw.get("exc_info"), HttpProcessingError | web.RequestPayloadError | ConnectionError):
            super().log_exception(*args, **kw)

    def _refuse(self) -> None:
        assert self._socket is not None
        _Refusal(self._socket, self._refused)
        self.transport = None  # so that aiohttp gives up the request without closing the socket
        self._forget()
        asyncio.get_running_loop().call_soon(self.connection_lost, None)

    def _await_request(self, timeout_s: float) -> None:
        if self._socket is not None:
            self._connections.pop(self, None)
            self._connections[self] = None
            self._headers_due = time.monotonic() + timeout_s

    def _is_idle(self) -> bool:
        return self._serving is None and not self.repeating

    def _watch_headers(self) -> None:
        """One timer serves many requests."""
        if (left_s := self._headers_due - time.monotonic() if self._is_idle() else NEXT_HEADERS_S) > 0:
            self._header_timer = asyncio.get_running_loop().call_later(left_s, self._watch_headers)
        else:
            self.drop()

    def _forget(self) -> None:
        self._socket = None
        self._repeats.close()
        self._connections.pop(self, None)
        if self._header_timer is not None:
            self._header_timer.cancel()


class BodyTooLarge(Exception):
    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.size = size  # at least


@dataclass(slots=True)
class _Budget:
    free: int


class Uploads:
    def __init__(self, limits: Limits) -> None:
        self.most_bytes = int(limits.max_payload_mb * 2**20)
        self._admitted = _Budget(max(int(limits.queue_mb * 2**20), self.most_bytes))
        # A form may bring its token after its picture. Until it does, it takes nothing from those who have shown one.
        self._anonymous = _Budget(self.most_bytes)

    async def body(self, request: web.Request) -> tuple[bytes, int]:
        """The body, or the size of one too large to read."""
        if (declared := request.content_length or 0) > self.most_bytes:
            return b"", declared
        try:
            if request.content.is_eof() and declared:  # it is all here, so nothing need be timed or counted
                return request.content.read_nowait(), 0
            async with self.receiving() as upload:
                return await upload.read(request.content.readany, self.most_bytes), 0
        except BodyTooLarge as too_large:
            return b"", too_large.size
        except RuntimeError:  # aiohttp's word for a connection that went before the body was first awaited
            raise HttpError(Status.BAD_REQUEST, "the body is cut short. Send it whole.") from None

    @contextlib.asynccontextmanager
    async def receiving(self) -> AsyncIterator["Upload"]:
        try:
            async with asyncio.timeout(STALL_S) as timeout:
                yield Upload(self._admitted, self._anonymous, timeout)
        except TimeoutError:
            error = f"the body stalled for {STALL_S:g} s, or came at under {SLOWEST_BYTES_PER_S} bytes a second."
            raise HttpError(Status.BAD_REQUEST, f"{error} Send it faster.", HTTPStatus.REQUEST_TIMEOUT) from None
        except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
            raise HttpError(Status.BAD_REQUEST, "the body is cut short or malformed. Send it whole.") from None


class Upload:
    def __init__(self, admitted: _Budget, anonymous: _Budget, timeout: asyncio.Timeout) -> None:
        self._admitted, self._anonymous, self._timeout = admitted, anonymous, timeout

    async def read(self, next_chunk: Callable[[], Awaitable[bytes]], most_bytes: int, admitted: bool = True) -> bytes:
        """All the chunks up to an empty one. Raises `BodyTooLarge` as soon as they pass `most_bytes`."""
        budget = self._admitted if admitted else self._anonymous
        now, body = asyncio.get_running_loop().time, bytearray()
        try:
            while chunk := await next_chunk():
                if len(body) + len(chunk) > most_bytes:
                    raise BodyTooLarge(len(body) + len(chunk))
                if len(chunk) > budget.free:
                    raise HttpError(Status.OVERLOADED, "too many uploads are arriving at once. Try again.")
                budget.free -= len(chunk)
                body += chunk
                earned = (self._timeout.when() or 0) + len(chunk) / SLOWEST_BYTES_PER_S
                self._timeout.reschedule(min(earned, now() + STALL_S))
            return bytes(body)
        finally:
            budget.free += len(body)
            body.clear()  # a traceback keeps this frame alive
