"""A requester on a thread of its own, for callers that block."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable, Coroutine, Generator, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from inferd.client.events import EventReader
from inferd.client.frames import FrameRequester
from inferd.client.requester import Requester, settle, unavailable
from inferd.errors import InferenceError
from inferd.manifest.local import MqttSpec
from inferd.protocol.frames import is_frame

T = TypeVar("T")
# Failures reach the caller as exceptions. A program that sets up logging hears of reconnects as well.
logging.getLogger("inferd.mqtt").addHandler(logging.NullHandler())


class BlockingRequester:
    """Safe to use from any number of threads. Every future that it gives ends within `timeout_s`."""

    def __init__(self, mqtt: MqttSpec, node: str | None, pool: str | None, timeout_s: float) -> None:
        self._requester = Requester(mqtt, node, pool, timeout_s)
        self._frames = FrameRequester(self._requester)
        self.client, self.allow_session = self._requester.client, self._requester.allow_session
        self._closed, self._closing = False, threading.Lock()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="inferd-client", daemon=True)
        self._thread.start()
        try:
            self._call(self._requester.open)
        except BaseException:
            self.close()
            raise

    def send(self, model: str, payload: bytes, read: Callable[[bytes], T]) -> Future[T]:
        """A future of `read(reply)`."""

        def finish(reply: bytes | InferenceError) -> None:
            try:
                future.set_result(settle(reply, read))
            except InferenceError as error:
                future.set_exception(error)

        self._requester.check_model(model)
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()  # a request cannot be called back
        with self._closing:
            self._check_open()
            self._loop.call_soon_threadsafe(self._requester.send, model, payload, finish)
        return future

    def submit(self, model: str, data: Any, keys: Mapping[str, Any], lent: bool = False) -> Future[dict[str, Any]]:
        """A future of the reply to any input. A frame is copied, unless it is `lent` until then."""
        if not is_frame(data):
            return self.send(model, self._requester.request(model, data, keys), self._requester.python_reply)
        self._requester.check_model(model)
        frame = data if lent else data.copy()
        return self._start(lambda: self._frames.ask(model, frame, keys))

    def ask(self, model: str, data: Any, keys: Mapping[str, Any]) -> dict[str, Any]:
        self._check_may_wait()
        return self.submit(model, data, keys, lent=True).result()

    def abandon(self, model: str, session: str) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed, which frees every session
            self._loop.call_soon_threadsafe(self._requester.abandon, model, session)

    def describe(self, model: str) -> dict[str, Any]:
        return self._call(lambda: self._requester.describe(model))

    def nodes(self) -> list[dict[str, Any]]:
        return self._call(self._requester.nodes)

    def events(self, stream: str | None) -> Generator[dict[str, Any], None, None]:
        """Subscribed by the time it returns."""

        async def subscribe() -> EventReader:
            reader = self._requester.events(stream)
            try:
                await self._requester.subscribed()
            except InferenceError:
                reader.close()
                raise
            return reader

        return self._follow(self._call(subscribe))

    def obstacle(self) -> str | None:
        async def look() -> str | None:
            return self._requester.obstacle()

        return self._call(look)

    def close(self) -> None:
        self._check_may_wait()
        with self._closing:
            if self._closed:
                return
            self._closed = True
        asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _shut_down(self) -> None:
        await self._requester.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    def _follow(self, reader: EventReader) -> Generator[dict[str, Any], None, None]:
        try:
            while (event := self._call(reader.next)) is not None:
                yield event
        except InferenceError:
            if not self._closed:
                raise
        finally:
            with contextlib.suppress(RuntimeError):  # the loop has closed, and the reader with it
                self._loop.call_soon_threadsafe(reader.close)

    def _call(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        self._check_may_wait()
        return self._start(work).result()

    def _start(self, work: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        def finish(task: Future[T]) -> None:
            if task.cancelled():
                future.set_exception(unavailable("the client was closed before the answer came."))
            elif error := task.exception():
                future.set_exception(error)
            else:
                future.set_result(task.result())

        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        with self._closing:
            self._check_open()
            task = asyncio.run_coroutine_threadsafe(work(), self._loop)
        task.add_done_callback(finish)
        return future

    def _check_open(self) -> None:
        if self._closed or not self._thread.is_alive():
            raise unavailable("the client is closed, or was made before a fork. Make a new one.")

    def _check_may_wait(self) -> None:
        if threading.current_thread() is self._thread:
            raise RuntimeError("a future's callback runs on the client's own thread, so it cannot wait. Use `submit`.")
