"""A network camera's login, and what to say when that or its certificate is the reason that it will not open."""

import contextlib
import re
import socket
import ssl
from urllib.parse import quote, urlsplit

from inferd.capture.errors import SourceError
from inferd.capture.trust import PORTS, Trust
from inferd.errors import SetupError
from inferd.manifest.streams import SourceSpec
from inferd.util.secret_file import read_secret

_ASKING_S = 3.0
_DIGEST = re.compile(rb"^www-authenticate:\s*digest\b(?:.*\balgorithm=\"?([\w-]{1,20}))?", re.I | re.M)


def login_url(source: SourceSpec) -> str:
    """The source's URL, with the password from its `password_file`."""
    if (path := source.password_file) is None:
        return source.url
    try:
        password = read_secret(path, "password_file")
    except SetupError as error:
        raise SourceError(f"has no password: {error}") from None
    parts = urlsplit(source.url)
    host = parts.netloc.rpartition("@")[2]
    return source.url.replace(parts.netloc, f"{parts.username}:{quote(password, safe='')}@{host}", 1)


def without_login(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def diagnose(source: SourceSpec, trust: Trust) -> None:
    """Ask a camera that FFmpeg could not open, and raise `SourceError` for two causes that FFmpeg does not name."""
    parts, url = urlsplit(source.url), without_login(source.url)
    if parts.scheme not in PORTS:
        return
    question = (
        f"DESCRIBE {url} RTSP/1.0\r\nCSeq: 1\r\nAccept: application/sdp\r\n\r\n"
        if parts.scheme.startswith("rtsp")
        else f"GET {parts.path or '/'}{'?' * bool(parts.query)}{parts.query} HTTP/1.0\r\nHost: {parts.hostname}\r\n\r\n"
    )
    header = b""
    try:
        with contextlib.ExitStack() as stack:
            link = socket.create_connection((parts.hostname, parts.port or PORTS[parts.scheme]), _ASKING_S)
            stack.enter_context(link)
            if parts.scheme.endswith("s"):
                link = stack.enter_context(trust.context().wrap_socket(link, server_hostname=parts.hostname))
            link.sendall(question.encode())
            while b"\r\n\r\n" not in header and len(header) < 8192 and (more := link.recv(8192)):
                header += more
    except ssl.SSLCertVerificationError as error:
        raise trust.refusal(error) from None
    except OSError:
        return
    offers = [(algorithm or b"MD5").decode().upper() for algorithm in _DIGEST.findall(header)]
    if offers and not offers[-1].startswith("MD5"):  # FFmpeg answers the last offer
        raise SourceError(
            f"asks for a {offers[-1]} Digest login, which FFmpeg cannot give, whatever the password. "
            "Set the camera's digest algorithm to MD5."
        )
