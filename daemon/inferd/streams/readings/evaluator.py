"""Has a model answer every window that it is given, behind live work and in jobs of a few milliseconds."""

import asyncio
import math
from collections.abc import Sequence
from functools import partial

import msgspec

from inferd.core.host import Chains
from inferd.core.jobs import Caller, Form, Inference, Outcome, Submission, Urgency
from inferd.errors import Status
from inferd.streams.plan import Plan
from inferd.streams.readings.sensor import Sensor
from inferd.util.futures import resolve

_JOB_MS, _MOST_IN_A_JOB, _JOBS_AT_ONCE = 10.0, 512, 4
_BATCH_MS, _MOST_IN_A_BATCH = 200.0, 1024
_RETRY_S, _TRIES = 0.5, 3  # of a window on which workers die
_PASSING = (Status.UNAVAILABLE, Status.UNKNOWN_MODEL, Status.OVERLOADED, Status.DEADLINE_EXCEEDED)
_WORTH_ANOTHER_TRY = (Status.WORKER_FAILED, Status.UNKNOWN_SESSION, Status.OUT_OF_MEMORY)


class Evaluator:
    def __init__(self, plan: Plan, chains: Chains, stream: str) -> None:
        self.obstacle: str | None = None  # why windows are waiting for the model
        self._plan, self._chains, self._flow = plan, chains, f"stream {stream}"
        self._cost_ms = _JOB_MS  # of one window
        self._turns = asyncio.Semaphore(_JOBS_AT_ONCE)

    @property
    def batch_length(self) -> int:
        """So many windows are worth giving at once."""
        return max(int(min(_BATCH_MS / self._cost_ms, _MOST_IN_A_BATCH)), _JOBS_AT_ONCE)

    async def answer(self, windows: Sequence[tuple[Sensor, bytes]]) -> list[Inference]:
        """One for each. A sender whose model remembers has its windows run in order, on its own executor."""
        length = max(int(min(_JOB_MS / self._cost_ms, _MOST_IN_A_JOB)), 1)
        if self._plan.stateful:
            by_sensor: dict[Sensor, list[int]] = {}
            for at, (sensor, _) in enumerate(windows):
                by_sensor.setdefault(sensor, []).append(at)
            runs: list[Sequence[int]] = [*by_sensor.values()]
        else:
            runs = [range(start, min(start + length, len(windows))) for start in range(0, len(windows), length)]
        answers: dict[int, Inference] = {}

        async def run(places: Sequence[int]) -> None:
            step = 1 if self._plan.remembers else length
            for start in range(0, len(places), step):
                some = places[start : start + step]
                async with self._turns:
                    answered = await self._surely(windows[some[0]][0], [windows[at][1] for at in some])
                answers.update(zip(some, answered, strict=True))

        await (run(runs[0]) if len(runs) == 1 else asyncio.gather(*map(run, runs)))
        return [answers[at] for at in range(len(windows))]

    def release(self, sensor: Sensor) -> None:
        if sensor.pin is not None:
            self._chains.release_pin(sensor.pin)
            sensor.pin = None

    async def _surely(self, sensor: Sensor, windows: Sequence[bytes]) -> list[Inference]:
        """A window that the model cannot take costs no other its answer."""
        tries = 0
        while True:
            inferences, outcome = await self._submit(sensor, windows)
            self.obstacle = f"its readings wait, since {outcome.error}" if outcome.status in _PASSING else None
            if outcome.ok:
                self._cost_ms = max((outcome.prepare_ms + outcome.infer_ms) / len(windows), self._cost_ms / 8, 1e-3)
                return inferences
            if self.obstacle:
                await asyncio.sleep(_RETRY_S)
            elif half := len(windows) // 2:
                return await self._surely(sensor, windows[:half]) + await self._surely(sensor, windows[half:])
            elif outcome.status not in _WORTH_ANOTHER_TRY or (tries := tries + 1) == _TRIES:
                return [Inference(self._plan.spec.model, None, outcome)]

    async def _submit(self, sensor: Sensor, windows: Sequence[bytes]) -> tuple[list[Inference], Outcome]:
        plan = self._plan
        if plan.stateful and (sensor.pin is None or sensor.pin.lost):
            self.release(sensor)
            sensor.pin = self._chains.new_pin()
        ended: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        inferences: list[Inference] = []
        payload = msgspec.msgpack.encode([*map(msgspec.Raw, windows)])
        asked = Submission(plan.spec.model, Form.WINDOWS, payload, partial(resolve, ended), plan.options, math.inf)
        asked.pin, asked.urgency, asked.caller, asked.flow = sensor.pin, Urgency.BACKLOG, Caller.STREAM, self._flow
        asked.inferred = inferences.append
        self._chains.submit(asked)
        outcome = await ended
        of_head = (each.outcome for each in inferences if each.outcome.status in (*_PASSING, *_WORTH_ANOTHER_TRY))
        return inferences, next(of_head, outcome)
