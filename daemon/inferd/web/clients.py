"""Bounds on connections: how many there are, and how long one may keep the server waiting for a request."""

import asyncio
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

MOST_CLIENTS = 256  # well under the usual limit on open files, which the broker's links and the workers need too
FIRST_HEADERS_S = 10.0
NEXT_HEADERS_S = 75.0  # to take one answer, idle, and send the next request's headers


class Client(web.RequestHandler):
    """One connection. `clients` holds them all, the one that has waited longest first."""

    def __init__(self, server: web.Server, clients: dict["Client", None]) -> None:
        # No access log, since a URL may hold anything. No decompression, so that the bytes counted are the bytes held.
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            max_headers=64,
            read_bufsize=1 << 16,
        )
        self._clients = clients
        self._socket: asyncio.Transport | None = None  # aiohttp lets go of its own while there is still data to send
        self._serving: web.BaseRequest | None = None
        self._patience: asyncio.TimerHandle | None = None

    @property
    def receiving(self) -> bool:
        """In the middle of a body."""
        return self._serving is not None and not self._serving.content.is_eof()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._socket = self.transport
        self._await_request(FIRST_HEADERS_S)
        if len(self._clients) > MOST_CLIENTS:
            # Dropping the newcomer instead would let a few idle sockets shut everybody out.
            idle = (client for client in self._clients if client._serving is None and client is not self)
            (next(idle, None) or next((client for client in self._clients if client.receiving), self)).drop()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def begin(self, request: web.BaseRequest) -> None:
        self._serving = request
        if self._patience is not None:
            self._patience.cancel()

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

    def _await_request(self, timeout_s: float) -> None:
        if self._socket is not None:
            self._clients.pop(self, None)
            self._clients[self] = None
            self._patience = asyncio.get_running_loop().call_later(timeout_s, self.drop)

    def _forget(self) -> None:
        self._socket = None
        self._clients.pop(self, None)
        if self._patience is not None:
            self._patience.cancel()
