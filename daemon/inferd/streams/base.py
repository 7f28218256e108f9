"""What every entry of `streams` has on a node, whatever it watches."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any
from urllib.parse import urlsplit

from inferd.core.model_info import ModelInfo
from inferd.core.stream_view import Answering, Counters, Still, Trend
from inferd.core.viewpoint import Viewpoint
from inferd.errors import SetupError
from inferd.manifest.models import ModelSpec
from inferd.manifest.streams import StreamSpec, source_kind
from inferd.mqtt.connection import Connection
from inferd.streams.events import Event, Origin
from inferd.streams.plan import Plan, make_plan
from inferd.streams.services import Services


def shown(source: str) -> str:
    """A URL keeps only its host and port: cameras also take passwords in the path and the query."""
    if source_kind(source) != "url":
        return source
    parts = urlsplit(source)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def refused_subscription(connection: Connection, topic_filter: str) -> str | None:
    if connection.granted(topic_filter) is not False:
        return None
    return f"the broker refused a subscription to {topic_filter}. Check its ACL."


def _add(sums: dict[str, Any], counts: Mapping[str, Any]) -> None:
    for key, count in counts.items():
        if isinstance(count, dict):
            _add(sums.setdefault(key, {}), count)
        else:
            sums[key] = sums.get(key, 0) + count


class BaseStream(ABC):
    """A `StreamView`."""

    def __init__(self, name: str, plan: Plan, services: Services, before: "BaseStream | None") -> None:
        self.plan, self.spec = plan, plan.spec
        self._idle = ("off", None) if plan.off else plan.obstacle
        self.health, self.problem = self._idle or ("starting", None)
        self.degrades = self.health == "failed"
        self._services, self._origin = services, Origin(name, shown(self.spec.source))
        self._counters: Counters = before.counters + Counters() if before else Counters()

    @property
    def runnable(self) -> bool:
        return self.plan.obstacle is None

    @property
    def answering(self) -> Answering:
        return "places" if self.plan.answers else "tracks" if self.plan.then else None

    @property
    def notice(self) -> str | None:
        return self.plan.notice

    @property
    def counters(self) -> Counters:
        return self._counters

    def trend(self, sender: str | None = None) -> Trend | None:
        return self._services.trends.get(self._origin.stream, {}).get(sender)

    def labels(self) -> Sequence[str]:
        return self.plan.labels

    def info(self) -> dict[str, Any]:
        source = self._origin.source
        return {"source": source, "model": self.spec.model, "health": self.health, "problem": self.problem}

    def metrics(self) -> dict[str, Any]:
        """With the sums of its senders' line totals, zones and rules."""
        metrics, spec = asdict(self.counters), self.spec
        for state in self.states().values() if spec.lines or spec.zones or spec.rules else ():
            _add(metrics, {key: state[key] for key in ("lines", "zones", "rules") if state.get(key)})
        return metrics

    async def still(self, sender: str | None = None) -> Still | None:
        return None

    def viewpoint(self, spec: StreamSpec, model: ModelSpec, info: ModelInfo) -> Viewpoint:
        if (source := self.plan.source) is None:
            raise SetupError("it has no source here.")
        plan = make_plan(spec, source, source_kind(source.url) == "mqtt", model, info)
        untried = "it has a baseline to learn" if spec.baseline_s else None
        return Viewpoint(
            model=spec.model,
            options=plan.options,
            then=plan.then or None,
            zones=tuple(spec.zones) if plan.reads_zones else (),
            thresholds={None: plan.filters.threshold, **plan.filters.thresholds},  # type: ignore[dict-item]
            takes_regions=plan.model_size is not None,
            inputs=(spec.source, plan.takes, spec.fields, plan.windowing and replace(plan.windowing, hop=0)),
            filters=plan.filters,
            sift=plan.filters.sift,
            untried="its answers depend on its state" if plan.stateful else untried,
        )

    async def frame(self, sender: str | None = None) -> bytes | None:
        return None

    def look_again(self) -> None:  # noqa: B027
        """A new model may see a still scene differently."""

    @abstractmethod
    def counters_of(self, sender: str | None) -> Counters: ...

    @abstractmethod
    def states(self) -> Mapping[str | None, Mapping[str, Any]]: ...

    @abstractmethod
    def latest(self, sender: str | None = None) -> Mapping[str, Any] | None: ...

    @abstractmethod
    def standing(self) -> Iterable[Event]:
        """How each rule stands, as events that are not numbered."""

    @abstractmethod
    def tell_state(self) -> None:
        """A store has been read that could not be at first."""

    @abstractmethod
    def tick(self, now: float) -> None: ...

    @abstractmethod
    def close(self, health: str = "ended") -> None: ...
