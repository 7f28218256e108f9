"""A real player in this process, with one stream that takes every frame it is offered, and cameras with quirks."""

import contextlib
import datetime
import hashlib
import http.server
import ipaddress
import ssl
import threading
import urllib.request

import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from inferd.capture.messages import Delivered, Play, Playing, Stopped, Trusted, Want
from inferd.capture.player import Player
from inferd.capture.recorder import Recorder
from inferd.inputs.frame_memory import frame_planes
from inferd.manifest.streams import SourceSpec
from tests.support.waiting import until


class Watcher:
    def __init__(self, url, fps=50, motion=False, known=None, **keys):
        self.trusted = None
        self.frames, self.gated, self.notices, self.stopped = [], 0, None, None
        self._want, self._answered = Want(1, 0, fps, motion, False), threading.Semaphore(1)
        self.player = Player(
            Play(SourceSpec(url=str(url), **keys), 50, known=known), self._hear, Recorder(lambda *_: None)
        )
        threading.Thread(target=self._pull, daemon=True).start()

    def _pull(self):
        while self._answered.acquire():
            self.player.obey(self._want)

    def _hear(self, answer):
        if isinstance(answer, Playing):
            self.notices = answer.notices
        elif isinstance(answer, Trusted):
            self.trusted = answer.known
        elif isinstance(answer, Stopped):
            self.stopped = answer
        elif isinstance(answer, Delivered):
            if frame := answer.frame:
                luma = np.array(frame_planes(frame)[: frame.width * frame.height])
                self.frames.append((answer.arrived, luma.reshape(frame.height, frame.width)))
            self.gated += frame is None
            self._answered.release()

    def lumas(self, count=1):
        until(lambda: len(self.frames) >= count or (self.stopped and self.stopped.problem))
        assert len(self.frames) >= count, self.stopped
        return [luma for _, luma in self.frames]

    def problem(self):
        until(lambda: self.stopped or self.frames)
        return self.stopped and self.stopped.problem


def certificate(folder, name, host="127.0.0.1", days_ago=0):
    """A self-signed one, as cameras have. Gives its file and its key's."""
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
    named = x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    now -= days_ago * day
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(x509.SubjectAlternativeName([named]), False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (folder / f"{name}.pem").write_bytes(signed.public_bytes(pem))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / f"{name}.key").write_bytes(private)
    return str(folder / f"{name}.pem"), str(folder / f"{name}.key")


@contextlib.contextmanager
def web_camera(answer, tls=None, port=0):
    """`answer(request)` gives the status, the headers and the body's pieces. Gives the URL."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, pieces = answer(self)
            with contextlib.suppress(OSError):
                self.send_response(status)
                for header in headers:
                    self.send_header(*header)
                self.end_headers()
                for piece in pieces:
                    self.wfile.write(piece)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}/snapshot.cgi?channel=1"
        finally:
            server.shutdown()


def still(picture, kind="image/jpeg"):
    return 200, [("Content-Type", kind), ("Content-Length", str(len(picture)))], [picture]


def has_digest(request, algorithm, password):
    def digest(*parts):
        return hashlib.new(algorithm.replace("-", ""), ":".join(parts).encode()).hexdigest()

    if not (header := request.headers["Authorization"] or "").startswith("Digest "):
        return False
    given = urllib.request.parse_keqv_list(urllib.request.parse_http_list(header[7:]))
    secret, asked = digest("admin", "cam", password), digest("GET", request.path)
    return given["response"] == digest(secret, "n0nce", given["nc"], given["cnonce"], "auth", asked)
