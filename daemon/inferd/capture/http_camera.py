"""Cameras that serve pictures over HTTP: one for each request, or an endless run of JPEGs.

FFmpeg takes the first for a stream that keeps dropping, and is strict about the boundaries of the second. Here a JPEG
is found by its own markers, so neither a boundary's place nor a wrong length matters.
"""

import contextlib
import itertools
import re
import ssl
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from urllib.parse import unquote, urlsplit

import httpx2

from inferd.capture import access
from inferd.capture.errors import CHECK_PATH, CHECK_REACH, SourceError, explained
from inferd.capture.messages import CHECK_LOGIN
from inferd.capture.trust import Trust
from inferd.util.http import HEADERS, require_https, system_error

_START = b"\xff\xd8\xff"
_CODECS = {_START: "mjpeg", b"\x89PNG": "png", b"BM": "bmp", b"RIFF": "webp"}
_END_OR_START = re.compile(rb"\xff(?:\xd9|\xd8\xff)")
_START_OF_SCAN = 0xDA
_MOST_BYTES = 64 << 20  # of one picture
_TRIES = 3  # a small camera that is busy drops a request now and then
_FIXES = {401: CHECK_LOGIN, 403: CHECK_LOGIN, 404: CHECK_PATH}


def split_jpegs(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Each JPEG as soon as its last byte has come, whatever lies between them."""
    held, at, in_scan = bytearray(), 0, False  # `at` is how far the picture at the front has been read
    for chunk in chunks:
        held += chunk
        _check_length(held)
        while True:
            if not at:
                start = held.find(_START)
                del held[: start if start >= 0 else -2]
                if start < 0:
                    break
                at = 2
            # The header is walked by its lengths, since it may hold a thumbnail, with markers of its own.
            while not in_scan and at + 4 <= len(held):
                in_scan = held[at] != 0xFF or held[at + 1] in (_START_OF_SCAN, 0xD8, 0xD9)
                if not in_scan:
                    at += 1 if held[at + 1] == 0xFF else 2 + int.from_bytes(held[at + 2 : at + 4])
            if not (in_scan and (end := _END_OR_START.search(held, at))):
                at = max(at, len(held) - 2) if in_scan else at
                break
            size = end.end() if len(end[0]) == 2 else end.start()
            yield bytes(held[:size])
            del held[:size]
            at, in_scan = 0, False


class _Login(httpx2.Auth):
    """Answers the camera's own challenge, by Digest if it offers that. Only once: a few wrong ones lock an account."""

    def __init__(self, user: str, password: str) -> None:
        self._login = user, password

    def auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response, None]:
        response = yield request
        asked, answered = request.url, response.url
        if response.status_code != 401 or (asked.scheme, asked.netloc) != (answered.scheme, answered.netloc):
            return
        offers = {offer.lower().partition(" ")[0] for offer in response.headers.get_list("WWW-Authenticate")}
        if "digest" in offers:
            next(digest := httpx2.DigestAuth(*self._login).auth_flow(response.request))
            try:
                signed = digest.send(response)
            except (KeyError, ValueError, NotImplementedError, httpx2.ProtocolError):
                raise SourceError(
                    "asks for a kind of Digest login that inferd cannot give. Set its algorithm to MD5 or SHA-256."
                ) from None
            yield signed
        elif "basic" in offers:
            yield from httpx2.BasicAuth(*self._login).auth_flow(response.request)


