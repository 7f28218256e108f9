"""Whether an encrypted camera is the one that it claims to be, decided before its login is sent.

With `ca_file`, that alone counts. Otherwise a certificate that the system trusts is accepted, or else the first one
seen. Once the system has trusted a camera, nothing less will do.
"""

import os
import re
import socket
import ssl
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from inferd.capture.errors import SourceError, explained
from inferd.capture.messages import Play, Trusted
from inferd.manifest.streams import SourceSpec
from inferd.util.memory_file import memory_file

PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
_SYSTEM = "system"
_HANDSHAKE_S = 15.0
_SECRET_WORD = re.compile(r"pass|pwd|token|key|auth|sig|secret|cookie", re.IGNORECASE)


class _CameraContext(ssl.SSLContext):
    trust: "Trust"

    def wrap_socket(self, *args: Any, **keys: Any) -> ssl.SSLSocket:
        keys["server_hostname"] = self.trust.source.options.get("verifyhost") or keys.get("server_hostname")
        link = super().wrap_socket(*args, **keys)
        if self.trust.pinned and link.getpeercert(binary_form=True) != self.trust.pinned:
            link.close()
            raise ssl.SSLCertVerificationError("it is not the pinned certificate")
        return link


@dataclass(frozen=True)
class Trust:
    source: SourceSpec
    checked: bool = False
    pinned: bytes | None = None  # the very certificate, whatever its name and dates
    pin_file: str = ""

    def context(self) -> ssl.SSLContext:
        context = _CameraContext(ssl.PROTOCOL_TLS_CLIENT)
        context.trust, ca_file = self, self.source.ca_file
        if self.pinned or not self.checked:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif ca_file is None:
            context.set_default_verify_paths()
        else:
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            try:
                context.load_verify_locations(ca_file)
            except ssl.SSLError:
                raise SourceError(f"cannot be verified: {ca_file} holds no certificate. Save it as PEM.") from None
            except OSError as error:
                raise SourceError(f"cannot be verified: {ca_file}: {error.strerror}. Check `ca_file`.") from None
        return context

    def ffmpeg_options(self) -> dict[str, str]:
        if not self.checked:
            return {"tls_verify": "0"}
        if not self.pinned:
            return {"tls_verify": "1", "ca_file": self.source.ca_file or _system_authorities()}
        os.write(descriptor := memory_file("inferd-pin"), ssl.DER_cert_to_PEM_cert(self.pinned).encode())
        return {"tls_verify": "1", "ca_file": f"/proc/self/fd/{descriptor}", "verifyhost": _name_in(self.pinned)}

    def refusal(self, error: ssl.SSLCertVerificationError) -> SourceError:
        said = getattr(error, "verify_message", "it is not the one that it had at first").rstrip(".")
        if self.source.ca_file is None:
            fix = f"If you changed it, delete {self.pin_file}, or give the new one as `ca_file`"
        elif "mismatch" in said:
            fix = "Use the name in the certificate, or give it as `verifyhost` in `options`"
        else:
            fix = "Check `ca_file`"
        return SourceError(f"has a certificate that was refused: {said}. {fix}.")

    def do_without(self, why: str) -> "Trust":
        """For a camera that cannot be checked. Raises `SourceError` unless there is nothing to give away."""
        if self.source.ca_file:
            raise SourceError(f"{why}. Use another of its streams, or `verify: false` in place of `ca_file`.")
        if has_login(self.source):
            raise SourceError(f"{why}, so its login could go to whoever answers. Set `verify: false` to allow that.")
        return Trust(self.source)


def has_login(source: SourceSpec) -> bool:
    parts = urlsplit(source.url)
    others = " ".join([parts.path, parts.query, *source.options, source.options.get("headers", "")])
    return parts.username is not None or bool(_SECRET_WORD.search(others))


def establish(play: Play, remember: Callable[[Trusted], None]) -> Trust:
    """Raises `SourceError` if it is another camera."""
    source = play.source
    if not (source.verify and source.url.lower().startswith(("rtsps:", "https:"))):
        return Trust(source)
    trust = Trust(source, True, None, play.pin_file)
    if source.ca_file:
        trust.context()  # names a file that cannot be read
        return trust
    with explained("cannot be opened"):
        try:
            _certificate(trust)
        except ssl.SSLError as error:
            if play.known != _SYSTEM:
                return _pinned(play, remember)
            raise trust.refusal(error) if isinstance(error, ssl.SSLCertVerificationError) else error from None
    if play.known != _SYSTEM:
        remember(Trusted(_SYSTEM))
    return trust


def _pinned(play: Play, remember: Callable[[Trusted], None]) -> Trust:
    trust = Trust(play.source, True, ssl.PEM_cert_to_DER_cert(play.known) if play.known else None, play.pin_file)
    try:
        shown = _certificate(trust if trust.pinned else Trust(play.source), however_old=True)
    except ssl.SSLCertVerificationError as error:
        raise trust.refusal(error) from None
    if not trust.pinned:
        remember(Trusted(ssl.DER_cert_to_PEM_cert(shown)))
    return Trust(play.source, True, shown, play.pin_file)


def _certificate(trust: Trust, however_old: bool = False) -> bytes:
    parts, context = urlsplit(trust.source.url), trust.context()
    if however_old:
        with warnings.catch_warnings(action="ignore"):
            context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
        context.set_ciphers("DEFAULT:@SECLEVEL=0")
    with (
        socket.create_connection((parts.hostname, parts.port or PORTS[parts.scheme]), _HANDSHAKE_S) as plain,
        context.wrap_socket(plain, server_hostname=parts.hostname) as link,
    ):
        return link.getpeercert(binary_form=True) or b""


def _system_authorities() -> str:
    return ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt"


def _name_in(certificate: bytes) -> str:
    """FFmpeg insists on comparing a name, and a camera's certificate seldom has its address."""
    from cryptography import x509

    try:
        parsed = x509.load_der_x509_certificate(certificate)
        others = [each.value for each in parsed.extensions if isinstance(each.value, x509.SubjectAlternativeName)]
        names = [each.value for other in others for each in other if isinstance(each, x509.DNSName | x509.IPAddress)]
        names += [str(each.value) for each in parsed.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    except ValueError:
        names = []
    return str(next(iter(names), "")).replace("*", "camera")
