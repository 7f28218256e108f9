"""`collect`: keeps the inputs that a model is unsure of, at a bounded rate and without near-duplicates."""

import asyncio
import logging
import secrets
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct

from inferd.core.evidence_view import CollectedSample
from inferd.core.host import Host
from inferd.core.jobs import Box, Caller, Form, Inference, Options, Outcome, Submission, spare
from inferd.evidence.file import SAMPLE, Record, RecordFile
from inferd.evidence.messages import Compare, Opened
from inferd.evidence.opening import Opener
from inferd.evidence.store import EvidenceStore
from inferd.manifest.models import CollectSpec
from inferd.protocol.replies import findings
from inferd.util.futures import background

log = logging.getLogger(__name__)
_HOUR_S = 3600.0
_COMPARED = 256  # a model's latest samples, which a new one must not repeat
_MOST_WAITING, _MOST_WAITING_BYTES = 256, 32 << 20
_STREAM_PAUSE_S, _LONGEST_STREAM_PAUSE_S = 0.25, 8.0  # a stream's sample costs a JPEG, so a still scene is seldom asked
_RERUN_SHARE, _RERUN_BURST_S = 0.05, 2.0  # of one worker's time


class SampleDetails(Struct):
    """A sample's `details` in the store."""

    sample: CollectedSample  # without its data and its number
    thumbprint: bytes
    boxes: list[Box]


read_details = msgspec.msgpack.Decoder(SampleDetails).decode


@dataclass(slots=True)
class _History:
    """What has been kept for one model."""

    times: deque[float] = field(default_factory=deque)  # within the last hour, on the monotonic clock
    latest: deque[tuple[bytes, list[Box]]] = field(default_factory=lambda: deque(maxlen=_COMPARED))
    loaded: bool = False  # with what the store holds from before this start
    pause_s: float = _STREAM_PAUSE_S
    paused_until: float = 0.0

    def has_room(self, spec: CollectSpec) -> bool:
        while self.times and time.monotonic() - self.times[0] >= _HOUR_S:
            self.times.popleft()
        return len(self.times) < spec.per_hour


