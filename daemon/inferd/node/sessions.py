"""Sessions: the names that clients give to private executors, and the memory of steps already taken."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass, field

from msgspec.structs import replace

from inferd.core.host import Chains
from inferd.core.jobs import Done, Outcome, Pin, Submission
from inferd.errors import InferenceError, Status, bad_request, excerpt
from inferd.manifest.local import Limits
from inferd.node.metrics import Tallies
from inferd.protocol.routing import Routing

_REMEMBERED_STEPS, _REMEMBERED_BYTES = 256, 1 << 20
_NEVER_RAN = (Status.OVERLOADED, Status.DEADLINE_EXCEEDED, Status.UNAVAILABLE)
_Key = tuple[str, str]  # model, session


@dataclass(slots=True, eq=False)
class _Session:
    pin: Pin
    client: str | None
    idle: asyncio.TimerHandle | None = None
    in_flight: int = 0
    closing: bool = False
    waiting: dict[int, list[Done]] = field(default_factory=dict)  # by step
    replies: OrderedDict[int, Outcome] = field(default_factory=OrderedDict)
    reply_bytes: int = 0
    forgotten: int | None = None  # the highest step whose reply is gone

    def remember(self, step: int, outcome: Outcome) -> None:
        self.replies[step] = outcome
        self.reply_bytes += len(outcome.body)
        while len(self.replies) > _REMEMBERED_STEPS or (self.reply_bytes > _REMEMBERED_BYTES and len(self.replies) > 1):
            oldest, reply = self.replies.popitem(last=False)
            self.reply_bytes -= len(reply.body)
            self.forgotten = oldest if self.forgotten is None else max(oldest, self.forgotten)


class Sessions:
    def __init__(self, requests: Chains, limits: Limits, tallies: Tallies) -> None:
        self._requests, self._limits, self._tallies = requests, limits, tallies
        self._loop = asyncio.get_running_loop()
        self._open: dict[_Key, _Session] = {}
        self._closed: OrderedDict[_Key, _Session] = OrderedDict()  # so that a redelivered close gets its reply

    def __len__(self) -> int:
        return len(self._open)

    def concern(self, routing: Routing, pooled: bool) -> bool:
        """Whether a request belongs to a session."""
        if routing.session is None and (routing.open or routing.close or routing.step is not None):
            raise bad_request("`open`, `close` and `step` need a `session` name.")
        if routing.session is not None and pooled:
            raise bad_request("a session lives on one node, so it cannot go through a pool. Use that node's own topic.")
        return routing.session is not None

    def request(self, asked: Submission, routing: Routing) -> None:
        model, done = asked.model, asked.done
        key, step = (model, routing.session or ""), routing.step
        known = self._open.get(key) or (None if routing.open else self._closed.get(key))
        # Another client's `open` is no repeat, whatever its step.
        if known is not None and step is not None and (not routing.open or routing.client == known.client):
            if step in known.replies:
                return done(known.replies[step])
            if step in known.waiting:
                return known.waiting[step].append(done)
            if known.forgotten is not None and step <= known.forgotten:
                raise bad_request(f"step {step} is too old for its reply to be repeated. Number the steps upwards.")
        session = self._begin(key, routing.client) if routing.open else self._open.get(key)
        if session is None or session.closing:
            raise InferenceError(
                Status.UNKNOWN_SESSION,
                f"session {excerpt(key[1])} is not open: it was closed, idled out, or lost its worker or its model. "
                'Start again with `"open": true`.',
            )
        callers = [done] if step is None else session.waiting.setdefault(step, [done])
        session.in_flight += 1
        session.closing = routing.close

        def finished(outcome: Outcome) -> None:
            session.in_flight -= 1
            if step is not None:
                del session.waiting[step]
                if outcome.status not in _NEVER_RAN:
                    session.remember(step, outcome)
            if routing.open:
                took_ms = outcome.queue_ms + outcome.prepare_ms + outcome.infer_ms
                self._tallies.count("sessions", model, outcome.status, took_ms, outcome.cpu_ms, outcome.memory_mb)
            session.closing &= not routing.close  # a request that is refused changes nothing
            if routing.close if outcome.ok else routing.open:
                self._end(key, session, closed=routing.close)
            elif not session.in_flight and self._open.get(key) is session:
                session.idle = self._loop.call_later(self._limits.session_idle_s, self._end, key, session)
            for caller in callers:
                caller(outcome)

        if session.idle is not None:
            session.idle.cancel()
        return self._requests.submit(replace(asked, done=finished, pin=session.pin))

    def client_left(self, client: str) -> None:
        for key, session in [*self._open.items()]:
            if session.client == client:
                self._end(key, session)

    def drop_lost(self) -> None:
        for key, session in [*self._open.items()]:
            if session.pin.lost:
                self._end(key, session)

    def _begin(self, key: _Key, client: str | None) -> _Session:
        if key in self._open:
            error = bad_request(f"session {excerpt(key[1])} is already open. Close it, or choose another name.")
        elif len(self._open) >= self._limits.max_sessions:
            limit = f"this node has its {len(self._open)} sessions open. Close one, or raise `limits.max_sessions`."
            error = InferenceError(Status.OVERLOADED, limit)
        else:
            self._closed.pop(key, None)
            return self._open.setdefault(key, _Session(self._requests.new_pin(), client))
        self._tallies.count("sessions", key[0], error.status, 0, 0, 0)
        raise error

    def _end(self, key: _Key, session: _Session, closed: bool = False) -> None:
        if self._open.get(key) is session:
            del self._open[key]
            self._requests.release_pin(session.pin)
            if session.idle is not None:
                session.idle.cancel()
            if closed and session.replies:
                self._closed[key] = session
                if len(self._closed) > self._limits.max_sessions:
                    self._closed.popitem(last=False)
