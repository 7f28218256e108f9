"""Mistakes in a manifest, and the words for them."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple

from inferd.core.errors import excerpt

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


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is most likely a slip for."""
    word, by_lower = word[:80].lower(), {choice.lower(): choice for choice in choices}
    unfinished = [choice for choice in by_lower if choice.startswith(f"{word}_")]
    close = unfinished[:1] or difflib.get_close_matches(word, by_lower, n=1)
    return by_lower[close[0]] if close else None


def suggestion(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if close := nearest(word, choices):
        return f"Did you mean `{close}`?"
    return f"Use one of: {', '.join(choices[:30])}." if choices else "Add it."


def _plain(step: str) -> str:
    shown = quoted(step)
    return step if step and shown[1:-1] == step else shown
