"""Mistakes in a manifest, and the words for them."""

from collections.abc import Iterable
from typing import NamedTuple

from inferd.errors import excerpt

Key = tuple[str | int, ...]  # the way to a value: ("models", "objects", "checks", 0, "input")


class Problem(NamedTuple):
    file: str
    line: int | None
    key: Key
    message: str  # the cause, then the fix

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        steps = "".join(f"[{step}]" if isinstance(step, int) else f".{_plain(step)}" for step in self.key)
        return ": ".join(filter(None, (place, steps[1:], self.message)))


class ManifestError(Exception):
    """A manifest cannot be used. `str()` gives one problem a line; commands exit 2."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: problem.line or 0)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def quoted(text: str) -> str:
    """Somebody's text for a message, without the parts of a URL that can hold a password."""
    scheme, slashes, _ = text.partition("://")
    if slashes:
        return excerpt(f"{scheme}://...")
    return excerpt(f"...@{text.rpartition('@')[2]}" if "@" in text else text)


def _plain(step: str) -> str:
    shown = quoted(step)
    return step if step and shown[1:-1] == step else shown
