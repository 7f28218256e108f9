"""A real Mosquitto on a loopback port of its own."""

import getpass
import os
import shutil
import socket
import subprocess

from tests.support.data import ROOT
from tests.support.waiting import until

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
# Debian's 2.0.11 does not keep to its window, so it hides overload faults. `make test` installs this one if it can.
STRICT_MOSQUITTO = ROOT / ".cache/mosquitto/sbin/mosquitto"
SHIPPED_SETTINGS = f"include_dir {ROOT / 'config/mosquitto/conf.d'}"
_taken = set()


def free_port():
    """A port outside the kernel's own range, so no outgoing connection takes it while its server restarts."""
    first = 10000 + os.getpid() % 200 * 100
    for port in [*range(first, 30000), *range(10000, first)]:
        if port not in _taken:
            _taken.add(port)
            with socket.socket() as probe:
                try:
                    probe.bind(("127.0.0.1", port))
                except OSError:
                    continue
            return port
    raise RuntimeError("no free port")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Broker:
    """`settings` are further lines of mosquitto.conf. Use it in a `with`."""

    def __init__(self, folder, settings="", persistent=False, anonymous=True, program=MOSQUITTO):
        assert program, "Mosquitto is missing: apt install mosquitto"
        self.port, self.program, self.process = free_port(), program, None
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.folder = folder / f"broker-{self.port}"
        self.folder.mkdir(parents=True)
        self.log = self.folder / "log"
        (self.folder / "conf").write_text(
            f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\nallow_anonymous {str(anonymous).lower()}\n"
            f"persistence {str(persistent).lower()}\npersistence_location {self.folder}/\n"
            f"{settings}\n{'' if SHIPPED_SETTINGS in settings else 'set_tcp_nodelay true'}\n"
        )

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([self.program, "-c", self.folder / "conf"], stdout=log, stderr=log)
        until(lambda: self.process.poll() is not None or listening(self.port), what=self.log.read_text)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def stop(self):
        if self.process is not None:
            # Mosquitto forgets a SIGTERM that comes between its listening and its main loop.
            until(lambda: self.process.terminate() or self.process.poll() is not None, 30, self.log.read_text)

    def restart(self):
        self.stop()
        self.start()

    __enter__ = start

    def __exit__(self, *error):
        self.stop()
