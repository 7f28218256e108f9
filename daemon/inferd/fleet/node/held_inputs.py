"""A few recent inputs of each model and stream, in memory, so that a release can be tried without waiting for any."""

import asyncio
import contextlib
import time
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec import Raw

from inferd.core.host import Host
from inferd.core.jobs import Caller, Form, Inference, Options, Submission, Summary
from inferd.manifest.models import by_label
from inferd.protocol.chain import members
from inferd.protocol.replies import summarize
from inferd.protocol.routing import UNREADABLE, decode
from inferd.util.futures import background

FEWEST_INPUTS = 5  # for a trial
_MOST_BYTES, _MOST_INPUTS = 8 << 20, 64  # in all, and of one asker
_OVERHEAD_BYTES = 512
_INPUT_EVERY_S, _FRAME_EVERY_S, _FRAMES_AT_FIRST = 2.0, 30.0, 12
_RARE_AHEAD = 16  # inputs with a rare answer may be taken so far ahead of their turn
_REST = 400  # times the cost of finding that an input is held already
_FRAME_LANDS_S = 0.05


@dataclass(slots=True)
class TrialInput:
    asker: str  # a model's name for its clients, or `stream NAME`
    form: Form
    payload: bytes
    options: Options | None


@dataclass(slots=True)
class _Shelf:
    due: float = float("-inf")  # when the next may be taken
    rests_until: float = 0.0
    size: int = 0
    inputs: dict[int, tuple[TrialInput, object]] = field(default_factory=dict)  # with their kinds, the oldest first
    kinds: Counter[object] = field(default_factory=Counter)


def asker_of(asked: Submission) -> str:
    return asked.flow if asked.caller is Caller.STREAM else asked.model


def stream_of(asker: str) -> str | None:
    return asker.partition(" ")[2] or None


class HeldInputs:
    """Each kind of answer gets an equal share, so the one frame with a person outlasts a night of empty ones."""

    def __init__(self, host: Host, changed: Callable[[], None]) -> None:
        """`changed` is called when `models` may have."""
        self._host, self._changed = host, changed
        self._shelves: dict[str, _Shelf] = {}
        self._drawing: dict[str, asyncio.Task[None]] = {}

    def of(self, asker: str) -> list[TrialInput]:
        """The newest first."""
        return [each for each, _ in reversed(self._shelves.get(asker, _Shelf()).inputs.values())]

    def models(self) -> tuple[str, ...]:
        """Those that have enough for a trial."""
        workload, counts = self._host.workload, Counter[str]()
        for asker, shelf in self._shelves.items():
            stream = (workload.streams or {}).get(stream_of(asker) or "")
            for first in (stream.model, *by_label(stream.then).values()) if stream else (asker,):
                counts.update(dict.fromkeys(members(workload.models, first), len(shelf.inputs)))
        return tuple(sorted(name for name, count in counts.items() if count >= FEWEST_INPUTS))

    def forget_absent(self) -> None:
        host = self._host
        for asker in [*self._shelves]:
            view = host.streams.get(stream_of(asker) or "")
            if asker not in host.workload.models and (view is None or view.health == "off"):
                del self._shelves[asker]

    def sample(self, asked: Submission, inference: Inference, began: float) -> None:
        """It sees every inference, so most calls must end at once."""
        shelf = self._shelves.get(asker := asker_of(asked)) or self._shelves.setdefault(asker, _Shelf())
        is_frame = asked.form is Form.FRAME
        every_s = _FRAME_EVERY_S if is_frame else _INPUT_EVERY_S
        if began < shelf.due - _RARE_AHEAD * every_s or began < shelf.rests_until:
            return
        kind = _kind(inference.outcome.summary)
        if began < shelf.due and shelf.kinds.get(kind, 0) >= FEWEST_INPUTS:
            return
        if inference.model != asked.model or asked.pin is not None or asker in self._drawing:
            return
        if is_frame:
            self._drawing[asker] = background(self._take_frame(asker, asked.sender, asked.options), "holding a frame")
        elif not self._take(TrialInput(asker, asked.form, b"", asked.options), asked.payload, kind):
            return
        shelf.due = max(shelf.due, began - (_FRAMES_AT_FIRST if is_frame else _MOST_INPUTS) * every_s) + every_s

    def close(self) -> None:
        for task in self._drawing.values():
            task.cancel()

    async def _take_frame(self, asker: str, sender: str | None, options: Options | None) -> None:
        """As a JPEG, which is a twentieth of the size."""
        try:
            await asyncio.sleep(_FRAME_LANDS_S)
            view = self._host.streams.get(stream_of(asker) or "")
            if view is not None and (still := await view.still(sender)) is not None and asker in self._shelves:
                self._take(TrialInput(asker, Form.FILE, b"", options), still.jpeg, _kind(summarize(dict(still.result))))
        finally:
            del self._drawing[asker]

    def _take(self, taken: TrialInput, payload: Any, kind: object) -> bool:
        shelf, began = self._shelves[taken.asker], time.monotonic()
        if len(payload) > _MOST_BYTES // (FEWEST_INPUTS + 1):
            return True  # it has had its turn
        if (mark := _fingerprint(taken.form, payload)) in shelf.inputs:
            shelf.rests_until = began + _REST * (time.monotonic() - began)
            return False
        taken.payload, shelf.inputs[mark] = bytes(payload), (taken, kind)
        shelf.kinds[kind] += 1
        shelf.size += len(payload) + _OVERHEAD_BYTES
        if len(shelf.inputs) > _MOST_INPUTS:
            _drop_one(shelf)
        while sum(each.size for each in self._shelves.values()) > _MOST_BYTES:
            _drop_one(max(self._shelves.values(), key=lambda each: each.size))
        if len(shelf.inputs) <= FEWEST_INPUTS:
            self._changed()
        return True


def _kind(summary: Summary) -> object:
    label, score = summary.hidden or (summary.label, summary.score)
    return label if (score or 0) >= 0.5 or not label else False, bool(summary.count)


def _drop_one(shelf: _Shelf) -> None:
    """The oldest of the commonest kind."""
    most = max(shelf.kinds.values())
    mark = next(mark for mark, (_, kind) in shelf.inputs.items() if shelf.kinds[kind] == most)
    dropped, kind = shelf.inputs.pop(mark)
    shelf.kinds -= Counter([kind])
    shelf.size -= len(dropped.payload) + _OVERHEAD_BYTES


def _fingerprint(form: Form, payload: Any) -> int:
    """Requests that differ only in such keys as `id` have one input."""
    if form in (Form.JSON, Form.MSGPACK):
        with contextlib.suppress(*UNREADABLE, KeyError):
            keys = decode(form, payload, dict[str, Raw])
            payload = keys["inputs"] if "inputs" in keys else keys["image"]
    return zlib.crc32(payload)
