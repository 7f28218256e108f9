"""A target's past releases, with their notes. It has a signed topic of its own, which no node reads.

So an order keeps the fields that every node knows. Losing the history loses only words.
"""

from collections.abc import Sequence

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import Struct
from msgspec.structs import replace

from inferd.fleet.keys import Keyring
from inferd.fleet.release import Number, Order, order_topic
from inferd.fleet.signing import MOST_BYTES, UNREADABLE, Purpose, Refused

_HISTORY = Purpose("history", "inferd fleet deploy")
_MOST_ENTRIES, _MOST_CHANGES, _LONGEST_CHANGE = 100, 8, 200


class PastRelease(Struct, frozen=True, kw_only=True):
    release: Number
    content: str = ""
    time: str | None = None  # of its first signing
    key: str | None = None
    outcome: str | None = None  # of the last command that followed it
    note: str | None = None
    restores: Number | None = None  # the release that it is a rollback to
    changes: tuple[str, ...] = ()
    evaluations: dict[str, dict[str, dict[str, float | None] | None]] | None = None  # as `gates.py` has them


class _ReleaseHistory(Struct, frozen=True):
    target: str
    releases: tuple[PastRelease, ...]  # the newest first


def history_topic(prefix: str, target: str) -> str:
    return f"{order_topic(prefix, target)}/history"


def read_history(payload: bytes, target: str, trusted: Keyring | None) -> list[PastRelease]:
    """Raises `Refused`. With None for `trusted`, the signature is not checked."""
    if not payload:
        return []
    body = _HISTORY.unverified(payload) if trusted is None else _HISTORY.verify(payload, trusted)[0]
    try:
        history = msgspec.json.decode(body, type=_ReleaseHistory)
    except UNREADABLE:
        raise Refused("it is no history that this inferd reads.") from None
    if history.target != target:
        raise Refused("it is the history of another target.")
    return [*history.releases]


def recorded(past: Sequence[PastRelease], entry: PastRelease) -> list[PastRelease]:
    """A rollout that is resumed keeps what it was first given."""
    lines = [line[:_LONGEST_CHANGE] for line in entry.changes[:_MOST_CHANGES]]
    more = [f"and {len(entry.changes) - _MOST_CHANGES} more"] * (len(entry.changes) > _MOST_CHANGES)
    entry = replace(entry, changes=(*lines, *more))
    for first in past:
        if (first.release, first.content) == (entry.release, entry.content):
            entry = replace(
                first,
                outcome=entry.outcome,
                note=entry.note or first.note,
                evaluations=entry.evaluations or first.evaluations,
            )
    return [entry, *(each for each in past if each.release != entry.release)][:_MOST_ENTRIES]


def seal_history(target: str, past: Sequence[PastRelease], key: Ed25519PrivateKey) -> bytes:
    """The oldest entries give way."""
    while len(sealed := _HISTORY.sign(_ReleaseHistory(target, tuple(past)), key)) > MOST_BYTES:
        past = past[:-1]
    return sealed


def with_order(past: Sequence[PastRelease], order: Order | None) -> list[PastRelease]:
    """Add the releases that only the order knows of, such as those of an older inferd."""
    known = {each.release: each for each in past}
    for release in () if order is None or order.to_group else (order.release, *order.earlier):
        outcome = order.stage if order is not None and release is order.release else "complete"
        if release.number not in known or known[release.number].content != release.content:
            known[release.number] = PastRelease(release=release.number, content=release.content, outcome=outcome)
    return [known[number] for number in sorted(known, reverse=True)]
