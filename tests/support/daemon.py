"""A real `inferd run`, with a client to talk to it."""

import json
import os
import signal
import subprocess
import sys
import uuid

import psutil

from tests.support.waiting import until


class Daemon:
    """`models` and the other sections are as in a manifest; paths may be `Path`s. Use it in a `with`.

    `wrapper` goes before the command. One CPU worker is the default here, to keep tests cheap.
    """

    def __init__(self, folder, broker, bus, models, env=None, wrapper=(), **sections):
        self.bus, self.env, self.wrapper, self.process = bus, env or {}, wrapper, None
        self.name = sections.get("node", {}).get("name") or f"n{uuid.uuid4().hex[:8]}"
        self.root = f"inferd/nodes/{self.name}"
        self.folder = folder / self.name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.path, self.state_dir = self.folder / "inferd.yaml", self.folder / "state"
        self.manifest = {"version": 1, "models": models} | sections
        defaults = {
            "node": {"name": self.name, "state_dir": self.state_dir, "metrics_interval_s": 0.2},
            "mqtt": {"url": broker.url},
            "accelerators": {"cpu": {"workers": 1}},
        }
        for section, keys in defaults.items():
            self.manifest[section] = keys | sections.get(section, {})

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def write(self, **sections):
        self.manifest |= sections
        self.path.write_text(json.dumps(self.manifest, default=str, indent=1))

    def start(self, wait=True):
        self.write()
        self.bus.messages[f"{self.root}/status"].clear()
        with (self.folder / "log").open("ab") as log:
            command = [*self.wrapper, sys.executable, "-m", "inferd", "run", self.path]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | self.env)
        if wait:
            self.wait_online()
        return self

    def wait_online(self):
        heard = self.bus.messages[f"{self.root}/status"]
        until(
            lambda: self.process.poll() is not None or (heard and heard[-1].payload == b"online"), what=lambda: self.log
        )
        assert self.process.poll() is None, self.log

    def reload(self, **sections):
        """Rewrite these sections, if any, send SIGHUP, and wait for the verdict. True if it was taken."""
        if sections:
            self.write(**sections)
        verdicts = lambda: (self.log.count("INFO reloaded"), self.log.count("refused to reload"))  # noqa: E731
        before = verdicts()
        self.process.send_signal(signal.SIGHUP)
        until(lambda: verdicts() != before, what=lambda: self.log)
        return verdicts()[0] > before[0]

    def send(self, model, payload, qos=0, **properties):
        return self.bus.send(self.root, model, payload, qos, **properties)

    def ask(self, model, payload, qos=0, **properties):
        return self.bus.latest(self.send(model, payload, qos, **properties))

    def info(self, condition=lambda info: True, timeout=60):
        return self.bus.latest(f"{self.root}/info", condition, timeout)

    def metrics(self, condition=None):
        """Without a condition, metrics that were taken after this call: the next may already be on their way."""
        heard = self.bus.messages[f"{self.root}/metrics"]
        fresh = len(heard) + 2
        return self.bus.latest(f"{self.root}/metrics", condition or (lambda metrics: len(heard) >= fresh))

    def workers(self):
        found = []
        for child in psutil.Process(self.process.pid).children(recursive=True):
            try:
                if "inferd.worker" in child.cmdline():
                    found.append(child)
            except psutil.Error:
                continue
        return found

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """SIGTERM. Gives the exit status."""
        if self.process is None:
            return None
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.kill()

    __enter__ = start

    def __exit__(self, *error):
        self.stop()
