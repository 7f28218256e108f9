"""The daemon's optional parts. Each is imported only once it is wanted, and then runs until the daemon stops.

A feature's module has `create(host: Host, control: Connection) -> Feature`. Those wanted at the outset start before
any model loads, in this order, so the first of them may commit a workload in place of the local one.
"""

from collections.abc import Callable
from glob import glob

from inferd.core.host import Host

FEATURES: dict[str, tuple[str, Callable[[Host], object]]] = {
    "fleet": ("inferd.fleet.node.feature", lambda host: host.manifest.fleet),
    "evidence": ("inferd.evidence.feature", lambda host: _keeps(host) or _left(host, "evidence.sqlite")),
    "streams": ("inferd.streams.feature", lambda host: host.workload.streams or _left(host, "outbox.sqlite*")),
    "web": ("inferd.web.feature", lambda host: host.manifest.http),
    "frigate": ("inferd.integrations.frigate", lambda host: host.manifest.frigate),
    "home_assistant": (
        "inferd.integrations.home_assistant",
        lambda host: host.manifest.home_assistant.discovery or _left(host, "home_assistant*"),
    ),
}


def _keeps(host: Host) -> bool:
    models, streams = host.workload.models.values(), (host.workload.streams or {}).values()
    return any(spec.collect for spec in models) or any(spec.evidence or host.manifest.http for spec in streams)


def _left(host: Host, pattern: str) -> bool:
    """A feature that has been turned off may have work left in the state folder: events to send, entities to remove."""
    return bool(glob(pattern, root_dir=host.manifest.node.state_dir))  # noqa: PTH207 - pathlib's raises `OSError`
