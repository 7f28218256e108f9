"""The worker's two loops: one for the CPU, and one that keeps a device busy. Both answer in the order asked."""

import os
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from time import perf_counter
from typing import TYPE_CHECKING

from inferd.core.jobs import MOST_JOINED
from inferd.engine.engine import Answered, Engine, Prepared
from inferd.ipc.messages import Command, Describe, EndSession, Load, Run, RunReport, Unload
from inferd.ipc.parent import ParentSocket
from inferd.runtimes.base import Accelerator
from inferd.worker.borrowed import BorrowedFiles

if TYPE_CHECKING:
    from concurrent.futures import Future

_HOLD_S = 0.00015  # how long an answer may wait for others to join it. Any longer, and the daemon waits idle
_PREPARERS = max(1, min(3, len(os.sched_getaffinity(0))))


def depth(accelerator: Accelerator) -> int:
    return accelerator.depth if accelerator.on_host else accelerator.depth + _PREPARERS


def serve(daemon: ParentSocket[Command], engine: Engine) -> None:
    """Serve until `EOFError` or `DeviceError`."""
    if engine.accelerator.on_host:
        _serve_on_host(daemon, engine)
    else:
        _DeviceLoop(daemon, engine).serve()


def _obey(daemon: ParentSocket[Command], engine: Engine, files: BorrowedFiles, order: Command) -> None:
    if isinstance(order, Describe | Load):
        daemon.send(files.report(order.bundle, isinstance(order, Describe)))
    elif isinstance(order, Unload):
        files.unload(order.model)
    elif isinstance(order, EndSession):
        engine.end_session(order.session)


def _serve_on_host(daemon: ParentSocket[Command], engine: Engine) -> None:
    with suppress(OSError):  # so that waking this worker does not preempt the daemon in the middle of a batch
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    files = BorrowedFiles(engine)
    while True:
        messages = daemon.receive()
        last = len(messages) - 1
        daemon.expects_more = False
        since = before = perf_counter() if last else 0.0
        joined: deque[Answered] = deque()
        for at, (order, body) in enumerate(messages):
            if type(order) is not Run:
                _obey(daemon, engine, files, order)
                continue
            may_join = at < last and not joined and order.model in engine.models and engine.models[order.model].batches
            if may_join and len(waiting := _alike(messages[at:])) > 1:
                joined += engine.run_together(waiting)
            done, result = joined.popleft() if joined else engine.run(order, body)
            done.job, daemon.expects_more = order.job, order.lone
            if at < last:
                # A write wakes the daemon, which costs more than a tiny job. Wait only for a job just like this one.
                following, its_body = messages[at + 1]
                now = perf_counter()
                alike = type(following) is Run and following.model == order.model and len(its_body) <= 2 * len(body)
                if joined or (alike and done.error is None and (now - since) + (now - before) < _HOLD_S):
                    daemon.defer(done, result)
                    before = now
                    continue
                since = before = now
            daemon.send(done, result)
        engine.accelerator.idle()


def _alike(messages: Sequence[tuple[Command, memoryview]]) -> list[tuple[Run, memoryview]]:
    """The jobs at the front that are for one model, outside any session."""
    jobs: list[tuple[Run, memoryview]] = []
    for order, body in messages[:MOST_JOINED]:
        if type(order) is not Run or order.session or (jobs and order.model != jobs[0][0].model):
            break
        jobs.append((order, body))
    return jobs


class _DeviceLoop:
    """A thread reads orders and hands runs to the preparers. This one alone touches the device, and answers."""

    def __init__(self, daemon: ParentSocket[Command], engine: Engine) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._daemon, self._engine = daemon, engine
        self._preparers = ThreadPoolExecutor(_PREPARERS)
        self._orders: SimpleQueue[tuple[Command, bytes, Future[Prepared | Exception | None] | None] | None] = (
            SimpleQueue()
        )
        self._submitted: deque[Prepared] = deque()

    def serve(self) -> None:
        Thread(target=self._read, daemon=True).start()
        engine, files = self._engine, BorrowedFiles(self._engine)
        while True:
            while self._submitted and self._orders.empty():
                self._collect()
            if (received := self._orders.get()) is None:
                self._drain()
                raise EOFError
            order, body, preparing = received
            if preparing is None or not isinstance(order, Run):
                self._drain()
                _obey(self._daemon, engine, files, order)
                continue
            work = preparing.result()
            if work is None or (isinstance(work, Prepared) and work.model is not engine.models.get(order.model)):
                self._drain()
                self._answer(order, *engine.run(order, body))
            elif isinstance(work, Exception):
                self._refuse(order, work)
            elif error := engine.submit(work):
                self._refuse(order, error)
            else:
                self._submitted.append(work)
                if len(self._submitted) >= engine.accelerator.depth:
                    self._collect()
            del received, body, preparing, work  # an idle worker holds no picture

    def _read(self) -> None:
        try:
            while True:
                for order, view in self._daemon.receive():
                    body = bytes(view)
                    preparing = (
                        self._preparers.submit(self._engine.prepare, order, body) if type(order) is Run else None
                    )
                    self._orders.put((order, body, preparing))
        except EOFError:
            pass
        finally:
            self._orders.put(None)

    def _collect(self) -> None:
        work = self._submitted.popleft()
        self._answer(work.job, *self._engine.collect(work))

    def _drain(self) -> None:
        while self._submitted:
            self._collect()

    def _refuse(self, order: Run, error: Exception) -> None:
        self._drain()
        self._answer(order, *self._engine.failed(error))

    def _answer(self, order: Run, done: RunReport, result: bytes) -> None:
        done.job = order.job
        self._daemon.send(done, result)
