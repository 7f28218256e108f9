"""A model whose file was missing, or only half copied, comes into service once that file is whole."""

import asyncio
import os

from inferd.core.host import Workload
from inferd.manifest.files import named_files
from inferd.manifest.models import ModelSpec
from inferd.node.state import Node

_EVERY_S = 1.0


async def watch_files(node: Node) -> None:
    """Runs until cancelled. Files count once they have stayed as they are from one look to the next."""
    last: dict[str, object] = {}
    tried: dict[str, object] = {}
    while True:
        await asyncio.sleep(_EVERY_S)
        routes = node.requests.routes
        broken = {name: route.spec for name, route in routes.items() if route.model is None or route.model.fault}
        now = {name: await asyncio.to_thread(_look, spec) for name, spec in broken.items()}
        tried = {name: files for name, files in tried.items() if name in now}
        changed = {name: files for name, files in now.items() if files and last.get(name) == files != tried.get(name)}
        last = now
        if changed and not node.workload.release:  # a release mends its own files
            async with node.catalog.stage(Workload(node.workload.models), only=changed) as staged:
                if node.requests.routes is routes:  # no reload has come between
                    tried |= changed
                    staged.commit()


def _look(spec: ModelSpec) -> object:
    try:
        return [(each.st_size, each.st_ctime_ns) for each in map(os.stat, named_files(spec).values())]
    except OSError:
        return None
