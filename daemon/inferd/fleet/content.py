"""From a manifest to a release, and from a release to what a node serves."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from inferd.core.host import Workload
from inferd.errors import SetupError, excerpt
from inferd.files.onnx_weights import read_whole
from inferd.fleet.release import File, Release
from inferd.fleet.signing import Refused
from inferd.fleet.sites import MOST_SITES_BYTES, Site, with_sites
from inferd.manifest.addresses import split_url
from inferd.manifest.document import SiteSpec
from inferd.manifest.files import rewrite_files
from inferd.manifest.models import ModelSpec
from inferd.manifest.problems import Key
from inferd.manifest.streams import StreamSpec, source_kind
from inferd.manifest.values import NAME, as_written

Contents = dict[str, bytes]  # by SHA-256


def pack(
    models: Mapping[str, ModelSpec],
    streams: Mapping[str, StreamSpec] | None,
    files_url: str | None = None,
    sites: Mapping[str, SiteSpec] | None = None,
) -> tuple[Release, Contents]:
    """A release with no number yet, and its files. Each is read once, so what is sent is what was signed.

    Keys at their default are left out: a node older than some key can then take a release that does not use it.
    """
    files: dict[str, File] = {}
    contents: Contents = {}

    @cache
    def take(path: str, is_model: bool) -> str:
        data = read_whole(path) if is_model else Path(path).read_bytes()
        file, name = File.of(data), Path(path).name.encode(errors="replace").decode()
        if files.get(name, file) != file:
            name = f"{file.sha256[:8]}-{name}"
        files[name], contents[file.sha256] = file, data
        return name

    def entries(specs: Mapping[str, ModelSpec | None]) -> dict[str, Any]:
        signed = {name: spec and replace(spec, evaluation=None) for name, spec in specs.items()}
        return {
            name: spec and as_written(rewrite_files(spec, lambda key, path: take(path, key == ("file",))))
            for name, spec in signed.items()
        }

    shared = entries(models)
    own = {
        name: Site(models=entries(site.models), streams=as_written(site.streams))
        for name, site in (sites or {}).items()
    }
    kept = None if streams is None else as_written(dict(streams))
    release = Release(number=0, models=shared, streams=kept, files=files, files_url=files_url)
    if not own:
        return release, contents
    if len(data := msgspec.json.encode(dict(sorted(own.items())))) > MOST_SITES_BYTES:
        raise SetupError(f"`nodes` comes to over {MOST_SITES_BYTES >> 20} MB. Move long `labels` lists into files.")
    file = File.of(data)
    return with_sites(release, file), contents | {file.sha256: data}


def unpack(release: Release, locate: Callable[[File], Path]) -> Workload:
    """Raises `Refused` for a release that reaches past its own files and the node's own `sources`."""

    def stored(_: Key, name: str) -> str:
        if "/" in name or name not in release.files:
            raise Refused(f"it names {excerpt(name)}, a path outside its store. A release brings its own files.")
        return str(locate(release.files[name]))

    try:
        models = msgspec.convert(release.models, dict[str, ModelSpec])
        streams = None if release.streams is None else msgspec.convert(release.streams, dict[str, StreamSpec])
    except msgspec.ValidationError as error:
        raise Refused(f"this inferd cannot read its settings ({error!s:.200}). Upgrade inferd.") from None
    for name in (*models, *(streams or ())):
        if not NAME.fullmatch(name):
            raise Refused(f"the name {excerpt(name)} cannot be used in a topic.")
    for name, fault in source_faults(streams or {}):
        raise Refused(f"the source of stream {name} {fault}")
    if release.files_url is not None and (wrong := files_url_fault(release.files_url)):
        raise Refused(f"the URL of its files {wrong}")
    return Workload({name: rewrite_files(spec, stored) for name, spec in models.items()}, streams, release.number)


def source_faults(streams: Mapping[str, StreamSpec]) -> Iterator[tuple[str, str]]:
    for name, stream in streams.items():
        if source_kind(stream.source) != "mqtt" and not NAME.fullmatch(stream.source):
            yield name, "is an address or a path, which no release may hold. Name an entry of each node's `sources`."


def files_url_fault(url: str) -> str | None:
    parts = split_url(url)
    if parts is None or parts.scheme != "https" or not (url.isascii() and url.isprintable()) or " " in url:
        return "is not an HTTPS address. Write https://HOST/FOLDER, with anything unusual percent-encoded."
    if "@" in parts.netloc or "?" in url or "#" in url:
        return "has a login or a query, but a release holds no secret. Write https://HOST/FOLDER."
    return None


def file_url(files_url: str, file: File) -> str:
    return f"{files_url.rstrip('/')}/{file.sha256}"
