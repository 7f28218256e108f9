"""How a stream's keys fill its model's input, and sliding windows over a sender's sound. No I/O and no clock."""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from inferd.core.model_info import ModelInfo
from inferd.core.signals import SignalInput
from inferd.errors import SetupError
from inferd.manifest.streams import StreamSpec, field_specs
from inferd.util.buffers import Payload

PATIENCE_S = 1.0  # a window that has waited this long gives way to a newer one
LONGEST_BURST_S = 15.0  # a signal that comes faster than it was made may wait this much longer
MOST_WAITING_BYTES = 4 << 20
MOST_WINDOW_VALUES = 1 << 20
_TICK_S = 0.001  # the least that a published time tells apart


@dataclass(frozen=True, kw_only=True)
class Windowing:
    length: int  # readings, or samples at `model_rate_hz`
    hop: int  # likewise
    fields: tuple[str, ...] = ()  # none for sound
    takes_rows: bool = False  # a window is one reading, which goes to the model as it is
    transposed: bool = False  # the model takes each field's run whole, one after another
    rate_hz: int = 0  # of bare PCM, or of readings; 0 if that is unknown
    model_rate_hz: int = 0  # to which the worker brings sound
    whole: bool = False  # see `Window`
    lead: int = 0  # see `SignalInput`
    pinned: bool = False  # the worker keeps each sender's frames and front end

    @property
    def hop_s(self) -> float:
        rate_hz = self.model_rate_hz or self.rate_hz
        return self.hop / rate_hz if rate_hz else 0.0


def windowing_for(spec: StreamSpec, info: ModelInfo, on_mqtt: bool = True) -> Windowing | None:
    """None for a stream that takes no windows. Raises `SetupError` if its keys do not fill the model's input."""
    signal = info.signal if info.signal and (info.signal.frame_hop or not spec.fields) else None
    if not (spec.fields or spec.sample_rate_hz or info.takes == "audio"):
        if signal:
            how = "`fields`, and use an mqtt: source" if not on_mqtt else "`fields`"
            raise SetupError(f"model {spec.model} takes a sensor's readings. Add {how}.")
        if spec.window or spec.hop:
            raise SetupError("`window` and `hop` count readings or samples. Add `fields` or `sample_rate_hz`.")
        return None
    windowing = _for_signal(spec, info, signal) if signal else _for_tensor(spec, info)
    if windowing.length * (len(windowing.fields) or 1) > MOST_WINDOW_VALUES:
        raise SetupError(f"a window holds at most {MOST_WINDOW_VALUES:,} values. Use a shorter one.")
    return windowing


