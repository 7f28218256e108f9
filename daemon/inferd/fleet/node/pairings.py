"""What a release's trial has to compare: for each model and stream, the running viewpoint and the release's. No I/O."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from inferd.core.host import Host, Staged, Workload
from inferd.core.model_info import ModelInfo
from inferd.core.viewpoint import Viewpoint
from inferd.devices.kind import named_kind
from inferd.errors import SetupError
from inferd.manifest.device_kinds import DEVICE_KINDS
from inferd.manifest.models import ModelSpec, ShadowSpec
from inferd.protocol.chain import members

NEW, UNCHANGED = "no model of this name is running", "it has not changed"
_NO_BEARING = {"shadow": None, "collect": None, "checks": (), "priority": 0, "deadline_ms": None}


class Pairing(NamedTuple):
    old: Viewpoint
    new: Viewpoint
    judged: tuple[str, ...]  # the release's models that answer for any difference


class Pairings:
    def __init__(self, host: Host, workload: Workload, staged: Staged) -> None:
        self._host, self._workload, self._staged = host, workload, staged
        self.by_asker: dict[str, Pairing] = {}
        self.untried: dict[str, str] = {}  # by model: why some of those who ask it cannot be compared
        for name in workload.models:
            if host.model_info(name) is None or not host.servable(name):
                self.untried[name] = NEW
        for asker, old, new in self._viewpoints():
            if judged := self._judged(old, new):
                if why := self._obstacle(old, new):
                    self.untried |= dict.fromkeys(judged, why)
                else:
                    self.by_asker[asker] = Pairing(old, new, judged)

    def _viewpoints(self) -> Iterator[tuple[str, Viewpoint, Viewpoint]]:
        host, running = self._host, self._host.workload.models
        for name in self._workload.models:
            if name not in self.untried:
                yield name, _plain(name, host.model_info(name)), _plain(name, self._staged.model_info(name))
        for name, spec in (host.manifest.streams if self._workload.streams is None else self._workload.streams).items():
            view, info = host.streams.get(name), self._staged.model_info(spec.model)
            if view and view.runnable and info and (old_info := host.model_info(view.spec.model)):
                try:
                    old = view.viewpoint(view.spec, running[view.spec.model], old_info)
                    yield f"stream {name}", old, view.viewpoint(spec, self._workload.models[spec.model], info)
                except SetupError:
                    continue  # its probation says why

    def _judged(self, old: Viewpoint, new: Viewpoint) -> tuple[str, ...]:
        """A stated trial is of all that follows its model. The default one is of what has itself changed."""
        models, running = self._workload.models, self._host.workload.models
        chain = members(models, new.model, new.then)
        changed = {name for name, spec in chain.items() if _served(spec) != _served(running.get(name))}
        if old != new:
            changed.add(new.model)

        def is_judged(name: str) -> bool:
            if not is_stated(models[name]):
                return name in changed and models[name].shadow is not False
            return not changed.isdisjoint(chain if name == new.model else members(models, name))

        return tuple(filter(is_judged, chain))

    def _obstacle(self, old: Viewpoint, new: Viewpoint) -> str | None:
        before, after = self._host.model_info(old.model), self._staged.model_info(new.model)
        if before and after and before.task != after.task:
            return f"its task changes from {before.task} to {after.task}"
        if (before and before.stateful) or (after and after.stateful):
            return "its answers depend on its state"
        if old.inputs != new.inputs or bool(old.zones) != bool(new.zones):
            return "its stream gives it other inputs"
        for kind in (kind for kind in DEVICE_KINDS if named_kind(kind).holds_one_file):
            staying = {None, *(spec.file_for(kind) for spec in self._workload.models.values())}
            if any(spec.file_for(kind) not in staying for spec in self._host.workload.models.values()):
                return f"a {kind.title()} device holds one file at a time"
        return new.untried or old.untried


def is_stated(spec: ModelSpec) -> bool:
    return bool(spec.shadow)


def stated(spec: ModelSpec) -> ShadowSpec:
    return spec.shadow if isinstance(spec.shadow, ShadowSpec) else ShadowSpec()


def _plain(name: str, info: ModelInfo | None) -> Viewpoint:
    return Viewpoint(model=name, thresholds={None: (info and info.threshold) or 0.0})


def _served(spec: ModelSpec | None) -> ModelSpec | None:
    """What decides a model's answers. A release's files are named by their content."""
    return spec and replace(spec, **_NO_BEARING)
