"""The names that a stream's keys give to its model's classes."""

from inferd.core.model_info import ModelInfo
from inferd.errors import SetupError
from inferd.manifest.problems import quoted
from inferd.manifest.streams import StreamSpec
from inferd.util.spelling import suggestion


class Labels:
    """Classes are named in any letter case or by number. These give the label under which one is reported."""

    def __init__(self, spec: StreamSpec, info: ModelInfo) -> None:
        self._labels = info.labels
        self._known = {label.casefold(): label for label in reversed(info.labels) if label}
        self._new = {new.casefold(): self._known.get(new.casefold(), new) for new in reversed(spec.rename.values())}
        self.rename = {self._own(old, "rename"): self._new[new.casefold()] for old, new in spec.rename.items()}

    def of_model(self, name: str) -> str:
        own = self._own(name, "classes")
        return self.rename.get(own, own)

    def reported(self, name: str, key: str) -> str:
        if name.casefold() in self._new:
            return self._new[name.casefold()]
        if (own := self._own(name, key)) in self.rename:
            raise SetupError(f"`{key}` has {quoted(name)}, which is renamed. Use {quoted(self.rename[own])}.")
        return own

    def behind(self, reported: list[str]) -> tuple[str, ...]:
        """The model's labels that are reported as one of these."""
        own = [label for label in reported if label.casefold() in self._known or label.casefold() not in self._new]
        renamed = [old for old, new in self.rename.items() if new in reported]
        return tuple(dict.fromkeys([label for label in own if label not in self.rename] + renamed))

    def _own(self, name: str, key: str) -> str:
        if name.casefold() in self._known:
            return self._known[name.casefold()]
        if name.isascii() and name.isdigit() and len(name) < 10:
            return (self._labels[int(name)] if int(name) < len(self._labels) else None) or str(int(name))
        known = [*self._known.values(), *self._new.values()]
        fix = suggestion(name, known) if self._known else "Add `labels` to the model, or give class numbers."
        raise SetupError(f"`{key}` has {quoted(name)}, which is not one of the model's labels. {fix}")
