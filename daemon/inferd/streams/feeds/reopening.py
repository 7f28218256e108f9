"""How long a camera is left alone after it has failed. Opening one costs a process, and knocking next to nothing."""

import asyncio
import time
from pathlib import Path
from urllib.parse import urlsplit

from inferd.manifest.streams import source_kind
from inferd.util.backoff import Backoff

_PORTS = {"rtsp": 554, "rtsps": 322, "rtmp": 1935, "rtmps": 443, "http": 80, "https": 443}
_KNOCK_S = 1.0
_SOON_S, _HOPEFUL_S = 2.0, 300.0  # for so long, a server that answers but has no stream is tried this often


class Reopening:
    def __init__(self, url: str) -> None:
        self._url, self._backoff, self._since = url, Backoff(0.5, 15.0), time.monotonic()

    def reset(self) -> None:
        self._backoff.reset()
        self._since = time.monotonic()

    async def wait(self, was_refused: bool) -> None:
        """A camera that has refused the login may lock its user out, so that one waits in full."""
        wait_s = self._backoff.next()
        if wait_s <= _KNOCK_S or was_refused or (is_there := await self._is_there()) is None:
            return await asyncio.sleep(wait_s)
        if is_there:
            return await asyncio.sleep(min(wait_s, _SOON_S) if time.monotonic() - self._since < _HOPEFUL_S else wait_s)
        until = time.monotonic() + wait_s
        while (left_s := until - time.monotonic()) > 0:
            await asyncio.sleep(min(left_s, _KNOCK_S / 2))
            if await self._is_there():
                return self.reset()
        return None

    async def _is_there(self) -> bool | None:
        """None if only opening it would tell."""
        if source_kind(self._url) in ("device", "file"):
            return await asyncio.to_thread(Path(self._url).exists)
        parts = urlsplit(self._url)
        if parts.scheme.lower() not in _PORTS:
            return None
        try:
            async with asyncio.timeout(_KNOCK_S):
                _, link = await asyncio.open_connection(parts.hostname, parts.port or _PORTS[parts.scheme.lower()])
        except (OSError, ValueError):
            return False
        link.close()
        return True
