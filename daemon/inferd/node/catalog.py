"""The one path by which models come into service, at start-up, on reload and for a release.

Freeze the files, describe, load, check, swap the table. The old models unload when their last job ends.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field

from inferd.core.bundles import Bundle, open_bundle
from inferd.core.errors import InferenceError, Status
from inferd.core.host import Workload
from inferd.core.jobs import Outcome
from inferd.manifest.models import ModelSpec
from inferd.node.holding import Held
from inferd.node.router import Route, Router
from inferd.node.slot import check_request
from inferd.node.supervisor import Supervisor
from inferd.protocol.checks import judge
from inferd.protocol.routing import read_routing

_BUSY = (Status.OVERLOADED, Status.DEADLINE_EXCEEDED, Status.UNAVAILABLE)  # no verdict on the model


@dataclass
class Staging:
    commit: Callable[[], None]
    failures: dict[str, str] = field(default_factory=dict)
    unplaced: dict[str, str] = field(default_factory=dict)


def _helds(routes: Mapping[str, Route]) -> list[Held]:
    return [route.held for route in routes.values() if route.held is not None]


def failure(route: Route) -> str | None:
    """What is wrong with the model itself, on any device."""
    if route.held is None:
        return route.error
    on_devices = (
        fault.error if name == "cpu" else f"{name}: {fault.error}" for name, fault in route.held.failures.items()
    )
    return route.held.fault or next(on_devices, None)


class Catalog:
    def __init__(self, supervisor: Supervisor, router: Router, committed: Callable[[Workload], None]) -> None:
        self.started = False
        self._supervisor, self._router, self._committed = supervisor, router, committed
        self._turn = asyncio.Lock()
        self._progress = asyncio.Event()

    def progressed(self) -> None:
        self._progress.set()

    @contextlib.asynccontextmanager
    async def stage(self, workload: Workload) -> AsyncIterator[Staging]:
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
                    routes[name] = await self._route(name, spec)
                supervisor.prefer(_helds(router.routes), _helds(routes))
                # At start-up the CPU need not wait for an accelerator, which takes seconds to open.
                while not all(supervisor.settled(held, everywhere=self.started) for held in _helds(routes)):
                    self._progress.clear()
                    await self._progress.wait()
                staging = Staging(commit)
                headed = [name for name, route in routes.items() if route.spec.head]
                for name, fault in (await self.run_checks(routes, headed)).items():
                    for held in _helds({name: routes[name]}):
                        supervisor.let_go(held)
                    routes[name] = Route(routes[name].spec, None, fault)
                for name, route in routes.items():
                    if why := failure(route):
                        staging.failures[name] = why
                    elif route.held and (absence := supervisor.scheduler.placings[route.held.bundle.id].absence):
                        staging.unplaced[name] = absence.error or ""
                yield staging
            finally:
                for held in _helds(leaving):
                    supervisor.let_go(held)
                supervisor.prefer(_helds(router.routes), None)

    async def run_checks(self, routes: Mapping[str, Route], names: list[str]) -> dict[str, str]:
        failures = {}
        for name in names:
            route = routes[name]
            for number, check in enumerate(route.spec.checks):
                if route.held is None or not route.held.users:  # replaced meanwhile
                    break
                answered: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
                try:
                    form, payload, _ = read_routing(*check_request(route.held, number))
                except InferenceError as error:
                    answered.set_result(Outcome(error.status, str(error)))
                else:
                    self._router.submit(name, form, payload, _resolver(answered), flow="checks", routes=routes)
                outcome = await answered
                if outcome.status not in _BUSY and (fault := judge(check, outcome)):
                    failures[name] = fault
        return failures

    async def _route(self, name: str, spec: ModelSpec) -> Route:
        try:
            bundle: Bundle = await asyncio.to_thread(open_bundle, name, spec)
        except InferenceError as error:
            return Route(spec, None, str(error))
        return Route(spec, self._supervisor.hold(bundle))


def _resolver(future: "asyncio.Future[Outcome]") -> Callable[[Outcome], None]:
    return lambda outcome: None if future.done() else future.set_result(outcome)
