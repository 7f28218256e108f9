"""Answers a request whose headers are byte for byte those of the one before it on the connection, but for its length.

aiohttp spends longer on a request than a small model does. It has just parsed and admitted these very headers, so
there is nothing more to learn from them. Whatever differs in any way goes to aiohttp, as does one request each second.
"""

import asyncio
import re
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from aiohttp import HttpVersion11, hdrs, web

Respond = Callable[[int, str, bytes], None]  # takes a code, a content type and a body
Serve = Callable[[bytes, Respond], bool]  # takes a body. False leaves the request to aiohttp after all
_FRESH_S = 1.0  # so that `Date` stays true
_BODY_WAIT_S = 0.05  # many clients write their headers and their body apart
_MOST_DIGITS = 5  # of the length. A longer body has to be paced and counted
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)\r\n", re.IGNORECASE)
_SPECIAL = (hdrs.TRANSFER_ENCODING, hdrs.EXPECT, hdrs.UPGRADE)
_OWN = (hdrs.CONTENT_LENGTH, hdrs.CONTENT_TYPE)
_STATUS_LINES = {code.value: f"HTTP/1.1 {code.value} {code.phrase}\r\n" for code in HTTPStatus}


class _Precedent(NamedTuple):
    before: bytes  # the request, up to the digits of its length
    after: bytes  # and from those to its body
    headers: str  # of the response
    serve: Serve
    until: float


class Repeats:
    """Stands between one connection's bytes and `parse`, and knows when that is between two requests."""

    def __init__(
        self, transport: asyncio.Transport, parse: Callable[[bytes], None], answered: Callable[[], None]
    ) -> None:
        self._transport, self._parse, self._answered = transport, parse, answered
        self.serving = False
        self.held = b""
        self._precedent: _Precedent | None = None
        self._opening, self._parsed = b"", 0  # the headers that `parse` has been given, and how many bytes in all
        self._timer: asyncio.TimerHandle | None = None

    def received(self, data: bytes) -> None:
        if self.held:
            data, self.held = self.held + data, b""
        if self.serving:  # answers go in the order asked
            self.held = data
            self._transport.pause_reading()
        elif not (self._precedent and self._took(data, self._precedent)):
            self._pass_on(data)

    def finished(self, request: web.BaseRequest, response: web.StreamResponse, serve: Serve | None) -> None:
        """aiohttp has answered. `serve` does for another body what it did for this one."""
        opening, self._opening = self._opening, b""
        whole = request.content.is_eof() and self._parsed == len(opening) + (request.content_length or 0)
        if not (opening and whole) or any(name in request.headers for name in _SPECIAL):
            return  # where a request begins is no longer known, for as long as the connection lasts
        self._parsed = 0
        if serve and response.keep_alive and request.version == HttpVersion11 and (length := _LENGTH.search(opening)):
            headers = "".join(f"{name}: {text}\r\n" for name, text in response.headers.items() if name not in _OWN)
            around = opening[: length.start(1)], opening[length.end(1) :]
            self._precedent = _Precedent(*around, headers, serve, time.monotonic() + _FRESH_S)

    def close(self) -> None:
        """The socket is gone, or has passed to another protocol."""
        self._stop_waiting()
        self._precedent, self.held = None, b""

    def _took(self, data: bytes, precedent: _Precedent) -> bool:
        before, after, headers, serve, until = precedent
        end = data.find(after, len(before), len(before) + _MOST_DIGITS + len(after))
        if end < 0 or not data.startswith(before) or not (digits := data[len(before) : end]).isdigit():
            return False
        body = data[end + len(after) :]
        if len(body) < int(digits):
            self.held = data
            self._timer = self._timer or asyncio.get_running_loop().call_later(_BODY_WAIT_S, self._give_up)
            return True
        if len(body) > int(digits) or time.monotonic() > until or self._transport.get_write_buffer_size():
            return False
        self._stop_waiting()
        self.serving = True
        if serve(body, partial(self._respond, headers)):
            return True
        self.serving = False
        return False

    def _respond(self, headers: str, code: int, kind: str, body: bytes) -> None:
        self.serving = False
        if self._transport.is_closing():
            return
        head = f"{_STATUS_LINES[code]}{headers}Content-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
        self._transport.write(head.encode() + body)
        self._answered()
        if self.held:
            self._transport.resume_reading()
            self._give_up()

    def _give_up(self) -> None:
        data, self.held = self.held, b""
        self._pass_on(data)

    def _pass_on(self, data: bytes) -> None:
        self._stop_waiting()
        if not self._parsed and (end := data.find(b"\r\n\r\n")) > 0:
            self._opening = data[: end + 4]
        self._precedent = None
        self._parsed += len(data)
        self._parse(data)

    def _stop_waiting(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
