"""Reads a manifest, or reports every mistake in it at once."""

import os
import socket
from pathlib import Path
from urllib.parse import unquote

from msgspec.structs import replace
from yaml import Node

from inferd.manifest.action_rules import read_answers, sending_faults
from inferd.manifest.actions import RuleSpec
from inferd.manifest.document import Manifest
from inferd.manifest.local import MqttSpec
from inferd.manifest.problems import Key, ManifestError, Problem
from inferd.manifest.reader import Reader
from inferd.manifest.rules import Rules, mqtt_faults
from inferd.manifest.sites import for_site, read_sites, without_sites, written_by_site
from inferd.manifest.streams import SOUND_SUFFIXES, VIDEO_SUFFIXES, source_kind
from inferd.manifest.syntax import read_tree
from inferd.manifest.values import NAME, as_name

_PICTURE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".webp")  # a video of one frame
_FILE_SUFFIXES = VIDEO_SUFFIXES + SOUND_SUFFIXES + _PICTURE_SUFFIXES


def load_manifest(path: Path) -> Manifest:
    """A node's own manifest. Raises `ManifestError`. Of the files that it names, it opens only rules' lists."""
    manifest, reader = load_with_lines(path)
    if manifest.nodes:
        message = "belongs in a release, for `inferd fleet deploy`. Put this node's values in `models` and `streams`."
        raise ManifestError([reader.problem(("nodes",), message)])
    if faults := [*sending_faults(manifest.streams, manifest, is_whole=True)]:
        raise ManifestError([reader.problem(*fault) for fault in faults])
    return manifest


def load_with_lines(path: Path) -> tuple[Manifest, Reader]:
    """A manifest or a release, and the reader whose `problem` puts a later finding on the line of its key."""
    reader, tree = Reader(path), read_tree(path)
    manifest: Manifest | None = reader.read(without_sites(tree), Manifest)
    if manifest is not None:
        manifest = _with_answers(_with_video_paths(manifest, reader), reader, ())
        for key, message in Rules(manifest, reader.lines).faults():
            reader.note(key, message)
        if not reader.problems:  # or else each site would repeat them
            manifest = _with_sites(manifest, reader, tree)
    if manifest is None or reader.problems:
        raise ManifestError(reader.problems)
    node = manifest.node
    node = replace(
        node, name=node.name or as_name(socket.gethostname(), "inferd"), state_dir=node.state_dir or default_state_dir()
    )
    return replace(manifest, node=node), reader


def load_mqtt(path: Path) -> MqttSpec:
    """The `mqtt` section of a file. A whole manifest without one means the default broker, as it does to its node."""
    reader = Reader(path)
    sections = reader.entries(read_tree(path), ())
    if "mqtt" not in sections:
        if "version" in sections:
            return load_with_lines(path)[0].mqtt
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


def _with_sites(manifest: Manifest, reader: Reader, tree: Node) -> Manifest:
    sites = read_sites(reader, tree)
    for name, written in written_by_site(dict(reader.lines), sites):
        site = sites[name]
        whole = _with_answers(_with_video_paths(for_site(manifest, site), reader), reader, ("nodes", name))
        sites[name] = replace(site, streams={stream: whole.streams.get(stream) for stream in site.streams})
        for key, message in Rules(whole, written).faults():
            reader.note(("nodes", name, *key), message)
    return replace(manifest, nodes=sites)


def _with_answers(manifest: Manifest, reader: Reader, at: Key) -> Manifest:
    """A file of answers becomes its list, so that a reload or a release takes the two together."""

    def read(key: Key, rule: RuleSpec) -> RuleSpec:
        try:
            return replace(rule, answer=read_answers(rule.answer)) if isinstance(rule.answer, str) else rule
        except ValueError as error:
            reader.note((*at, "streams", *key, "answer"), str(error))
            return replace(rule, answer=())

    streams = {
        name: replace(spec, rules={rule: read((name, "rules", rule), its) for rule, its in spec.rules.items()})
        for name, spec in manifest.streams.items()
    }
    return replace(manifest, streams=streams)


def _with_video_paths(manifest: Manifest, reader: Reader) -> Manifest:
    """Tell video files from names. An unknown name is no mistake: one release fits nodes with different cameras."""

    def located(source: str, may_be_name: bool) -> str:
        if source.startswith("file:///"):
            return unquote(source.removeprefix("file://"))
        if source_kind(source) != "name" or (may_be_name and source in manifest.sources):
            return source
        if may_be_name and NAME.fullmatch(source) and not source.lower().endswith(_FILE_SUFFIXES):
            return source
        return reader.absolute(source)

    return replace(
        manifest,
        sources={name: replace(spec, url=located(spec.url, False)) for name, spec in manifest.sources.items()},
        streams={name: replace(spec, source=located(spec.source, True)) for name, spec in manifest.streams.items()},
    )
