"""A sink that is POSTed to: in order and at least once, from an outbox of its own."""

import asyncio
import contextlib
import email.utils
import logging
import ssl
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import msgspec

from inferd.errors import ReportProblem, SetupError
from inferd.manifest.actions import SinkSpec
from inferd.manifest.addresses import is_loopback
from inferd.manifest.templates import read_template
from inferd.mqtt.connection import Delivery
from inferd.streams.outbox.outbox import Outbox
from inferd.streams.sinks.sink import Fields, Sink
from inferd.util.backoff import Backoff
from inferd.util.futures import background, is_set_within
from inferd.util.http import HEADERS, HTTP_ERRORS, reason
from inferd.util.secret_file import read_secret

logging.getLogger("httpx2").setLevel(logging.WARNING)  # it would log each URL, which may hold a key
_TIMEOUT_S, _LONGEST_WAIT_S = 30.0, 3600.0
_MOST_READ_BYTES = 64 << 10
_TYPES = {"json": "application/json", "csv": "text/csv; charset=utf-8"}


class WebhookSink(Sink):
    """A message is filled in as it is sent, so a corrected entry also serves those that wait."""

    def __init__(self, name: str, spec: SinkSpec, report: ReportProblem, folder: Path, limit_mb: float) -> None:
        super().__init__(name, spec, report)
        self._taken: deque[tuple[bytes, Callable[[Delivery], None]]] = deque()
        self._news, self._edited = asyncio.Event(), asyncio.Event()
        self._not_before = 0.0
        self._client: httpx2.AsyncClient | None = None
        self._outbox = Outbox(folder, limit_mb, self, self._outbox_reports)
        self._outbox.keeps_empty_file = False
        self._task = background(self._run(), f"sink {name}")
        self._started = background(self._outbox.start(), f"sink {name} outbox")

    @property
    def connected(self) -> bool:
        """As a carrier it takes messages once the outbox has been read, and keeps trying each."""
        return self._started.done()

    @property
    def depth(self) -> int:
        return self._outbox.depth

    @property
    def dropped(self) -> int:
        return self._outbox.dropped

    def edit(self, spec: SinkSpec) -> None:
        if spec != self.spec:
            self.spec = spec
            self._edited.set()

    def send(self, fields: Fields) -> None:
        series = "" if "event" in fields else "r"  # results are numbered apart from events
        name = f"{fields['node']}-{fields['stream']}-{fields['boot']}-{series}{fields['seq']}"
        self._outbox.add(fields["stream"], msgspec.json.encode({**fields, "id": name}))

    def watch(self, changed: Callable[[], None]) -> None:
        asyncio.get_running_loop().call_soon(changed)

    def carry(self, stream: str, payload: bytes, done: Callable[[Delivery], None]) -> None:
        self._taken.append((payload, done))
        self._news.set()

    async def stop(self) -> None:
        await self._started
        await self._outbox.stop()
        self._task.cancel()
        await asyncio.wait([self._task])
        await self._hang_up()
        self._complain(None)

    def _outbox_reports(self, key: str, problem: str | None, degrades: bool = True) -> None:
        self._report(f"sink {self.name} {key}", problem and f"sink {self.name}: {problem}", degrades)

    async def _run(self) -> None:
        while True:
            await self._news.wait()
            self._news.clear()
            while self._taken:
                payload, done = self._taken[0]
                await self._deliver(msgspec.json.decode(payload))
                self._taken.popleft()
                done(Delivery.ACCEPTED)

    async def _deliver(self, fields: Fields) -> None:
        backoff = Backoff(0.5, 60.0)
        while (left_s := self._time_left_s(fields)) > 0:
            if self._edited.is_set():
                self._edited.clear()
                self._not_before = 0.0
                await self._hang_up()
            if (wait_s := self._not_before - time.monotonic()) > 0:
                await is_set_within(self._edited, min(wait_s, left_s))
                continue
            if (filled := self._filled(fields)) is None:
                return None
            try:
                async with asyncio.timeout(min(left_s, _TIMEOUT_S)):
                    await self._post(*filled, fields["id"])
            except (*HTTP_ERRORS, SetupError, ValueError) as error:
                why = "it timed out" if isinstance(error, TimeoutError) else reason(error).rstrip(".")
                self._complain(f"its webhook, {urlsplit(self.spec.url).hostname}, takes nothing: {why}. Check it.")
                wait_s = _retry_after_s(error.response) if isinstance(error, httpx2.HTTPStatusError) else 0.0
            else:
                self.sent += 1
                return self._complain(None)
            self._not_before = time.monotonic() + max(wait_s, min(backoff.next(), left_s))
            fields = {**fields, "replayed": True}
        return self._withhold("it was older than `max_age_s`")

    async def _post(self, url: str, body: bytes, name: str) -> None:
        """No redirect is followed, since the token and the event are for this address alone."""
        spec = self.spec
        if self._client is None:
            context = await asyncio.to_thread(ssl.create_default_context, cafile=spec.ca_file)
            is_near = is_loopback(urlsplit(spec.url).hostname or "")
            self._client = httpx2.AsyncClient(verify=context, timeout=None, trust_env=not is_near)
        form = "json" if spec.payload is None else read_template(spec.payload, "payload").form
        headers = HEADERS | {"Content-Type": _TYPES.get(form, "text/plain; charset=utf-8"), "Idempotency-Key": name}
        if spec.token_file:
            token = (await asyncio.to_thread(read_secret, spec.token_file, "token_file")).strip()
            if not (token.isascii() and token.isprintable() and token):
                raise SetupError(f"{spec.token_file} is not a token. Give one line of ASCII")
            headers["Authorization"] = f"Bearer {token}"
        async with self._client.stream("POST", url, content=body, headers=headers) as response:
            response.raise_for_status()
            with contextlib.suppress(*HTTP_ERRORS):
                async with asyncio.timeout(1):  # reading to its end keeps the connection
                    async for _ in response.aiter_raw():
                        if response.num_bytes_downloaded > _MOST_READ_BYTES:
                            break

    async def _hang_up(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            await client.aclose()


def _retry_after_s(response: httpx2.Response) -> float:
    given = response.headers.get("Retry-After", "0").strip()
    with contextlib.suppress(ValueError, OverflowError):
        wait_s = int(given) if given.isdecimal() else email.utils.parsedate_to_datetime(given).timestamp() - time.time()
        return min(wait_s, _LONGEST_WAIT_S)
    return 0.0