def _for_signal(spec: StreamSpec, info: ModelInfo, signal: SignalInput) -> Windowing:
    fields, model = _paths(spec), f"model {spec.model}"
    rate_hz = spec.sample_rate_hz or info.sample_rate_hz or 0
    if (len(fields) or 1) != signal.axes:
        raise SetupError(f"{model} has features for {signal.axes} axes. Name as many `fields`, or set `features.axes`.")
    if fields and info.sample_rate_hz not in (None, rate_hz):
        raise SetupError(f"{model} takes {info.sample_rate_hz} readings a second, not {rate_hz}. Send that rate.")
    if not (signal.length or spec.window):
        raise SetupError(f"{model} leaves the length of a window open. Add `window`.")
    if signal.length and spec.window not in (None, signal.length):
        raise SetupError(f"{model} takes windows of {signal.length} samples, not {spec.window}. Remove `window`.")
    length, model_rate_hz = signal.length or spec.window or 0, 0 if fields else info.sample_rate_hz or rate_hz
    hop = signal.hop or length
    if spec.hop:  # in whole frames, so that windows share them
        grid, asked = signal.frame_hop or 1, spec.hop * model_rate_hz // rate_hz if model_rate_hz else spec.hop
        hop = max(asked // grid, 1) * grid
    return Windowing(
        length=length,
        hop=hop,
        fields=fields,
        rate_hz=rate_hz,
        model_rate_hz=model_rate_hz,
        lead=signal.lead,
        pinned=bool(signal.frame_hop),
    )


def _paths(spec: StreamSpec) -> tuple[str, ...]:
    return tuple(field.path or name for name, field in field_specs(spec))


def _for_inputs(spec: StreamSpec, info: ModelInfo) -> Windowing:
    """Several inputs share one reading's fields in order, or each takes one field's run."""
    sizes, fields = [abs(math.prod(tensor.shape)) for tensor in info.inputs], _paths(spec)
    is_run = len(set(sizes)) == 1 and len(sizes) == len(fields) and all(t.dtype != "string" for t in info.inputs)
    length = 1 if sum(sizes) == len(fields) else sizes[0] if is_run else 0
    if not length or spec.window not in (None, length):
        takes = ", ".join(f"`{tensor.name}` {list(tensor.shape)}" for tensor in info.inputs)
        raise SetupError(
            f"model {spec.model} takes {takes}, which {len(fields)} fields do not fill. Give one for each value, and "
            "no `window`. Name any inputs that carry state in the model's `state`."
        )
    rate_hz = spec.sample_rate_hz or 0
    return Windowing(length=length, hop=spec.hop or length, fields=fields, takes_rows=length == 1, rate_hz=rate_hz)


def _for_tensor(spec: StreamSpec, info: ModelInfo) -> Windowing:
    if len(info.inputs) > 1 and spec.fields:
        return _for_inputs(spec, info)
    if len(info.inputs) != 1:
        raise SetupError(
            f"a window fills one input, but model {spec.model} has {len(info.inputs)}. "
            "Name another, or name those that carry state in its `state`."
        )
    tensor, width = info.inputs[0], len(spec.fields or ()) or 1
    size, stretches = abs(math.prod(tensor.shape)), -1 in (tensor.shape[1:] or tensor.shape)
    takes = f"model {spec.model} takes {list(tensor.shape)}"
    if stretches and spec.window is None:
        raise SetupError(f"{takes}, which leaves the length open. Add `window`.")
    length = spec.window or size // width
    if (length * width % size if stretches else length * width != size) or not length:
        given = f"a window of {length or 1} with {width} {'field' if width == 1 else 'fields'}"
        raise SetupError(f"{takes}, which {given} does not fill. Change `fields` or `window`.")
    if tensor.dtype == "string" and length > 1:
        raise SetupError(f"{takes} as text, of which a window has one reading. Name {size} `fields`.")
    axes = [axis for axis in tensor.shape[len(tensor.shape) > 2 :] if axis != 1]
    return Windowing(
        length=length,
        hop=spec.hop or length,
        fields=_paths(spec),
        takes_rows=bool(spec.fields) and length == 1,
        transposed=len(axes) == 2 and axes[0] == width != axes[1],
        rate_hz=spec.sample_rate_hz or 0,
        model_rate_hz=0 if spec.fields else spec.sample_rate_hz or 0,
        whole="int" in tensor.dtype and tensor.quantization is None,
    )


class _Arrival(NamedTuple):
    end: int  # in all that was ever added
    at: float
    s_a_byte: float  # by which its earlier bytes are older
    due: float  # when it would have come, had the sender kept to the signal's own pace


class Taken(NamedTuple):
    data: bytes
    at: float  # when its last sample was made, as far as can be told
    number: int  # among all windows, from 0
    skipped: int  # just now, for being late


class Windows:
    """Lengths are in bytes. Windows are cut as they are taken, so a burst costs no more than its own size.

    A message ends when it arrives. It began its own length earlier, but never before the last window of the message
    before; and where its length is unknown, it began when that message came.
    """

    def __init__(self, length: int, hop: int, bytes_a_second: float = 0.0, lead: bytes = b"") -> None:
        self._length, self._hop, self._bytes_a_second = length, hop, bytes_a_second
        self._buffer = bytearray(lead)
        self._start, self._end = 0, len(lead)  # in all that was ever added: of the next window, and of the data
        self._arrivals: deque[_Arrival] = deque()  # those that complete a window
        self._complete = 0  # windows that wait
        self._added_at: float | None = None
        self._due = self._completed_at = self._taken_at = -math.inf

    def __len__(self) -> int:
        return self._complete

    def add(self, data: Payload, now: float) -> int:
        """Gives how many windows were skipped to make room."""
        size, before = len(data), self._complete
        self._buffer += data[max(self._start - self._end, 0) :]  # a hop may be longer than a window
        self._end += size
        self._complete = self._complete_by(self._end)
        lasts_s = size / self._bytes_a_second if self._bytes_a_second else 0.0
        self._due = min(max(self._due, now) + lasts_s, now + LONGEST_BURST_S)
        if self._complete > before:
            if not self._bytes_a_second and self._added_at is not None:
                lasts_s = now - self._added_at
            s_a_byte = max(min(lasts_s, now - self._completed_at) / size, _TICK_S / self._hop)
            self._arrivals.append(_Arrival(self._end, now, s_a_byte, self._due))
            self._completed_at = now - (self._end - self._start - self._length) % self._hop * s_a_byte
        self._added_at = now
        is_full = len(self._buffer) > MOST_WAITING_BYTES
        return (self._skip(self._complete_by(self._end - MOST_WAITING_BYTES)) if is_full else 0) + self._skip_stale(now)

    def take(self, now: float) -> Taken:
        skipped = self._skip_stale(now)
        arrival = self._arrivals[0]
        at = arrival.at - (arrival.end - self._start - self._length) * arrival.s_a_byte
        self._taken_at = max(at, min(self._taken_at + _TICK_S, now + _TICK_S))
        taken = Taken(bytes(self._buffer[: self._length]), self._taken_at, self._start // self._hop, skipped)
        self._advance(1)
        return taken

    def _complete_by(self, end: int) -> int:
        return max((end - self._start - self._length) // self._hop + 1, 0)

    def _skip_stale(self, now: float) -> int:
        skipped = 0
        while self._complete > 1 and now - self._arrivals[0].due > PATIENCE_S:
            skipped += self._skip(self._complete_by(self._arrivals[0].end))
        return skipped

    def _skip(self, count: int) -> int:
        count = max(min(count, self._complete - 1), 0)
        self._advance(count)
        return count

    def _advance(self, count: int) -> None:
        del self._buffer[: count * self._hop]
        self._start += count * self._hop
        self._complete -= count
        while self._arrivals and self._arrivals[0].end < self._start + self._length:
            self._arrivals.popleft()
