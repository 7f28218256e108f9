"""The public face of the client, for asyncio. It runs on its caller's event loop."""

import asyncio
import contextlib
import itertools
import os
import secrets
import weakref
from typing import TYPE_CHECKING, Any, Self, Unpack

from inferd.client.api import Input, Reply, RequestKeys, broker_of
from inferd.client.events import EventReader
from inferd.client.frames import FrameRequester
from inferd.client.requester import Requester, unavailable
from inferd.errors import InferenceError, Status
from inferd.protocol.frames import is_frame

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


class AsyncClient:
    """`Client` with coroutines, and the same arguments. Use it in an `async with`, which connects."""

    def __init__(
        self,
        url: str | None = None,
        *,
        node: str | None = None,
        pool: str | None = None,
        config: str | os.PathLike[str] | None = None,
        timeout_s: float = 30.0,
    ) -> None:
        self._settings = broker_of(url, config), node, pool, timeout_s
        self._requester = Requester(*self._settings)
        self._frames: FrameRequester | None = None  # while it is open

    async def infer(self, model: str, data: Input, **keys: Unpack[RequestKeys]) -> Reply:
        """Run a frame, a file's bytes or path, the only input, or a dict of inputs. Many may run at once."""
        return await self._ask(model, data, dict(keys))

    async def describe(self, model: str) -> dict[str, Any]:
        """The model's `task`, `inputs`, `outputs`, `sha256` and `optimized`."""
        self._opened()
        return await self._requester.describe(model)

    async def nodes(self) -> list[dict[str, Any]]:
        """Every node that the broker knows, as `inferd status --json` lists them."""
        self._opened()
        return await self._requester.nodes()

    def events(self, stream: str | None = None) -> "AsyncEvents":
        """The events of one stream or of all, from this call until the client closes. Each comes once."""
        self._opened()
        return AsyncEvents(self._requester, self._requester.events(stream))

    def session(self, model: str) -> "AsyncSession":
        """A private executor of the model. Use it in an `async with`."""
        self._requester.allow_session()
        return AsyncSession(self, model)

    async def close(self) -> None:
        """Free the sessions and disconnect. Requests still in flight fail."""
        if self._frames is not None:
            self._frames = None
            await self._requester.close()

    async def __aenter__(self) -> Self:
        await self.close()
        self._requester = Requester(*self._settings)
        try:
            await self._requester.open()
        except BaseException:
            await self._requester.close()
            raise
        self._frames = FrameRequester(self._requester)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _opened(self) -> FrameRequester:
        if self._frames is None:
            raise unavailable("the client is not open. Use it inside `async with`.")
        return self._frames

    async def _ask(self, model: str, data: Any, keys: dict[str, Any]) -> Reply:
        frames = self._opened()
        if is_frame(data):
            return await frames.ask(model, data.copy(), keys)
        return await self._requester.ask(model, self._requester.request(model, data, keys))


class AsyncEvents:
    """Made by `AsyncClient.events`. A wait that is cancelled, as by a timeout, loses nothing and ends nothing."""

    def __init__(self, requester: Requester, reader: EventReader) -> None:
        self._requester, self._reader, self._subscribed = requester, reader, False
        loop = asyncio.get_running_loop()
        weakref.finalize(self, lambda: loop.is_closed() or loop.call_soon_threadsafe(reader.close))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> dict[str, Any]:
        if not self._subscribed:
            await self._requester.subscribed()
            self._subscribed = True
        if (event := await self._reader.next()) is None:
            raise StopAsyncIteration
        return event

    async def aclose(self) -> None:
        self._reader.close()


class AsyncSession:
    """Made by `AsyncClient.session`. Its methods are those of `Session`."""

    def __init__(self, client: AsyncClient, model: str) -> None:
        self._client, self._model = client, model
        self._name = secrets.token_hex(12)
        self._steps = itertools.count(1)
        self._one_at_a_time = asyncio.Lock()

    async def set_input(self, tensor: int | str, data: "ArrayLike") -> None:
        await self._ask({tensor: data}, invoke=False)

    async def invoke(self, data: "Input | None" = None) -> Reply:
        return await self._ask(data)

    async def get_output(self, tensor: int | str) -> "NDArray[Any]":
        reply = await self._ask(invoke=False, outputs=[tensor], dequantize=False)
        output: NDArray[Any] = next(iter(reply["outputs"].values()))
        return output

    async def reset(self) -> None:
        await self._ask(reset=True, invoke=False)

    async def close(self) -> None:
        try:
            await self._ask(close=True, invoke=False)
        except InferenceError as error:
            if error.status != Status.UNKNOWN_SESSION:
                raise
        except asyncio.CancelledError:
            self._client._requester.abandon(self._model, self._name)
            raise

    async def __aenter__(self) -> Self:
        try:
            await self._ask(open=True, client=self._client._requester.client, invoke=False)
        except BaseException:
            self._client._requester.abandon(self._model, self._name)
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        with contextlib.suppress(InferenceError):  # a node that cannot be told frees the session when it idles
            await self.close()

    async def _ask(self, data: Any = None, **keys: Any) -> Reply:
        async with self._one_at_a_time:
            return await self._client._ask(
                self._model, data, {"session": self._name, "step": next(self._steps), **keys}
            )
