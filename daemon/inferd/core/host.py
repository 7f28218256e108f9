"""What adapters are handed instead of the node: a way to submit work, and a view of its state.

Everything here runs on the daemon's event loop. A `done` callback is called once, perhaps before the call returns.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from inferd.core.jobs import Done, Form, Job, Options, Outcome, Pin, Urgency
from inferd.core.model_info import ModelInfo
from inferd.manifest.document import Manifest
from inferd.manifest.models import ModelSpec
from inferd.manifest.streams import StreamSpec
from inferd.util.buffers import Payload

Observer = Callable[[str, Outcome, float], None]  # model name, outcome, total ms
Tap = Callable[[str, Job, Outcome], None]  # model name, its job, and the final outcome, after any `head`
UNKNOWN_MODEL = "_unknown"  # what observers hear in place of a name that a stranger made up


class Requests(Protocol):
    def request(
        self,
        model: str,
        payload: Payload,
        done: Done,
        *,
        at_least_once: bool = False,
        expiry_s: float | None = None,
        pooled: bool = False,
        skipped_bytes: int = 0,
        backlog_s: float | None = None,
    ) -> None:
        """Serve a request as a client sent it, with the size limit and sessions.

        `backlog_s` marks one that waited at the broker, and says how long it has been here since. It goes behind live
        jobs, is never shed, and has no deadline but one that the request, the manifest or `expiry_s` states.
        """

    def submit(
        self,
        model: str,
        form: Form,
        payload: Payload,
        done: Done,
        *,
        flow: str = "",
        options: Options | None = None,
        deadline_ms: float | None = None,
        pin: Pin | None = None,
        at_least_once: bool = False,
        urgency: Urgency = Urgency.LIVE,
    ) -> None:
        """Run one job on a model, by name. Flows share the workers fairly."""

    def submit_spare(
        self, model: str, form: Form, payload: Payload, done: Done, options: Options | None = None
    ) -> None:
        """Run a job of `Urgency.SPARE`. It ends at once as `overloaded` unless a worker is idle."""

    def new_pin(self) -> Pin:
        """A private executor for one model's jobs. Once it is `lost`, they end as `unknown_session`."""

    def release_pin(self, pin: Pin) -> None: ...

    def client_left(self, client: str) -> None:
        """Free the sessions that a client opened."""

    def observe(self, observer: Observer) -> None:
        """Hear of every request and job as it ends, but for checks and spare jobs."""

    def tap(self, tap: Tap) -> Callable[[], None]:
        """See each job that ended `ok` just before its caller does, while its payload lasts. Gives the way to stop."""


@dataclass(frozen=True)
class Workload:
    """The part of a manifest that a release replaces."""

    models: Mapping[str, ModelSpec]
    streams: Mapping[str, StreamSpec] | None = None  # None keeps the local ones
    release: int = 0


class Staged(Protocol):
    """A workload loaded and checked beside the running one."""

    @property
    def failures(self) -> Mapping[str, str]:
        """By model: why it failed to load, or failed a check, on any accelerator."""

    @property
    def unplaced(self) -> Mapping[str, str]:
        """By model: why it has no accelerator to run on just now."""

    def model_info(self, model: str) -> ModelInfo | None: ...

    def submit_spare(
        self, model: str, form: Form, payload: Payload, done: Done, options: Options | None = None
    ) -> None:
        """As for `Requests`, on the staged model."""

    def commit(self) -> None:
        """Serve it from now on, failures and all. Requests already taken finish on the old models."""


class Feature(Protocol):
    """An optional part of the daemon, listed in `node/features.py`.

    If it has `metrics()`, they join the node's. If it has `connections`, a starting node waits for them to subscribe.
    """

    async def start(self) -> None: ...

    async def stop(self) -> None: ...

    def info(self) -> Mapping[str, Any]:
        """Its fields in the node's `info`."""


class Host(Protocol):
    @property
    def manifest(self) -> Manifest:
        """The local manifest."""

    @property
    def workload(self) -> Workload:
        """What is being served, with its `streams` filled in."""

    @property
    def requests(self) -> Requests: ...

    @property
    def crashes(self) -> int:
        """How many workers have died or hung in the middle of a job."""

    def model_info(self, model: str) -> ModelInfo | None:
        """None for a model that is unknown or has not loaded."""

    def servable(self, model: str) -> bool: ...

    def info(self) -> dict[str, Any]:
        """The payload of `N/info`."""

    def metrics(self) -> dict[str, Any]:
        """The payload of `N/metrics`."""

    def feature(self, name: str) -> Feature | None:
        """Another feature, if it is running."""

    def watch(self, changed: Callable[[], None]) -> None:
        """Call `changed` soon after `manifest`, `workload` or `info` may have changed."""

    def changed(self) -> None:
        """Tell the node that a feature's `info` has changed."""

    def report(self, key: str, problem: str | None, degrades: bool = True) -> None:
        """List a problem in `info` and log it, or with None withdraw it. One that does not degrade is a notice."""

    def notices(self) -> list[str]:
        """Those of `info`'s problems that leave its health `ok`."""

    def recent_log(self) -> list[str]:
        """The latest lines of the log, oldest first."""

    def restart(self) -> None:
        """Finish the work in hand, as for SIGTERM, and then start afresh."""

    def stage(self, workload: Workload) -> AbstractAsyncContextManager[Staged]:
        """Load and check a workload, one at a time. Leaving the block without a commit changes nothing."""

    async def run_checks(self) -> dict[str, str]:
        """Run the served models' checks again as ordinary jobs. Gives the failures by model."""
