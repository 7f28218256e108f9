import http.server
import ssl
import subprocess
import threading

import pytest

from tests.fleet.desk import Desk, status, with_logins
from tests.fleet.models import adding
from tests.support.broker import Broker


@pytest.fixture(autouse=True)
def operator_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for module in ("roster", "broker_store"):  # one Mosquitto answers in turn, so the round trip before it is enough
        monkeypatch.setattr(f"inferd.fleet.operator.{module}.QUIET_S", 0.01)


@pytest.fixture
def packet_bytes():
    return 128_000


@pytest.fixture
def broker(tmp_path, packet_bytes):
    """Nodes and the operator work under the shipped ACL."""
    with Broker(tmp_path, with_logins(tmp_path, packet_bytes=packet_bytes)) as running:
        yield running


@pytest.fixture
def desk(tmp_path, broker, bus):
    return Desk(tmp_path, broker, bus)


@pytest.fixture
def add(tmp_path):
    return lambda constant, padding=0, **settings: adding(tmp_path, constant, padding, **settings)


@pytest.fixture
def nodes(serve, desk, add):
    """Starts daemons of the group, whose local model answers 0."""

    def start(*names, probation_s=0.1, group="cameras", models=None, **sections):
        models = models or add(0)
        daemons = [serve(models, wait=False, **desk.node(name, probation_s, group) | sections) for name in names]
        for daemon in daemons:
            daemon.wait_online()
            daemon.info()
            status(daemon)
        return daemons

    return start


@pytest.fixture
def unchecked(monkeypatch):
    """Lets a bad model past the operator, as when it goes wrong only on the nodes' runtime or accelerator."""
    monkeypatch.setattr("inferd.cli.fleet.check_manifest", lambda *_, **__: None)


class _Files(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        data = server.files.get(self.path)
        if data is None:
            return self.send_error(404)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        start *= server.ranges
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(data) - start))
        self.end_headers()
        return self.wfile.write(data[start : server.cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def file_server(tmp_path, monkeypatch):
    """An HTTPS server that this process and its children trust."""
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site -keyout site.key -out site.pem"
    subprocess.run(
        ["openssl", *new.split(), "-addext", "subjectAltName=IP:127.0.0.1"],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "site.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "site.pem", tmp_path / "site.key")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Files) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.files, server.starts, server.cut, server.ranges = {}, [], None, True
        server.url, server.handle_error = f"https://127.0.0.1:{server.server_port}/models/", lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
