"""Each site's own values, inside a release.

A thousand sites do not fit the envelope, so they are one of the release's files. An entry of `models` points to it,
under a name that no model can have. So the order needs no field for it.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from inferd.fleet.release import File, Release
from inferd.fleet.signing import UNREADABLE, Refused, Signed

Entries = dict[str, dict[str, Any]]
MOST_SITES_BYTES = 16 << 20
_NAME = "/nodes"


class Site(Signed, frozen=True, kw_only=True):
    """Whole entries, which take the place of the release's. None removes one."""

    models: dict[str, dict[str, Any] | None] = {}
    streams: dict[str, dict[str, Any] | None] = {}


def with_sites(release: Release, file: File) -> Release:
    return replace(release, models=release.models | {_NAME: {"nodes": _NAME}}, files=release.files | {_NAME: file})


def sites_file(release: Release) -> File | None:
    return release.files.get(_NAME) if _NAME in release.models else None


def read_sites(data: bytes, only: str | None = None) -> dict[str, Site]:
    try:
        sites = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        return {name: msgspec.json.decode(site, type=Site) for name, site in sites.items() if only in (None, name)}
    except UNREADABLE as error:
        raise Refused(f"this inferd cannot read its `nodes` ({error!s:.200}). Upgrade inferd.") from None


def at_site(release: Release, site: Site | None = None) -> Release:
    """The plain release that one node runs, with just the files that it needs."""
    if sites_file(release) is None:
        return release
    site = site or Site()
    models = _over(release.models, site.models | {_NAME: None})
    streams = _over(release.streams or {}, site.streams) if site.streams else release.streams
    named = set(_texts(models))
    return replace(
        release, models=models, streams=streams, files={n: f for n, f in release.files.items() if n in named}
    )


def _over(shared: Entries, own: Mapping[str, dict[str, Any] | None]) -> Entries:
    return {name: entry for name, entry in {**shared, **own}.items() if entry is not None}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
