"""What adapters are handed instead of the node: a way to submit work, and a view of its state.

Everything here runs on the daemon's event loop. A `done` callback is called once, perhaps before the call returns.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from inferd.core.evidence_view import Evidence
from inferd.core.jobs import Done, Inference, Outcome, Pin, Submission
from inferd.core.model_info import ModelInfo
from inferd.core.stream_view import StreamView
from inferd.manifest.document import Manifest
from inferd.manifest.models import ModelSpec
from inferd.manifest.streams import StreamSpec
from inferd.util.buffers import Payload

Observer = Callable[[str, Outcome, float], None]  # model name, outcome, total ms
Sampler = Callable[[Submission, Inference, float], None]  # with when it was submitted, on the monotonic clock
UNKNOWN_MODEL = "_unknown"  # what observers hear in place of a name that a stranger made up


class Chains(Protocol):
    """What a stream needs of whatever runs its models."""

    def submit(self, asked: Submission) -> None:
        """Run a model's chain. All of its models are fixed now, whatever a reload does meanwhile."""

    def new_pin(self) -> Pin:
        """A private executor for one model's jobs. Once it is `lost`, they end as `unknown_session`."""

    def release_pin(self, pin: Pin) -> None: ...


class Requests(Chains, Protocol):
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

    def client_left(self, client: str) -> None:
        """Free the sessions that a client opened."""

    def observe(self, observer: Observer) -> None:
        """Hear how each model ended on each input, but for the node's own checks and trials."""

    def sample(self, sampler: Sampler) -> Callable[[], None]:
        """See each such inference that ended `ok`, while its payload lasts. Gives the way to stop."""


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

    def submit(self, asked: Submission) -> None:
        """As for `Requests`, on the staged models."""

    def commit(self) -> None:
        """Serve it from now on, failures and all. Requests already taken finish on the old models."""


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

    @property
    def streams(self) -> Mapping[str, StreamView]: ...

    @property
    def evidence(self) -> Evidence | None:
        """None on a node that keeps none."""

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
