"""A real daemon with its HTTP server on, and ways to talk to it."""

import contextlib
import socket

import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.support.broker import Broker, free_port
from tests.support.bus import Bus
from tests.support.daemon import Daemon

TOKEN = "a-token-that-no-log-may-show"


class Site:
    """`get` and `post` send the token, if there is one, unless given `headers`."""

    def __init__(self, folder, token=None):
        self.port, self.daemon = free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"
        self.section = {"listen": f"127.0.0.1:{self.port}"}
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        if token:
            self.section["token_file"] = folder / "token"
            self.section["token_file"].write_text(f"\ufeff{token}\r\n\r\n")  # as Notepad saves it

    def request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, self.url + path, **{"headers": self._headers, "timeout": 60} | options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, data=None, **options):
        return self.request("POST", path, data=data, **options)

    def connect(self, first=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(first)
        return connection

    def begin_post(self, path, *headers):
        """A raw connection on which just the head of a request has been sent."""
        lines = [f"POST {path} HTTP/1.1", f"Host: 127.0.0.1:{self.port}", *headers, "", ""]
        return self.connect("\r\n".join(lines).encode())


def scrape(site):
    """Each sample's value by its name and its labels' values."""
    families = text_string_to_metric_families(site.get("/metrics").text)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


@contextlib.contextmanager
def site(folder, models, token=None, **sections):
    """For a module's tests to share. The log must end free of tracebacks and of the token."""
    served = Site(folder, token)
    with Broker(folder) as broker, Bus(broker) as bus:
        with Daemon(folder, broker, bus, models, http=served.section, **sections) as served.daemon:
            yield served
        log = served.daemon.log
        assert "Traceback" not in log and TOKEN not in log, log
