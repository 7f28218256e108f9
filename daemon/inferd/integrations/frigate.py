"""Serves one model as Frigate's zmq detector. Frigate takes any failure for an empty scene, so the node reports it."""

import asyncio
import time
from pathlib import Path

from inferd.core.feature import Feature
from inferd.core.host import Host
from inferd.core.jobs import Outcome, Submission
from inferd.core.model_info import ModelInfo
from inferd.errors import InferenceError, Status, bad_request, too_large
from inferd.integrations import frigate_protocol as protocol
from inferd.integrations.frigate_absence import Absence
from inferd.mqtt.connection import Connection
from inferd.util.client_problem import ClientProblem
from inferd.util.extras import require_extra
from inferd.util.futures import background, called_back

_DEADLINE_MS = 1000.0  # Frigate waits 200 ms unless told otherwise, and then sends a newer picture
_READ_BYTES = 32 << 20  # libzmq hangs up on a larger message unseen, so one just over the node's limit is read
_MOST_AT_ONCE = 32
_BUSY = (Status.OVERLOADED, Status.DEADLINE_EXCEEDED)


class FrigateDetector(Feature):
    def __init__(self, host: Host, control: Connection) -> None:
        require_extra("frigate", "the `frigate` section")
        from inferd.integrations.frigate_socket import DetectorSocket

        assert host.manifest.frigate is not None
        self._host, self._model = host, host.manifest.frigate.model
        self._most_bytes = int(host.manifest.limits.max_payload_mb * 2**20)
        self._fault = ClientProblem(host.report, "frigate_fault", degrades=True)
        self._advice, self._late, self._stranger = (
            ClientProblem(host.report, f"frigate_{kind}") for kind in ("advice", "late", "stranger")
        )
        self._socket = DetectorSocket(host.manifest.frigate, max(self._most_bytes, _READ_BYTES), self._refused)
        self._task: asyncio.Task[None] | None = None
        self._absence = Absence(Path(host.manifest.node.state_dir), host.report)

    async def start(self) -> None:
        self._host.watch(self._check_model)
        self._check_model()
        self._task = background(self._serve(), "frigate")

    async def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
        self._absence.close()
        self._socket.close()

    def _check_model(self) -> None:
        """A release may take the model away. One that is out of service is a problem already."""
        models, info, why = self._host.workload.models, self._host.model_info(self._model), None
        if models and self._model not in models:
            why = "is not served here"
        elif info is not None and info.task != "detect":
            why = f"finds no boxes, as its task is {info.task}"
        self._host.report("frigate_model", why and f"frigate: model {self._model} {why}. Check `frigate.model`.")

    def _refused(self, address: str) -> None:
        self._stranger.happened(f"frigate: refused {address}. If that is Frigate, add it to `frigate.allow`.")

    async def _serve(self) -> None:
        places = asyncio.Semaphore(_MOST_AT_ONCE)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._socket.admit_peers())
            while True:
                await places.acquire()
                answering = group.create_task(self._answer(*await self._socket.receive()))
                answering.add_done_callback(lambda _: places.release())

    async def _answer(self, peer: list[bytes], frames: list[bytes]) -> None:
        began = time.monotonic()
        try:
            answer = await self._respond(frames)
        except InferenceError as error:
            problem = self._late if error.status in _BUSY else self._fault
            problem.happened(f"frigate: Frigate was told that nothing is in view, because {error}")
            await self._socket.send(peer, protocol.NOTHING)
            return
        if not await self._socket.send(peer, answer):
            self._late.happened(
                f"frigate: Frigate had given up on an answer that took {(time.monotonic() - began) * 1000:.0f} ms. "
                "Use a faster model, or raise its `request_timeout_ms`."
            )
        elif len(answer) == len(protocol.NOTHING):
            self._late.mended()

    async def _respond(self, frames: list[bytes]) -> bytes:
        header = protocol.read_header(frames[0] if frames else b"")
        if header.model_request:
            self._absence.asked_for_model()
            return protocol.MODEL_IS_READY
        if header.model_data:
            return protocol.MODEL_IS_REFUSED
        if len(frames) != 2:
            raise bad_request(f"a message has {len(frames)} parts, not a header and a tensor. Check who connects.")
        self._absence.sent_picture()
        if len(frames[1]) > self._most_bytes:
            raise too_large(f"its tensor of {len(frames[1])} bytes is over `limits.max_payload_mb`. Raise the limit.")
        info = self._host.model_info(self._model)
        if info is None or info.task != "detect":
            return protocol.NOTHING  # the node is starting, or says why not
        return await self._detect(header, frames[1], info)

    async def _detect(self, header: protocol.DetectorHeader, tensor: bytes, info: ModelInfo) -> bytes:
        job, submit = protocol.job_of(header, tensor, info), self._host.requests.submit
        outcome: Outcome = await called_back(
            lambda done: submit(Submission(self._model, *job, done, flow="frigate", deadline_ms=_DEADLINE_MS))
        )
        if not outcome.ok:
            raise InferenceError(outcome.status, outcome.error or outcome.status)
        self._fault.mended()
        if advice := protocol.advice(header, info):
            self._advice.happened(f"frigate: {advice}")
        else:
            self._advice.mended()
        return protocol.rows(outcome.result()["detections"])


create = FrigateDetector