class Collector:
    def __init__(self, host: Host, store: EvidenceStore) -> None:
        self.kept = self.duplicates = 0
        self._host, self._store = host, store
        self._histories: dict[str, _History] = {}
        self._waiting: deque[tuple[str, Form, bytes, Outcome]] = deque()
        self._waiting_bytes = 0
        self._arrived = asyncio.Event()
        self._rerun_at = 0.0  # by when the reruns so far have been paid for
        self._stop_sampling: Callable[[], None] | None = None
        self._opener = Opener()
        self._task = background(self._run(), "collector")
        host.watch(self._reconcile)
        self._reconcile()

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        self._opener.close()

    def wants(self, model: str, outcome: Outcome) -> bool:
        """For a stream's result."""
        if (spec := self._spec(model)) is None or not _in_band(spec, outcome):
            return False
        history, now = self._histories[model], time.monotonic()
        if now < history.paused_until:
            return False
        history.paused_until = now + history.pause_s
        return True

    def offer(self, model: str, form: Form, payload: bytes, outcome: Outcome) -> None:
        if len(self._waiting) < _MOST_WAITING and self._waiting_bytes < _MOST_WAITING_BYTES:
            self._waiting.append((model, form, payload, outcome))
            self._waiting_bytes += len(payload)
            self._arrived.set()

    def _spec(self, model: str) -> CollectSpec | None:
        """None unless the model collects, and has room this hour."""
        entry, history = self._host.workload.models.get(model), self._histories.get(model)
        return entry.collect if entry and entry.collect and history and history.has_room(entry.collect) else None

    def _reconcile(self) -> None:
        models = [name for name, spec in self._host.workload.models.items() if spec.collect]
        self._histories = {name: self._histories.get(name) or _History() for name in models}
        if models and self._stop_sampling is None:
            self._stop_sampling = self._host.requests.sample(self._sample)
        elif not models and self._stop_sampling is not None:
            self._stop_sampling()
            self._stop_sampling = None

    def _sample(self, asked: Submission, inference: Inference, began: float) -> None:
        """Streams hand over their own inputs, since a frame has yet to be made a file."""
        model, outcome = inference.model, inference.outcome
        if asked.caller is not Caller.CLIENT or (spec := self._spec(model)) is None:
            return
        if _in_band(spec, outcome):
            self.offer(model, asked.form, bytes(asked.payload), outcome)
        elif outcome.summary.score is None and asked.pin is None:
            self._look_below_threshold(model, spec, asked, outcome)

    def _look_below_threshold(self, model: str, spec: CollectSpec, asked: Submission, first: Outcome) -> None:
        """A result hides scores under the model's threshold, and the band may reach lower. An idle worker can tell."""
        info, now = self._host.model_info(model), time.monotonic()
        spent = self._rerun_at > now + _RERUN_BURST_S / _RERUN_SHARE
        if spent or info is None or (info.threshold or 0) <= spec.scores[0]:
            return
        form, payload = asked.form, bytes(asked.payload)

        def done(outcome: Outcome) -> None:
            if _in_band(spec, outcome):
                self.offer(model, form, payload, outcome)

        self._rerun_at = max(self._rerun_at, now) + (first.prepare_ms + first.infer_ms) / 1000 / _RERUN_SHARE
        rerun = spare(model, form, payload, done, Options(threshold=spec.scores[0]))
        asyncio.get_running_loop().call_soon(self._host.requests.submit, rerun)

    async def _run(self) -> None:
        while True:
            while self._waiting:
                model, form, payload, outcome = self._waiting.popleft()
                self._waiting_bytes -= len(payload)
                await self._consider(model, form, payload, outcome)
            self._arrived.clear()
            await self._arrived.wait()

    async def _consider(self, model: str, form: Form, payload: bytes, outcome: Outcome) -> None:
        if (history := self._histories.get(model)) and not history.loaded:
            await self._load(model, history)
        if history is None or (spec := self._spec(model)) is None or (info := self._host.model_info(model)) is None:
            return
        result = outcome.result()
        if "detections" in result:  # a stream also asks for weaker boxes, to support its tracks
            floor = min(spec.scores[0], info.threshold or 0)
            result["detections"] = [found for found in result["detections"] if found["score"] >= floor]
        boxes = [tuple(found["box"]) for found in findings(result) if "box" in found]
        # A small object hardly changes a thumbprint, so it must also be where one was before.
        earlier = [thumbprint for thumbprint, old in history.latest if not boxes or _is_among(boxes[0], old)]
        compared, file = await self._compare(Compare(form, earlier), payload)
        if not file:
            self.duplicates += bool(compared.thumbprint)
            history.pause_s = min(history.pause_s * 2, _LONGEST_STREAM_PAUSE_S)
            return
        now = time.time()
        sample = CollectedSample(
            name=f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}-{secrets.token_hex(4)}",
            model=model,
            model_sha=outcome.model_sha,
            task=info.task,
            labels=info.labels if "detections" in result else (),
            time=now,
            suffix=compared.suffix,
            result=msgspec.json.encode(_without_bulk(result)),
        )
        details = msgspec.msgpack.encode(SampleDetails(sample, compared.thumbprint, boxes))
        self._store.add(Record(SAMPLE, model, None, None, now, details, file))
        history.times.append(time.monotonic())
        history.latest.append((compared.thumbprint, boxes))
        history.pause_s, self.kept = _STREAM_PAUSE_S, self.kept + 1

    async def _load(self, model: str, history: _History) -> None:
        """So that a restart neither renews the hour's allowance nor forgets what has been seen."""

        def stored(file: RecordFile) -> list[SampleDetails]:
            try:
                return [read_details(details) for details in file.sample_details(model, most)]
            except msgspec.DecodeError:
                return []

        spec = self._spec(model)
        most = max(_COMPARED, spec.per_hour if spec else 0)
        latest: list[SampleDetails] = await self._store.read(stored, [])
        for details in reversed(latest):
            history.latest.append((details.thumbprint, details.boxes))
            if 0 <= (age_s := time.time() - details.sample.time) < _HOUR_S:
                history.times.append(time.monotonic() - age_s)
        history.loaded = True

    async def _compare(self, command: Compare, payload: bytes) -> tuple[Opened, bytes]:
        answer = await self._opener.ask(command, payload)
        if not answer[0].thumbprint:
            log.warning("an input could not be opened for `collect`, and was left out")
        return answer


def _in_band(spec: CollectSpec, outcome: Outcome) -> bool:
    return (score := outcome.summary.score) is not None and spec.scores[0] <= score <= spec.scores[1]


def _is_among(box: Box, others: list[Box]) -> bool:
    """Whether the middle of one of the others lies within the box."""
    return any(box[0] <= (o[0] + o[2]) / 2 <= box[2] and box[1] <= (o[1] + o[3]) / 2 <= box[3] for o in others)


def _without_bulk(result: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in result.items() if key not in ("mask", "outputs", "embedding")}