class HttpCamera:
    def __init__(self, trust: Trust, timeout_s: float) -> None:
        self._trust, source = trust, trust.source
        self.codec: str | None = None  # FFmpeg's name for its pictures
        self.polled = False
        self._url, parts = access.without_login(source.url), urlsplit(access.login_url(source))
        lines = re.split(r"[\r\n]+", source.options.get("headers", ""))
        # A small camera serves one connection at a time, and so must have it back between pictures.
        headers = HEADERS | {"User-Agent": source.options.get("user_agent", "inferd"), "Connection": "close"}
        headers |= {name: value.strip() for name, _, value in (line.partition(":") for line in lines) if value}
        self._client = httpx2.Client(
            auth=None if parts.username is None else _Login(unquote(parts.username), unquote(parts.password or "")),
            headers=httpx2.Headers(headers, encoding="utf-8"),
            verify=trust.context(),
            timeout=timeout_s,
            follow_redirects=True,
            event_hooks={"request": [require_https] if trust.checked else []},
            trust_env=False,
        )
        self._opened: tuple[httpx2.Response, Iterator[bytes]] | None = None  # an answer, and its body

    def open(self) -> bool:
        """False if this is for FFmpeg: a video, or a server too old for the client's HTTP and TLS."""
        with self._explained("cannot be opened"):
            try:
                response, body = self._get()
            except httpx2.TransportError as error:
                cause = system_error(error)
                too_old = isinstance(error, httpx2.RemoteProtocolError) or isinstance(cause, ssl.SSLError)
                if isinstance(cause, ssl.SSLCertVerificationError) or not too_old:
                    raise
                return False
            kind = response.headers.get("Content-Type", "").lower().partition("/")[0]
            if kind == "multipart":
                self.codec = "mjpeg"
            elif kind != "video":
                body = itertools.chain([first := next(body, b"")], body)
                self.codec = next((codec for magic, codec in _CODECS.items() if first.startswith(magic)), None)
                self.codec = None if self.codec == "webp" and kind != "image" else self.codec
                self.polled = True
        if self.codec is None:
            response.close()
        self._opened = response, body
        return self.codec is not None

    def pictures(self, period_s: Callable[[], float]) -> Iterator[bytes]:
        """Until a stream ends. A single picture is fetched again every `period_s`."""
        asked_at, failures = time.monotonic(), 0
        while True:
            try:
                with self._explained("broke off"):
                    response, body = self._opened or self._get()
                    with contextlib.closing(response):
                        yield from self._read(response, body)
                failures = 0
            except SourceError:
                failures += 1
                if failures == _TRIES or not self.polled:
                    raise
            if not self.polled:
                return
            self._opened = None
            while (wait_s := asked_at + (0 if failures else period_s()) - time.monotonic()) > 0:
                time.sleep(min(wait_s, 0.5))  # a faster stream may join
            asked_at = max(asked_at + period_s(), time.monotonic() - period_s() / 4) if not failures else asked_at

    def _read(self, response: httpx2.Response, body: Iterator[bytes]) -> Iterator[bytes]:
        if not self.polled or (self.codec == "mjpeg" and "Content-Length" not in response.headers):
            yield from split_jpegs(body)
            return
        picture = bytearray()
        for piece in body:
            picture += piece
            _check_length(picture)
        yield bytes(picture)

    def _get(self) -> tuple[httpx2.Response, Iterator[bytes]]:
        response = self._client.send(self._client.build_request("GET", self._url), stream=True)
        if not response.is_success:
            response.close()
            status = f"{response.status_code} {httpx2.codes.get_reason_phrase(response.status_code)}".strip()
            raise SourceError(f"answers {status}. {_FIXES.get(response.status_code, CHECK_REACH)}.")
        return response, response.iter_raw()

    @contextlib.contextmanager
    def _explained(self, doing: str) -> Iterator[None]:
        with explained(doing):
            try:
                yield
            except httpx2.UnsupportedProtocol:
                raise SourceError("redirects to an address that is not https://. Give the final URL.") from None
            except httpx2.InvalidURL:
                raise SourceError("has a URL that HTTP does not allow. Percent-encode what is unusual in it.") from None
            except httpx2.HTTPError as error:
                if isinstance(cause := system_error(error), ssl.SSLCertVerificationError):
                    raise self._trust.refusal(cause) from None
                raise cause or SourceError(f"{doing} in the middle of an answer. {CHECK_REACH}.") from None


def _check_length(picture: bytearray) -> None:
    if len(picture) > _MOST_BYTES:
        raise SourceError(f"sends a picture of over {_MOST_BYTES >> 20} MB. Use a smaller one.")
