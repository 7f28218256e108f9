"""A network camera's login and certificate, and what to say when either is the reason that it will not open."""

import contextlib
import re
import socket
import ssl
from typing import Any
from urllib.parse import quote, urlsplit

from inferd.capture.errors import SourceError
from inferd.errors import SetupError
from inferd.manifest.streams import SourceSpec
from inferd.util.secret_file import read_secret

_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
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


class _CameraContext(ssl.SSLContext):
    """A camera's own certificate seldom names its address, so FFmpeg's `verifyhost` gives the name to expect."""

    expected_name: str | None = None

    def wrap_socket(self, *args: Any, **keys: Any) -> ssl.SSLSocket:
        keys["server_hostname"] = self.expected_name or keys.get("server_hostname")
        return super().wrap_socket(*args, **keys)


def tls_context(source: SourceSpec) -> ssl.SSLContext:
    """It trusts `ca_file` alone. Without one it trusts anything."""
    context = _CameraContext(ssl.PROTOCOL_TLS_CLIENT)
    context.expected_name = source.options.get("verifyhost")
    if source.ca_file is None:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(source.ca_file)
    except ssl.SSLError:
        raise SourceError(f"cannot be verified: {source.ca_file} holds no certificate. Save it as PEM.") from None
    except OSError as error:
        raise SourceError(f"cannot be verified: {source.ca_file}: {error.strerror}. Check `ca_file`.") from None
    return context


def refused_certificate(error: ssl.SSLCertVerificationError) -> SourceError:
    named = "mismatch" in error.verify_message
    fix = "Use the name in the certificate, or give it as `verifyhost` in `options`" if named else "Check `ca_file`"
    return SourceError(f"has a certificate that was refused: {error.verify_message.rstrip('.')}. {fix}.")


def diagnose(source: SourceSpec) -> None:
    """Ask a camera that FFmpeg could not open, and raise `SourceError` for two causes that FFmpeg does not name."""
    parts, url = urlsplit(source.url), without_login(source.url)
    if parts.scheme not in _PORTS:
        return
    question = (
        f"DESCRIBE {url} RTSP/1.0\r\nCSeq: 1\r\nAccept: application/sdp\r\n\r\n"
        if parts.scheme.startswith("rtsp")
        else f"GET {parts.path or '/'}{'?' * bool(parts.query)}{parts.query} HTTP/1.0\r\nHost: {parts.hostname}\r\n\r\n"
    )
    header = b""
    try:
        with contextlib.ExitStack() as stack:
            link = socket.create_connection((parts.hostname, parts.port or _PORTS[parts.scheme]), _ASKING_S)
            stack.enter_context(link)
            if parts.scheme.endswith("s"):
                link = stack.enter_context(tls_context(source).wrap_socket(link, server_hostname=parts.hostname))
            link.sendall(question.encode())
            while b"\r\n\r\n" not in header and len(header) < 8192 and (more := link.recv(8192)):
                header += more
    except ssl.SSLCertVerificationError as error:
        raise refused_certificate(error) from None
    except OSError:
        return
    offers = [(algorithm or b"MD5").decode().upper() for algorithm in _DIGEST.findall(header)]
    if offers and not offers[-1].startswith("MD5"):  # FFmpeg answers the last offer
        raise SourceError(
            f"asks for a {offers[-1]} Digest login, which FFmpeg cannot give, whatever the password. "
            "Set the camera's digest algorithm to MD5."
        )
