"""Reads a manifest, or reports every mistake in it at once."""

import os
import re
import socket
from pathlib import Path
from urllib.parse import unquote

from msgspec.structs import replace

from inferd.manifest.document import Manifest
from inferd.manifest.local import MqttSpec
from inferd.manifest.problems import ManifestError, Problem
from inferd.manifest.reader import Reader
from inferd.manifest.rules import Rules, mqtt_faults
from inferd.manifest.streams import VIDEO_SUFFIXES, source_kind
from inferd.manifest.syntax import read_tree
from inferd.protocol.topics import NAME

_PICTURE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".webp")  # a video of one frame


def load_manifest(path: Path) -> Manifest:
    """Raises `ManifestError`. Opens none of the files that the manifest names."""
    return load_with_lines(path)[0]


def load_with_lines(path: Path) -> tuple[Manifest, Reader]:
    """The manifest, and the reader whose `problem` puts a later finding on the line of its key."""
    reader = Reader(path)
    manifest: Manifest | None = reader.read(read_tree(path), Manifest)
    if manifest is not None:
        manifest = _with_video_paths(manifest, reader)
        for key, message in Rules(manifest, reader.lines).faults():
            reader.note(key, message)
    if manifest is None or reader.problems:
        raise ManifestError(reader.problems)
    node = manifest.node
    node = replace(node, name=node.name or _host_name(), state_dir=node.state_dir or default_state_dir())
    return replace(manifest, node=node), reader


def load_mqtt(path: Path) -> MqttSpec:
    """The `mqtt` section of a file. A whole manifest without one means the default broker, as it does to its node."""
    reader = Reader(path)
    sections = reader.entries(read_tree(path), ())
    if "mqtt" not in sections:
        if "version" in sections:
            return load_manifest(path).mqtt
        raise ManifestError([Problem(str(path), 1, ("mqtt",), "is missing. Add `mqtt: {url: mqtt://HOST}`.")])
    reader.lines[("mqtt",)], section = sections["mqtt"]
    mqtt: MqttSpec | None = reader.read(section, MqttSpec, ("mqtt",))
    for key, message in mqtt_faults(mqtt, reader.lines) if mqtt else ():
        reader.note(key, message)
    if mqtt is None or reader.problems:
        raise ManifestError(reader.problems)
    return mqtt


def choose_broker(url: str | None, config: Path | None) -> MqttSpec:
    """The settings of a command or client: `config`'s section, with `url` in place of its own.

    The section's `client_id` is the node's. Using it too would throw the node off the broker.
    """
    mqtt = load_mqtt(config) if config else MqttSpec()
    return replace(mqtt, url=url or mqtt.url, client_id=None)


def default_state_dir() -> str:
    if given := os.environ.get("STATE_DIRECTORY"):
        return given.split(":")[0]
    return str(Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "inferd")


def _host_name() -> str:
    found = NAME.search(re.sub(r"[^A-Za-z0-9_.-]", "-", socket.gethostname()))
    return found[0] if found else "inferd"


def _with_video_paths(manifest: Manifest, reader: Reader) -> Manifest:
    """Tell video files from names. An unknown name is no mistake: one release fits nodes with different cameras."""

    def located(source: str, may_be_name: bool) -> str:
        if source.startswith("file:///"):
            return unquote(source.removeprefix("file://"))
        if source_kind(source) != "name" or (may_be_name and source in manifest.sources):
            return source
        if may_be_name and NAME.fullmatch(source) and not source.lower().endswith(VIDEO_SUFFIXES + _PICTURE_SUFFIXES):
            return source
        return reader.absolute(source)

    return replace(
        manifest,
        sources={name: replace(spec, url=located(spec.url, False)) for name, spec in manifest.sources.items()},
        streams={name: replace(spec, source=located(spec.source, True)) for name, spec in manifest.streams.items()},
    )
