"""An operator's machine: a key, the real commands, and a way to sign and publish anything at all."""

import hashlib
import itertools
import json
import re
import subprocess
import sys

import msgspec
from click.testing import CliRunner

from inferd.cli import inferd
from inferd.fleet import keys
from inferd.fleet.content import pack
from inferd.fleet.operator.logins import password_line
from inferd.fleet.release import Order, chunk_topic, claimed, order_topic, seal, split
from inferd.manifest.models import ModelSpec
from tests.support.bus import Bus
from tests.support.data import ROOT

GROUP, PASSWORD = "group:cameras", "open sesame"
SHIPPED_ACL = ROOT / "config/mosquitto/inferd.acl"
NODES = ("a", "b", "c", "d")


def with_logins(folder, acl=SHIPPED_ACL, packet_bytes=128_000):
    """A broker's settings for this ACL, with its node's block repeated for each of NODES, as it says to.

    A client without a login, which is the test itself, may do anything.
    """
    text, users = acl.read_text(), (*NODES, "porch", "app", "homeassistant", "monitor", "operator")
    block = re.search(r"^user porch\n(topic .*\n)+", text, re.MULTILINE)[0] + "topic read cameras/#\n"
    (folder / "acl").write_text("\n".join(["topic readwrite #", text, *(block.replace("porch", n) for n in NODES)]))
    (folder / "users").touch(0o600)
    (folder / "users").write_text("".join(f"{password_line(user, PASSWORD)}\n" for user in users))
    return f"password_file {folder}/users\nacl_file {folder}/acl\nmax_packet_size {packet_bytes}"


class Desk:
    def __init__(self, folder, broker, bus, name="fleet"):
        self.folder, self.broker, self.bus = folder, broker, bus
        self.private, self.public = folder / f"{name}.key", folder / f"{name}.pub"
        self.key = keys.generate(self.private, self.public)
        self._password = folder / "password"
        self._password.write_text(PASSWORD)
        self.log_in("operator")

    def log_in(self, user):
        path = self.folder / f"{user}-{self.broker.port}.yaml"
        path.write_text(json.dumps({"mqtt": {"url": self.broker.url} | self._login(user)}))
        self.reach = ["--config", path]

    def _login(self, user):
        return {"username": user, "password_file": str(self._password)}

    def node(self, name, probation_s=0.1, group="cameras"):
        """Sections for a daemon that trusts this key."""
        fleet = {"trusted_keys": [self.public], "probation_s": probation_s}
        return {"node": {"name": name, "group": group}, "fleet": fleet, "mqtt": self._login(name)}

    def run(self, *arguments, exit_code=0):
        result = CliRunner().invoke(inferd, [*map(str, (*arguments, *self.reach))], catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        one = "--json" in arguments and result.stdout and arguments.count("--node") < 2
        result.json = json.loads(result.stdout) if one else None
        return result

    def manifest(self, models, **sections):
        path = self.folder / "release.yaml"
        path.write_text(json.dumps({"version": 1, "models": models} | sections, default=str, indent=1))
        return path

    def deploy(self, models, *options, exit_code=0, **sections):
        return self.run(
            "fleet", "deploy", self.manifest(models, **sections), *self._signed(options), exit_code=exit_code
        )

    def rollback(self, *options, exit_code=0):
        return self.run("fleet", "rollback", *self._signed(options), exit_code=exit_code)

    def ask(self, node, *what, exit_code=0):
        return self.run("fleet", "ask", node, *what, "--key", self.private, exit_code=exit_code)

    def start_deploy(self, models, *options, **sections):
        """As a process of its own, which hears Ctrl-C even if the tests run in the background."""
        command = ["fleet", "deploy", self.manifest(models, **sections), *self._signed(options), *self.reach]
        program = ["env", "--default-signal=INT", sys.executable, "-m", "inferd"]
        return subprocess.Popen([*program, *command], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def _signed(self, options):
        target = () if {"--node", "--group"} & set(options) else ("--group", "cameras")
        return "--key", self.private, *target, *options

    def order(self, number, models, upload=True, **fields):
        release, contents = pack(msgspec.json.decode(json.dumps(models, default=str), type=dict[str, ModelSpec]), None)
        for file in release.files.values() if upload else ():
            for index, chunk in enumerate(split(contents[file.sha256])):
                self.retain(chunk_topic("inferd", file, index), bytes(chunk))
        release = msgspec.structs.replace(release, number=number)
        return Order(**{"target": GROUP, "revision": 1, "release": release, "stage": "rolling"} | fields)

    def publish(self, order):
        self.retain(order_topic("inferd", order.target), seal(order, self.key))
        return order

    def retain(self, topic, payload):
        self.bus.publish(topic, payload, qos=1, retain=True).wait_for_publish(30)

    def retained(self, topic_filter):
        """What a newcomer to the broker would be sent."""
        with Bus(self.broker, [topic_filter, "last"]) as newcomer:
            newcomer.publish("last", b".", qos=1)
            newcomer.wait("last")
            return {topic: heard[0].payload for topic, heard in newcomer.messages.copy().items() if heard[0].retain}

    def current(self, target=GROUP):
        topic = order_topic("inferd", target)
        return claimed(self.retained(topic).get(topic, b""))

    def files(self):
        """The hashes that have chunks on the broker."""
        return {topic.split("/")[2] for topic in self.retained("inferd/files/#")}


def status(daemon, condition=lambda report: True, **fields):
    """The node's `release/status`, once it has these fields."""
    matches = lambda report: fields.items() <= report.items() and condition(report)  # noqa: E731
    return daemon.bus.latest(f"{daemon.root}/release/status", matches)


def history(daemon):
    """Each (state, wanted) that the node has reported, without repeats."""
    reports = (json.loads(message.payload) for message in daemon.bus.messages[f"{daemon.root}/release/status"])
    return [step for step, _ in itertools.groupby((report["state"], report["wanted"]) for report in reports)]


def store(daemon):
    return daemon.state_dir / "releases" / daemon.name


def stored(daemon):
    return {path.name for path in (store(daemon) / "files").iterdir()}


def sha256(models):
    return hashlib.sha256(models["m"]["file"].read_bytes()).hexdigest()
