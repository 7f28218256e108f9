"""The node's parts joined up, as the `Host` that adapters see."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from inferd import __version__
from inferd.core.evidence_view import Evidence
from inferd.core.feature import Feature
from inferd.core.host import Staged, Workload
from inferd.core.model_info import ModelInfo
from inferd.core.stream_view import StreamsView, StreamView
from inferd.manifest.document import Manifest
from inferd.node.catalog import Catalog, failure
from inferd.node.drift import Drift
from inferd.node.logs import RECENT, redact
from inferd.node.metrics import Tallies
from inferd.node.router import Router
from inferd.node.routes import Route
from inferd.node.supervisor import Supervisor
from inferd.protocol.replies import timestamp

log = logging.getLogger(__name__)
_PATIENCE = 0.9  # of `timeout_ms`: a node that has kept its jobs waiting so long is not serving
_DEVICE_KEYS = ("id", "kind", "usable", "problem", "product")


class Node:
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.features: dict[str, Feature] = {}
        self.evidence: Evidence | None = None
        self._streams: StreamsView | None = None
        self.tallies = Tallies()
        self.supervisor = Supervisor(manifest, self.tallies, self._workers_changed)
        self.requests = Router(self.supervisor, manifest.limits, self.tallies)
        self._drift = Drift(self.model_info)
        self.requests.observe(self._drift.observe)
        self.catalog = Catalog(self.supervisor, self.requests, self._committed)
        self._workload = Workload({}, {})
        self._reports: dict[str, tuple[str, bool]] = {}
        self._logged: set[str] = set()
        self._watchers: list[Callable[[], None]] = []
        self._telling = False
        self._stalls: list[str] = []
        self.restarting = asyncio.Event()

    @property
    def workload(self) -> Workload:
        served = self._workload
        return served if served.streams is not None else Workload(served.models, self.manifest.streams, served.release)

    @property
    def crashes(self) -> int:
        return self.supervisor.crashes

    def model_info(self, model: str) -> ModelInfo | None:
        return route.info if (route := self.requests.routes.get(model)) else None

    def servable(self, model: str) -> bool:
        route = self.requests.routes.get(model)
        loaded = route.model if route and not route.error else None
        return loaded is not None and self.supervisor.scheduler.placements[loaded.bundle.id].absence is None

    @property
    def streams(self) -> Mapping[str, StreamView]:
        return self._streams.views() if self._streams else {}

    def add_feature(self, name: str, feature: Feature) -> None:
        self.features[name] = feature
        if isinstance(feature, StreamsView):
            self._streams = feature
        elif isinstance(feature, Evidence):
            self.evidence = feature
        self.changed()

    def stage(self, workload: Workload) -> AbstractAsyncContextManager[Staged]:
        return self.catalog.stage(workload)

    async def run_checks(self) -> dict[str, str]:
        return await self.catalog.run_checks(self.requests.routes, [*self.requests.routes])

    def watch(self, changed: Callable[[], None]) -> None:
        self._watchers.append(changed)

    def changed(self) -> None:
        if not self._telling:
            self._telling = True
            asyncio.get_running_loop().call_soon(self._tell)

    def report(self, key: str, problem: str | None, degrades: bool = True) -> None:
        before = self._reports.pop(key, None)
        if problem is not None:
            self._reports[key] = (redact(problem), degrades)
        if self._reports.get(key) != before:
            self.changed()

    def notices(self) -> list[str]:
        unconfined = {sentence: None for worker in self.supervisor.workers for sentence in worker.unconfined}
        return [*(problem for problem, degrades in self._reports.values() if not degrades), *unconfined]

    def recent_log(self) -> list[str]:
        return [*RECENT]

    def restart(self) -> None:
        self.restarting.set()

    async def watch_progress(self) -> None:
        """Runs until cancelled. A stall is the one problem that no event announces."""
        while True:
            await asyncio.sleep(0.5)
            if (stalls := self._find_stalls()) != self._stalls:
                self._stalls = stalls
                self.changed()

    def info(self) -> dict[str, Any]:
        models = {name: self._model_state(name, route) for name, route in self.requests.routes.items()}
        problems = [f"model {name}: {state['problem']}" for name, state in models.items() if state["problem"]]
        problems += self._find_stalls()
        problems += [problem for problem, degrades in self._reports.values() if degrades]
        devices = self.supervisor.accelerators()
        info = {
            "version": __version__,
            "group": self.manifest.node.group,
            "pools": self.manifest.node.pools,
            "release": self._workload.release,
            "health": "degraded" if problems else "ok",
            "problems": problems + self.notices(),
            "accelerators": [{key: getattr(device, key) for key in _DEVICE_KEYS} for device in devices],
            "models": models,
            "sources": [*self.manifest.sources],
            "streams": {},
        }
        for feature in self.features.values():
            info |= feature.info()
        return info

    def metrics(self) -> dict[str, Any]:
        supervisor = self.supervisor
        heat = {d.id: d.temperature_c for d in supervisor.accelerators() if d.temperature_c is not None}
        metrics: dict[str, Any] = self.tallies.snapshot(supervisor.pids()) | {
            "time": timestamp(time.time()),
            "queue_depth": supervisor.scheduler.queue.depth,
            "open_sessions": len(self.requests.sessions),
            "worker_crashes": supervisor.crashes,
            "accelerator_temperatures_c": heat,
        }
        self._drift.add_to(metrics["models"])
        for feature in self.features.values():
            metrics |= feature.metrics()
        return metrics

    def _find_stalls(self) -> list[str]:
        now, routes, stalls = time.monotonic(), self.requests.routes, []
        if (silent_s := now - self.requests.dispatcher.silent_since) > 1:
            running = [worker.state.jobs[0].timeout_s for worker in self.supervisor.workers if worker.state.jobs]
            usual_s = min((route.spec.timeout_ms / 1000 for route in routes.values()), default=math.inf)
            if silent_s > _PATIENCE * max(running, default=usual_s):
                stalls.append("requests are waiting, and no worker has answered for about `timeout_ms`. See the log.")
        for name, route in routes.items():
            if route.model and now - route.model.placed_at > max(1, _PATIENCE * route.spec.timeout_ms / 1000):
                stalls.append(f"model {name}: it is still waiting for a worker to load it.")
        return stalls

    def _model_state(self, name: str, route: Route) -> dict[str, Any]:
        problem, model = failure(route), route.model
        accelerators: set[str] = set()
        if model is not None and not route.error:
            placement = self.supervisor.scheduler.placements[model.bundle.id]
            accelerators = {worker.device.id for tier in placement.tiers[:1] for worker in tier}
            if placement.absence is not None:
                problem = placement.absence.error
            problem = problem or self.supervisor.absence(model, route.spec.preference()[0])
        return {
            "task": model.info.task if model and model.info else route.spec.task,
            "usable": self.servable(name),
            "accelerators": sorted(accelerators),
            "problem": problem,
        }

    def _workers_changed(self) -> None:
        self.catalog.progressed()
        self.requests.review()
        self.changed()

    def _committed(self, workload: Workload) -> None:
        self._workload = workload
        self.tallies.keep_only(workload.models)
        self._workers_changed()

    def _tell(self) -> None:
        self._telling = False
        problems = self.info()["problems"]
        for problem in problems:
            if problem not in self._logged:
                log.warning("%s", problem, extra={"release": self._workload.release})
        if self._logged and not problems:
            log.info("no problems remain")
        self._logged = set(problems)
        for changed in [*self._watchers]:
            changed()
