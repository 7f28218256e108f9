"""Requests whose input is a frame. What an array means depends on the model, so this asks for its description."""

import asyncio
from collections.abc import Mapping
from typing import Any

import msgspec

from inferd.client.requester import Requester
from inferd.core.model_info import TensorInfo
from inferd.errors import InferenceError, Status
from inferd.protocol.frames import is_image

MOST_EXACT_BYTES = 1 << 20  # 640 x 480 travels as it is; 1080p would be 6 MB


class FrameRequester:
    def __init__(self, requester: Requester) -> None:
        self._requester = requester
        self._inputs: dict[str, asyncio.Task[list[TensorInfo] | None]] = {}

    async def ask(self, model: str, frame: Any, keys: Mapping[str, Any]) -> dict[str, Any]:
        deadline = asyncio.get_running_loop().time() + self._requester.timeout_s
        as_tensor = await self._is_tensor(model, frame, keys)
        try:
            return await self._send(model, frame, keys, as_tensor, deadline)
        except InferenceError as error:
            if error.status not in (Status.BAD_REQUEST, Status.TOO_LARGE) or "session" in keys:
                raise
            self._inputs.pop(model, None)  # a release may have changed the model since it was described
            if await self._is_tensor(model, frame, keys) == as_tensor:
                raise
        return await self._send(model, frame, keys, not as_tensor, deadline)

    async def _send(
        self, model: str, frame: Any, keys: Mapping[str, Any], as_tensor: bool, deadline: float
    ) -> dict[str, Any]:
        from inferd.inputs.frames import picture_file

        data = frame if as_tensor else await asyncio.to_thread(picture_file, frame, MOST_EXACT_BYTES)
        return await self._requester.ask(model, self._requester.request(model, data, keys), deadline)

    async def _is_tensor(self, model: str, frame: Any, keys: Mapping[str, Any]) -> bool:
        from inferd.inputs.frames import fills

        if is_image(frame):
            return False
        if keys.get("signature") is not None:
            return True
        if model not in self._inputs:
            self._inputs[model] = asyncio.create_task(self._describe(model))
        inputs = await asyncio.shield(self._inputs[model])
        return inputs is None or fills(frame, inputs)

    async def _describe(self, model: str) -> list[TensorInfo] | None:
        """None if the broker has, or shows, no description. The node then says what is wrong."""
        try:
            return msgspec.convert((await self._requester.describe(model)).get("inputs"), list[TensorInfo])
        except msgspec.ValidationError:
            return None
        except InferenceError as error:
            if error.status == Status.UNKNOWN_MODEL:
                return None
            self._inputs.pop(model, None)
            raise
