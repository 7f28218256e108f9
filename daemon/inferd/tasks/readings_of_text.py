"""From a reader's probabilities [steps, classes] to its best text."""

import heapq
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from inferd.inputs import Array

_BEAM, _CHOICES = 200, 6  # readings that are followed, and classes at a step
_LEAST_CHOICE, _LEAST_SHARE = 1e-3, 1e-4  # of a step's best class, and of the best reading, for another to be possible
_DOUBT = 0.25  # the power of that share by which a score falls


class Alphabet(NamedTuple):
    characters: Sequence[str]  # by class. Empty for the blank, or for padding
    merges: bool  # CTC's repeats are one character


class _Path(NamedTuple):
    log: float
    text: str
    last: int  # the class of the step before
    kept: tuple[float, ...]  # the probability of each character


def best_text(steps: Array, alphabet: Alphabet, pattern: re.Pattern[str] | None) -> tuple[str | None, float]:
    """The likeliest reading that fits `pattern`, and the mean probability of its characters."""
    best = steps.argmax(axis=1)
    tops = steps[np.arange(len(steps)), best]
    path = _Path(0.0, "", -1, ())
    for number, top in zip(best.tolist(), tops.tolist(), strict=True):
        path = _extended(path, number, alphabet.characters[number], top, 1.0, alphabet.merges)
    if pattern is not None and not pattern.fullmatch(path.text.strip()):
        fitting = (one for one in _paths(steps, tops, alphabet) if one.text and pattern.fullmatch(one.text.strip()))
        if (found := next(fitting, None)) is None:
            return None, 0.0
        path = found
    return path.text.strip(), sum(path.kept) / len(path.kept) * math.exp(path.log * _DOUBT) if path.kept else 0.0


def _paths(steps: Array, tops: Array, alphabet: Alphabet) -> list[_Path]:
    """The likeliest first."""
    paths = [_Path(0.0, "", -1, ())]
    for row, top in zip(steps, tops.tolist(), strict=True):
        likely = np.flatnonzero(row >= top * _LEAST_CHOICE)
        choices = heapq.nlargest(_CHOICES, zip(row[likely].tolist(), likely.tolist(), strict=True))
        ways = [
            (number, spelt, chance, chance / top * cost)
            for chance, number in choices
            for spelt, cost in _spellings(alphabet.characters[number])
        ]
        following: dict[tuple[str, int], _Path] = {}
        for path in paths:
            for way in ways:
                new = _extended(path, *way, alphabet.merges)
                if new.log > following.get((new.text, new.last), _NOTHING).log:
                    following[new.text, new.last] = new
        paths = heapq.nlargest(_BEAM, following.values())
    return paths


_NOTHING = _Path(math.log(_LEAST_SHARE), "", -1, ())


def _spellings(character: str) -> Iterator[tuple[str, float]]:
    """A pattern may leave out spaces and marks, and want capitals."""
    yield character, 1.0
    if character and not character.isalnum():
        yield "", 0.9
    elif character.islower():
        yield character.upper(), 0.9


def _extended(path: _Path, number: int, character: str, chance: float, share: float, merges: bool) -> _Path:
    log = path.log + math.log(max(share, 1e-30))
    if not character or (merges and number == path.last):
        return _Path(log, path.text, number, path.kept)
    return _Path(log, path.text + character, number, (*path.kept, chance))
