"""SIGHUP: take the manifest's new models, streams, sources and `fleet`, or change nothing and say why."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

from msgspec.structs import replace

from inferd.core.host import Workload
from inferd.manifest.document import Manifest
from inferd.manifest.loader import load_manifest
from inferd.manifest.problems import ManifestError
from inferd.node.catalog import failure
from inferd.node.state import Node

log = logging.getLogger(__name__)
_RELOADABLE = ("models", "streams", "sources", "sinks")


async def reload(node: Node, path: Path, settle: Callable[[], Awaitable[None]]) -> None:
    """`settle` waits until new sources are heard."""
    try:
        fresh = await asyncio.to_thread(load_manifest, path)
    except (ManifestError, OSError) as error:
        _tell_features(node, None)
        return _refuse(node, "; ".join(str(error).splitlines()[:10]))
    _tell_features(node, fresh)
    if fresh.http and node.manifest.http and fresh.http.token_file:
        node.manifest = replace(node.manifest, http=replace(node.manifest.http, token_file=fresh.http.token_file))
    if fresh.fleet and node.manifest.fleet:  # a key loses its trust at once, whatever becomes of the rest
        node.manifest = replace(node.manifest, fleet=fresh.fleet)
        node.changed()
    running, notes = node.manifest, []
    manifest = replace(running, **{key: getattr(fresh, key) for key in _RELOADABLE})
    if stale := [key for key in Manifest.__struct_fields__ if getattr(fresh, key) != getattr(manifest, key)]:
        notes.append(f"the change to {_listed(stale)} needs a restart")
    if not node.workload.release:
        async with node.stage(Workload(fresh.models)) as staged:
            # A model that was broken in just this way already is no reason to hold back the others.
            known = {(name, failure(route)) for name, route in node.requests.routes.items()}
            if new := [f"model {name}: {why}" for name, why in staged.failures.items() if (name, why) not in known]:
                return _refuse(node, " ".join(new))
            if not node.workload.release:  # one may have come while this waited its turn
                node.manifest = manifest
                staged.commit()
    node.manifest = manifest
    if release := node.workload.release:
        overridden = ["models"] if fresh.models != running.models else []
        overridden += ["streams"] if fresh.streams not in (running.streams, node.workload.streams) else []
        if overridden:
            notes.append(f"release {release} overrides the change to {_listed(overridden)}")
    node.report("reload", f"reloaded, but {', and '.join(notes)}." if notes else None, degrades=False)
    node.changed()
    await settle()
    log.info("reloaded %s", path)
    return None


def _tell_features(node: Node, fresh: Manifest | None) -> None:
    for feature in node.features.values():
        feature.reloading(fresh)


def _refuse(node: Node, why: str) -> None:
    node.report("reload", None)
    node.report("reload", f"the reload changed nothing: {why}", degrades=False)
    log.error("refused to reload")


def _listed(keys: list[str]) -> str:
    return " and ".join(f"`{key}`" for key in keys)
