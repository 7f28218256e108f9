"""A node's login at Mosquitto: its line in the password file, and its block in the ACL."""

import base64
import hashlib
import secrets
from collections.abc import Iterator
from pathlib import Path

from inferd.fleet.release import order_topic
from inferd.manifest.action_rules import is_topic
from inferd.manifest.document import Manifest
from inferd.manifest.streams import source_kind
from inferd.manifest.templates import read_template
from inferd.protocol.topics import client_status, further_discovery, node_root, pool_root
from inferd.util.durable import write_durably

PASSWORDS, ACL = "passwords", "inferd.acl"
_ROUNDS = 101  # as mosquitto_passwd. The passwords are random, so more would only slow the broker
_OWN_TOPICS = {
    "read": ("infer/#", "release", "command"),
    "write": ("result/#", "status", "info", "release/status", "command/result/#"),
    "readwrite": ("metrics", "models/+", "streams/#"),
}


def password_line(user: str, password: str) -> str:
    salt = secrets.token_bytes(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _ROUNDS)
    return f"{user}:$7${_ROUNDS}${base64.b64encode(salt).decode()}${base64.b64encode(digest).decode()}"


def acl_lines(manifest: Manifest, discovery_topic: str) -> Iterator[str]:
    """All that the node needs, so that they work in an ACL without inferd's patterns."""
    prefix, node = manifest.mqtt.prefix, manifest.node
    rights = [(how, f"{node_root(prefix, node.name)}/{topic}") for how, own in _OWN_TOPICS.items() for topic in own]
    rights += [("read", client_status(prefix, "+")), ("write", "replies/#"), ("read", f"{prefix}/files/+/+")]
    if node.group:
        rights.append(("read", order_topic(prefix, f"group:{node.group}")))
    for pool in node.pools:
        rights += [("read", f"{pool_root(prefix, pool)}/infer/#"), ("write", f"{pool_root(prefix, pool)}/result/#")]
    urls = (source.url for source in manifest.sources.values())
    rights += [("read", url.removeprefix("mqtt:")) for url in urls if source_kind(url) == "mqtt"]
    for sink in (sink for sink in manifest.sinks.values() if is_topic(sink) and sink.broker is None):
        levels = read_template(sink.url.removeprefix("mqtt:"), "topic").outline("+").split("/")
        rights.append(("write", "/".join("+" if "+" in level else level for level in levels)))
    if manifest.home_assistant.discovery:
        rights += [
            ("read", "homeassistant/status"),
            ("write", discovery_topic),
            ("write", further_discovery(discovery_topic)),
        ]
    yield f"user {node.name}"
    yield from (f"topic {how} {topic}" for how, topic in rights)


class BrokerFiles:
    """The two files in a folder, with whatever else their owner has put in them. Either may be absent."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lines = {name: _read(folder / name) for name in (PASSWORDS, ACL)}

    def has_password(self, user: str) -> bool:
        return any(line.partition(":")[0] == user for line in self._lines[PASSWORDS])

    def add(self, password: str, acl: list[str]) -> None:
        self._lines[PASSWORDS].append(password)
        self._lines[ACL] += ["", *acl]

    def remove(self, user: str) -> bool:
        """Whether there was anything of that user's."""
        before, acl, theirs = dict(self._lines), [], False
        for line in before[ACL]:
            words = line.split()
            theirs = words == ["user", user] if words[:1] == ["user"] else theirs
            if not (theirs and words[:1] in (["user"], ["topic"])):
                acl.append(line)
            elif words[0] == "user" and acl and not acl[-1]:
                acl.pop()
        self._lines = {ACL: acl, PASSWORDS: [line for line in before[PASSWORDS] if line.partition(":")[0] != user]}
        return self._lines != before

    def save(self) -> None:
        """The passwords last: a node that has one is enrolled."""
        for name in (ACL, PASSWORDS):
            path = self._folder / name
            mode = path.stat().st_mode & 0o777 if path.exists() else 0o600
            write_durably(path, "".join(f"{line}\n" for line in self._lines[name]).encode(), mode)


def _read(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8-sig").splitlines() if path.exists() else []
