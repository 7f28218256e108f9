"""Who may ask.

Without a token the server is on loopback, where the danger is a web page in the user's own browser: it can post to
127.0.0.1, or point a name of its own there and read the answers. So the Host must be a loopback name, and the Origin
this server. With a token any Host will do, since the browser sends no token by itself: there is no cookie, and no
Basic challenge.
"""

import base64
import hashlib
import hmac
import re
from functools import lru_cache
from http import HTTPStatus

from aiohttp import hdrs, web

from inferd.errors import SetupError, Status
from inferd.manifest.addresses import is_loopback, split_url
from inferd.util.secret_file import read_secret
from inferd.web.responses import HttpError

_TOKEN = re.compile(r"[!-~]([ -~]{0,1022}[!-~])?")  # what a header carries unchanged


def read_token(path: str) -> str:
    token = read_secret(path, "http.token_file", "replace").strip()
    if not _TOKEN.fullmatch(token):
        raise SetupError(
            f"{path} must hold one line of 1 to 1024 ASCII characters, saved as UTF-8. "
            f"Make one with: openssl rand -hex 24 > {path}"
        )
    return token


class Access:
    def __init__(self, token: str | None) -> None:
        self._digest = None if token is None else _digest(token)
        self.changes = 0

    def require(self, token: str | None) -> None:
        """From now on this token and no other. With None, no token will do."""
        self._digest = b"" if token is None else _digest(token)
        self.changes += 1

    def check_site(self, request: web.Request, public: bool) -> None:
        """Another site may link to what is `public`, and do nothing else."""
        host = request.headers.get(hdrs.HOST, "localhost").lower()  # only HTTP/1.0 may leave it out, so no browser
        if self._digest is None and not _names_loopback(host):
            raise _forbidden("this node answers to localhost alone. Set `http.token_file` to reach it by another name.")
        if public:
            return
        # A browser's own word holds even behind a proxy that rewrites Host. It gives it only to HTTPS and loopback.
        if site := request.headers.get("Sec-Fetch-Site"):
            foreign = site not in ("same-origin", "none")
        else:
            origin = request.headers.get(hdrs.ORIGIN)
            foreign = origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}")
        if foreign:
            raise _forbidden("pages of other sites may not use this node. Use its own page, or a program.")

    def admits(self, request: web.Request) -> bool:
        """Whether the headers alone let a request in."""
        scheme, _, token = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
        if scheme.lower() == "basic":  # for a client that takes only a URL, as Frigate does
            return self.accepts(_password(token))
        return self.accepts(token if scheme.lower() == "bearer" else "")

    def accepts(self, token: str) -> bool:
        # Digests have one length, so the time tells nothing of the token's.
        return self._digest is None or hmac.compare_digest(_digest(token.strip()), self._digest)


def unauthorized(how: str) -> HttpError:
    error = f"the token is missing or wrong. Give the one in `http.token_file` {how}."
    return HttpError(Status.BAD_REQUEST, error, HTTPStatus.UNAUTHORIZED)


@lru_cache(maxsize=8)
def _names_loopback(host: str) -> bool:
    parts = split_url(f"//{host}")
    return parts is not None and is_loopback(parts.hostname or "")


def _password(login: str) -> str:
    try:
        return base64.b64decode(login).decode().partition(":")[2]
    except ValueError:
        return ""


def _forbidden(error: str) -> HttpError:
    return HttpError(Status.BAD_REQUEST, error, HTTPStatus.FORBIDDEN)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
