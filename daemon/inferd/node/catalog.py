"""The one path by which models come into service, at start-up, on reload and for a release.

Freeze the files, describe, load, check, swap the table. The old models unload when their last job ends.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from dataclasses import dataclass, field

from inferd.core.bundles import Bundle
from inferd.core.devices import CPU
from inferd.core.host import Workload
from inferd.core.jobs import Caller, Done, Form, Outcome, Submission
from inferd.core.model_info import ModelInfo
from inferd.errors import InferenceError, Status
from inferd.files.bundles import open_bundle
from inferd.manifest.models import ModelSpec
from inferd.node.loaded_model import LoadedModel, check_request
from inferd.node.router import Router
from inferd.node.routes import Route
from inferd.node.supervisor import Supervisor
from inferd.protocol.chain import head_fault, head_trial, then_fault
from inferd.protocol.replies import judge
from inferd.util.backoff import Backoff
from inferd.util.buffers import Payload
from inferd.util.futures import called_back

_BUSY = (Status.OVERLOADED, Status.DEADLINE_EXCEEDED, Status.UNAVAILABLE)  # no verdict on the model


@dataclass
class Staging:
    commit: Callable[[], None]
    router: Router
    routes: Mapping[str, Route]
    failures: dict[str, str] = field(default_factory=dict)
    unplaced: dict[str, str] = field(default_factory=dict)

    def model_info(self, model: str) -> ModelInfo | None:
        return self.routes[model].info if model in self.routes else None

    def submit(self, asked: Submission) -> None:
        self.router.submit(asked, self.routes)


def _models(routes: Mapping[str, Route]) -> list[LoadedModel]:
    return [route.model for route in routes.values() if route.model is not None]


def failure(route: Route) -> str | None:
    """What is wrong with the model itself, on any device."""
    if route.model is None or route.error:
        return route.error
    faults = (it.error if name == CPU.id else f"{name}: {it.error}" for name, it in route.model.failures.items())
    return route.model.fault or next(faults, None)


class Catalog:
    def __init__(self, supervisor: Supervisor, router: Router, committed: Callable[[Workload], None]) -> None:
        self.started = False
        self._supervisor, self._router, self._committed = supervisor, router, committed
        self._turn = asyncio.Lock()
        self._progress = asyncio.Event()

    def progressed(self) -> None:
        self._progress.set()

    @contextlib.asynccontextmanager
    async def stage(self, workload: Workload, only: Collection[str] | None = None) -> AsyncIterator[Staging]:
        """With `only`, the files of other models that are being served are not read again."""
        supervisor, router = self._supervisor, self._router
        async with self._turn:
            routes: dict[str, Route] = {}
            leaving = routes

            def commit() -> None:
                nonlocal leaving
                leaving = dict(router.routes)
                router.swap(routes, workload.release)
                self.started = True
                self._committed(workload)

            try:
                for name, spec in workload.models.items():
                    kept = router.routes.get(name) if only is not None and name not in only else None
                    if kept and kept.model and kept.spec == spec:
                        routes[name], kept.model.users = Route(spec, kept.model), kept.model.users + 1
                    else:
                        routes[name] = await self._route(name, spec)
                for route in routes.values():
                    route.head = routes[route.spec.head].model if route.spec.head in routes else None
                supervisor.prefer(_models(router.routes), _models(routes))
                # At start-up the CPU need not wait for an accelerator, which takes seconds to open.
                while not all(supervisor.settled(model, everywhere=self.started) for model in _models(routes)):
                    self._progress.clear()
                    await self._progress.wait()
                staging = Staging(commit, router, routes)
                for name, route in routes.items():
                    if (route.spec.head or route.spec.then) and route.model:
                        await self._check_chain(routes, name)
                for name, route in routes.items():
                    if why := failure(route):
                        staging.failures[name] = why
                    elif route.model and (absence := supervisor.scheduler.placements[route.model.bundle.id].absence):
                        staging.unplaced[name] = absence.error or ""
                yield staging
            finally:
                for model in _models(leaving):
                    supervisor.let_go(model)
                supervisor.prefer(_models(router.routes), None)

    async def run_checks(self, routes: Mapping[str, Route], names: list[str]) -> dict[str, str]:
        """By model, why it failed a check. One that was too busy to answer, or was replaced, is left out."""
        return {name: fault for name in names if (fault := await self._verdict(routes, name))}

    async def retry_chains(self) -> None:
        """Runs until cancelled. The workers retry every other kind of failed check."""
        backoff = Backoff(4.0, 600.0)
        while True:
            await asyncio.sleep(backoff.next())
            routes = self._router.routes
            if not (
                failed := [name for name, route in routes.items() if route.model and (route.error or route.unchecked)]
            ):
                backoff.reset()
            for name in failed:
                await self._check_chain(routes, name)
                self._supervisor.reconcile()

    async def _check_chain(self, routes: Mapping[str, Route], name: str) -> None:
        """See that a model's `head` takes its vector, that its `then` fits, and that the chain passes its checks."""
        route, tried = routes[name], Outcome(Status.OK)
        if (own := route.model and route.model.info) and (trial := head_trial(name, route.spec, own)):
            tried = await self._try(routes, trial[0], Form.JSON, trial[1])
        misfit = (
            then_fault(route.spec, own, lambda later: routes[later].info if later in routes else None) if own else None
        )
        verdict = head_fault(route.spec, tried) or misfit or await self._verdict(routes, name)
        route.unchecked = verdict is None or not (verdict or (route.info and tried.ok))
        if verdict is not None:
            route.error = verdict or None

    async def _verdict(self, routes: Mapping[str, Route], name: str) -> str | None:
        """Why a check failed, or "" if all passed. None if that cannot be told just now."""
        route, told = routes[name], True
        for number, check in enumerate(route.spec.checks):
            if route.model is None or not route.model.users:  # replaced meanwhile
                return None
            try:
                request = check_request(route.model.bundle, number)
                outcome = await self._try(routes, name, *request)
            except InferenceError as error:
                outcome = Outcome(error.status, str(error))
            if outcome.status in _BUSY:
                told = False
            elif fault := judge(check, outcome):
                return fault
        return "" if told else None

    async def _try(self, routes: Mapping[str, Route], name: str, form: Form, payload: Payload) -> Outcome:
        def submit(done: Done) -> None:
            self._router.submit(Submission(name, form, payload, done, caller=Caller.NODE, flow="checks"), routes)

        return await called_back(submit)

    async def _route(self, name: str, spec: ModelSpec) -> Route:
        try:
            bundle: Bundle = await asyncio.to_thread(open_bundle, name, spec)
        except InferenceError as error:
            return Route(spec, None, str(error))
        return Route(spec, self._supervisor.hold(bundle))
