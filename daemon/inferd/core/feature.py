"""An optional part of the daemon."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from inferd.manifest.document import Manifest


class Feature(ABC):
    """Each is listed in `node/features.py`."""

    stops_last = False  # others hand it things as they stop

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def stop(self) -> None: ...

    async def settled(self) -> None:  # noqa: B027
        """Returns once it hears what is sent to it. A node waits for that before it says `online`."""

    def reloading(self, fresh: Manifest | None) -> None:  # noqa: B027
        """SIGHUP has come. `fresh` is the manifest as it now stands on disk, unless that has a mistake."""

    def info(self) -> Mapping[str, Any]:
        """Its fields in the node's `info`."""
        return {}

    def metrics(self) -> Mapping[str, Any]:
        """Its fields in the node's `metrics`."""
        return {}
