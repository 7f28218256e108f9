"""A release may not blind a node: a stream that works, and that the release keeps, must go on working.

A camera that goes down by itself says nothing about the release, unless the release chose that camera.
"""

from dataclasses import dataclass, replace

from inferd.core.host import Host, Workload
from inferd.core.stream_view import Counters, StreamView
from inferd.manifest.streams import StreamSpec, source_kind

_FIRST_FRAME_S = 30.0  # for a source that the stream did not have before
_LEAST_FAILURES = 3


@dataclass(frozen=True)
class _Before:
    spec: StreamSpec
    counters: Counters


class KeptStreams:
    """Make it just before the switch."""

    def __init__(self, host: Host, workload: Workload) -> None:
        self._host = host
        self._specs = host.manifest.streams if workload.streams is None else workload.streams
        self._before = {
            name: _Before(view.spec, replace(view.counters))
            for name, view in self._host.streams.items()
            if name in self._specs and view.health == "ok"
        }

    def lost_source(self) -> str | None:
        """What can be told without trying."""
        sources = self._host.manifest.sources
        for name in self._before:
            if source_kind(source := self._specs[name].source) == "name" and source not in sources:
                has = f"It has: {', '.join(sources) or 'none'}."
                return f"stream {name} works here and would stop, since this node has no source `{source}`. {has}"
        return None

    def awaited(self, since_s: float) -> bool:
        """Whether a stream that was given another source has yet to deliver, and still has time to."""
        return since_s < _FIRST_FRAME_S and any(self._moved_in_vain(*each) for each in self._switched())

    def fault(self, last: bool) -> str | None:
        for name, view in self._switched():
            now, then = view.counters, self._before[name].counters
            # Rubbish from a sender counts only against a stream whose settings have changed.
            failures = now.failed - then.failed + now.bad_readings - then.bad_readings
            senders_fault = self._on_mqtt(view.spec) and view.spec == self._before[name].spec
            unanswered = failures >= _LEAST_FAILURES and now.frames == then.frames and not senders_fault
            if not view.runnable or (last and (unanswered or self._moved_in_vain(name, view))):
                return f"stream {name} stopped working: {view.problem or 'nothing came from its source.'}"
        return None

    def _on_mqtt(self, spec: StreamSpec) -> bool:
        named = self._host.manifest.sources.get(spec.source)
        return source_kind(named.url if named else spec.source) == "mqtt"

    def _moved_in_vain(self, name: str, view: StreamView) -> bool:
        before = self._before[name]
        return (
            view.spec.source != before.spec.source
            and view.health != "off"
            and view.counters.frames == before.counters.frames
        )

    def _switched(self) -> list[tuple[str, StreamView]]:
        return [
            (n, view) for n, view in self._host.streams.items() if n in self._before and view.spec == self._specs[n]
        ]
