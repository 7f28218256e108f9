"""Reading bodies, within bounds on their size, their pace, and the memory of all those still arriving.

Once a body is whole it is the scheduler's to bound, as a request from MQTT is.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus

from aiohttp import web
from aiohttp.http import HttpProcessingError

from inferd.core.errors import Status
from inferd.manifest.local import Limits
from inferd.web.answers import Refusal

STALL_S = 10.0
SLOWEST_BYTES_PER_S = 8192


class Oversize(Exception):
    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.size = size  # at least


@dataclass(slots=True)
class _Allowance:
    free: int


class Uploads:
    def __init__(self, limits: Limits) -> None:
        self.most_bytes = int(limits.max_payload_mb * 2**20)
        self._admitted = _Allowance(max(int(limits.queue_mb * 2**20), self.most_bytes))
        # A form may bring its token after its picture. Until it does, it takes nothing from those who have shown one.
        self._strangers = _Allowance(self.most_bytes)

    @contextlib.asynccontextmanager
    async def receiving(self) -> AsyncIterator["Upload"]:
        try:
            async with asyncio.timeout(STALL_S) as timeout:
                yield Upload(self._admitted, self._strangers, timeout)
        except TimeoutError:
            error = f"the body stalled for {STALL_S:g} s, or came at under {SLOWEST_BYTES_PER_S} bytes a second."
            raise Refusal(Status.BAD_REQUEST, f"{error} Send it faster.", HTTPStatus.REQUEST_TIMEOUT) from None
        except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
            raise Refusal(Status.BAD_REQUEST, "the body is cut short or malformed. Send it whole.") from None


class Upload:
    def __init__(self, admitted: _Allowance, strangers: _Allowance, timeout: asyncio.Timeout) -> None:
        self._admitted, self._strangers, self._timeout = admitted, strangers, timeout

    async def read(self, next_chunk: Callable[[], Awaitable[bytes]], most_bytes: int, admitted: bool = True) -> bytes:
        """All the chunks up to an empty one. Raises `Oversize` as soon as they pass `most_bytes`."""
        allowance = self._admitted if admitted else self._strangers
        now, body = asyncio.get_running_loop().time, bytearray()
        try:
            while chunk := await next_chunk():
                if len(body) + len(chunk) > most_bytes:
                    raise Oversize(len(body) + len(chunk))
                if len(chunk) > allowance.free:
                    raise Refusal(Status.OVERLOADED, "too many uploads are arriving at once. Try again.")
                allowance.free -= len(chunk)
                body += chunk
                earned = (self._timeout.when() or 0) + len(chunk) / SLOWEST_BYTES_PER_S
                self._timeout.reschedule(min(earned, now() + STALL_S))
            return bytes(body)
        finally:
            allowance.free += len(body)
            body.clear()  # a traceback keeps this frame alive
