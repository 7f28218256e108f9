"""The order that a deploy or a rollback starts from. No I/O.

Content comes only from the operator's files or from an order whose signature has held. What nodes say can raise a
number a little, or tell which signed release was good, and no more.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from inferd.errors import SetupError
from inferd.fleet.operator.history import PastRelease, with_order
from inferd.fleet.operator.roster import Member
from inferd.fleet.release import MOST_ORDER_BYTES, Order, Release, is_node
from inferd.fleet.report import Report

_KEPT = 2  # good releases behind the newest
_CREDIBLE_LEAP = 10**6  # so that one lying node cannot use up the numbers


@dataclass(frozen=True)
class TargetState:
    target: str
    current: Order | None  # verified
    members: Sequence[Member]
    claimed_number: int = 0  # of an order on the broker that could not be verified
    failures_allowed: float = 0
    past: Sequence[PastRelease] = ()  # verified

    @property
    def reports(self) -> list[Report]:
        return [member.report for member in self.members if member.report is not None]


def deploy(now: TargetState, draft: Release) -> Order:
    """The same content resumes its rollout, unless that has failed: then it is a new try, under a new number."""
    current = now.current
    if current is None:
        return _issue(now, draft, ())
    if not current.to_group and current.release.content == draft.content and _may_resume(now, current):
        resumed = replace(current, release=replace(draft, number=current.release.number))
        if current.stage == "halted":
            tried = (each.name for each in now.members if each.report and _has_tried(each.report, current))
            resumed = replace(resumed, stage="rolling", admitted=current.admitted or tuple(tried))
        return _retiring(current, resumed)
    return _issue(now, draft, ([current.release] if _was_good(now, current) else []) + [*current.earlier])


def last_good(now: TargetState) -> Release | None:
    if now.current is None:
        return None
    return now.current.release if _was_good(now, now.current) else next(iter(now.current.earlier), None)


def rollback(now: TargetState, to: int | None = None) -> Order:
    """One good release back. Run again, it first finishes an unfinished rollback, and only then goes further."""
    current = now.current
    if current is None:
        raise SetupError(
            f"the broker has no release of {now.target} under a key that was given, so there is none to go back from. "
            "If another key signed it, add `--trust OLD.pub`. Otherwise deploy the manifest that you want."
        )
    newest = current.release
    if to is not None:
        return _back_to(now, current, to)
    if current.is_rollback and not _finished(now, current):
        return deploy(now, newest) if _may_resume(now, current) else _issue(now, newest, current.earlier, _KEPT + 1)
    before = [each for each in current.earlier if each.content != newest.content]
    if current.is_rollback:  # those that it went back past are kept for `--to` alone
        before = sorted((each for each in before if each.number < current.earlier[0].number), key=lambda r: -r.number)
    if before:
        return _back_to_kept(now, current, before[0])
    other_way = ", or use `--to-group`" if is_node(now.target) and not current.to_group else ""
    raise SetupError(
        f"{now.target} has no good release before {newest.number}. Deploy the manifest that you want{other_way}."
    )


def _back_to(now: TargetState, current: Order, number: int) -> Order:
    """A number stands for its content, which may by now be kept under a later one."""
    past = with_order(now.past, current)
    content = next((each.content for each in past if each.release == number), None)
    if content == current.release.content and (current.is_rollback or _was_good(now, current)):
        return deploy(now, current.release)
    for release in current.earlier:
        if release.content == content:
            return _back_to_kept(now, current, release)
    kept = {release.content for release in current.earlier}
    choices = ", ".join(str(each.release) for each in past if each.content in kept) or "none"
    why = "is not known" if content is None else "was never good, or its files are no longer kept"
    raise SetupError(f"release {number} of {now.target} {why}. Within reach: {choices}. Or deploy its manifest again.")


def _back_to_kept(now: TargetState, current: Order, release: Release) -> Order:
    """Every good release that was within reach stays so, and so this can be undone."""
    left = [current.release] if _was_good(now, current) else []
    kept = [release, *current.earlier, *left]  # a content keeps its oldest number, which tells what is before it
    return _issue(now, release, kept, _KEPT + 1)


def to_group(now: TargetState) -> Order:
    return replace(_issue(now, Release(number=0), ()), to_group=True)


def _issue(now: TargetState, draft: Release, good: Iterable[Release], most_kept: int = _KEPT) -> Order:
    """It admits nobody yet: its files are still to be uploaded."""
    # A node's own release also outnumbers the group's that it replaces, so that its replies show the change.
    running = [report.running for report in now.reports if is_node(now.target) or report.running_target == now.target]
    earlier: dict[str, Release] = {}
    for release in good:
        earlier.setdefault(release.content, release)
    order = Order(
        target=now.target,
        revision=now.current.revision if now.current else 0,
        release=replace(draft, number=_highest(now, *running) + 1),
        stage="rolling",
        admitted=(),
        earlier=tuple(earlier.values())[:most_kept],
    )
    if len(msgspec.json.encode(order)) > MOST_ORDER_BYTES * 0.8:  # very large files: leave room for the waves
        order = replace(order, earlier=order.earlier[:1])
    return _retiring(now.current, order) if now.current else order


def _retiring(old: Order, new: Order) -> Order:
    had, needed = old.needed() | {blob.sha256: blob for blob in old.retired}, new.needed()
    return replace(new, retired=tuple(blob for sha256, blob in had.items() if sha256 not in needed))


def _highest(now: TargetState, *more: int) -> int:
    """The nodes remember numbers that a broker may have lost."""
    signed = now.current.release.number if now.current else 0
    heard = [
        now.claimed_number,
        *more,
        *(report.seen[now.target][0] for report in now.reports if now.target in report.seen),
    ]
    return max([signed, *(number for number in heard if number <= signed + _CREDIBLE_LEAP)])


def _failures(now: TargetState, order: Order) -> int:
    return sum(report.gave_up and report.wants(order.target, order.release.number) for report in now.reports)


def _has_tried(report: Report, order: Order) -> bool:
    release = order.target, order.release.number
    return report.holds(*release) or (report.gave_up and report.wants(*release))


def _may_resume(now: TargetState, order: Order) -> bool:
    return _highest(now) == order.release.number and _failures(now, order) <= now.failures_allowed


def _was_good(now: TargetState, order: Order) -> bool:
    """A rollout that was interrupted in its last wave may have succeeded unwatched."""
    if order.stage != "rolling" or order.to_group:
        return order.stage == "complete" and not order.to_group
    held = any(report.holds(order.target, order.release.number) for report in now.reports)
    return order.admitted is None and held and not _failures(now, order)


def _finished(now: TargetState, order: Order) -> bool:
    reports = (member.report for member in now.members if member.online and member.report is not None)
    following = (report for report in reports if is_node(order.target) or not report.overridden)
    return order.stage == "complete" and all(report.holds(order.target, order.release.number) for report in following)
