"""Times a model on the daemon's own scheduler and workers, with no broker."""

import asyncio
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter, process_time

from inferd.core.host import Workload
from inferd.core.jobs import Outcome
from inferd.errors import InferenceError, Status, model_error
from inferd.manifest.document import Manifest
from inferd.node.discovery import scan_devices
from inferd.node.state import Node
from inferd.protocol.chain import members
from inferd.util.futures import called_back

Requests = Sequence[tuple[str, bytes]]  # each with the name of its file
_IN_FLIGHT = 4  # for each worker; enough that none waits for the next
_WARM_UP = 0.15  # of a spell's time, in which the workers settle their threads and batches


@dataclass
class Spell:
    """The requests of one way of asking."""

    in_flight: int
    seconds: float = 0.0
    cpu_s: float = 0.0
    total_ms: list[float] = field(default_factory=list)
    prepare_ms: float = 0.0
    infer_ms: float = 0.0
    accelerators: set[str] = field(default_factory=set)

    def add(self, outcome: Outcome, total_s: float) -> None:
        self.total_ms.append(total_s * 1000)
        self.cpu_s += outcome.cpu_ms / 1000
        self.accelerators.add(outcome.accelerator or "")
        self.prepare_ms += outcome.prepare_ms
        self.infer_ms += outcome.infer_ms


@dataclass
class Measured:
    optimized: bool
    problems: list[str]
    lone: Spell
    loaded: Spell


async def measure(manifest: Manifest, name: str, requests: Requests, seconds: float) -> Measured:
    node, models = Node(manifest), members(manifest.models, name)
    try:
        node.supervisor.reconcile()
        if any(each.preference() != ("cpu",) for each in models.values()):
            await scan_devices(manifest.accelerators, node.supervisor.devices_found)
        for workload in (Workload({}), Workload(models)):  # only a second one waits for the accelerators to open
            async with node.stage(workload) as staged:
                if faults := [*staged.failures.values(), *staged.unplaced.values()]:
                    raise model_error(faults[0])
                staged.commit()
        # What a queue holds is always taken, however few jobs the workers have room for.
        room = min(
            manifest.limits.queue_length, manifest.limits.queue_mb * 2**20 / max(len(r) + 1 for _, r in requests)
        )
        spells = []
        for in_flight in (1, max(1, int(min(_IN_FLIGHT * len(node.supervisor.workers), room)))):
            await _spell(node, name, requests, in_flight, seconds * _WARM_UP)
            spells.append(await _spell(node, name, requests, in_flight, seconds))
        info = node.model_info(name)
        return Measured(bool(info and info.optimized), node.info()["problems"], *spells)
    finally:
        await node.supervisor.stop()


async def _spell(node: Node, name: str, requests: Requests, in_flight: int, seconds: float) -> Spell:
    """Every file is asked at least once. The first failure ends it."""
    spell, numbers = Spell(in_flight), itertools.count()
    began, cpu_s = perf_counter(), process_time()

    async def ask() -> None:
        while (number := next(numbers)) < len(requests) or perf_counter() - began < seconds:
            file, payload = requests[number % len(requests)]
            asked = perf_counter()
            outcome = await called_back(partial(node.requests.request, name, payload))
            if not outcome.ok:
                raise InferenceError(Status(outcome.status), f"{file}: {outcome.error}")
            spell.add(outcome, perf_counter() - asked)

    await asyncio.gather(*(ask() for _ in range(in_flight)))
    spell.seconds = perf_counter() - began
    spell.cpu_s += process_time() - cpu_s
    return spell
