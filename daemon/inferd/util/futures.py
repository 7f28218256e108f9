"""From a callback to something that can be awaited, and tasks that nobody awaits."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
DIED = "a background task has died"


def resolve(future: "asyncio.Future[T]", value: T) -> None:
    """Give a future its result, unless it has one or its waiter has gone."""
    if not future.done():
        future.set_result(value)


def called_back(start: Callable[[Callable[[T], None]], object]) -> "asyncio.Future[T]":
    """Call `start` with a callback. The future holds the first value that the callback is given."""
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    start(partial(resolve, future))
    return future


def background(work: Coroutine[Any, Any, T], name: str) -> "asyncio.Task[T]":
    """Start a task that nobody awaits. If it raises, the loop's exception handler hears at once, and a daemon exits."""

    def ended(task: "asyncio.Task[T]") -> None:
        if not task.cancelled() and (error := task.exception()):
            task.get_loop().call_exception_handler({"message": DIED, "exception": error, "task": task})

    task = asyncio.create_task(work, name=name)
    task.add_done_callback(ended)
    return task


async def is_set_within(event: asyncio.Event, timeout_s: float) -> bool:
    """Unlike `asyncio.wait_for` on Python 3.11, this never swallows a cancellation."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    return event.is_set()
