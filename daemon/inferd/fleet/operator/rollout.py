"""Waves: whom to admit, when to go on, and when to stop. It takes reports and a clock, and does no I/O.

A wave ends when each of its nodes has passed probation, failed, or run out of time. A node that falls silent while
trying a release may have been brought down by it, so it holds the next wave back just as a failure does.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction
from itertools import pairwise

from inferd.fleet.operator.roster import Member
from inferd.fleet.release import ON_TRIAL, Order, is_node
from inferd.fleet.report import UNDER_WAY, Report

_FIRST_REPORT_S = 5.0  # a node with a `fleet` section reports as it connects


@dataclass(frozen=True)
class Amount:
    """A number of nodes, or a percentage of them."""

    value: Fraction
    percent: bool = False

    @classmethod
    def parse(cls, text: str) -> "Amount":
        found = re.fullmatch(r"\s*(?:([0-9]{1,9})|([0-9]{1,3}(?:\.[0-9]{1,6})?)\s*%)\s*", text)
        if not found or Fraction(found[2] or 0) > 100:
            raise ValueError(f"{text.strip()!r:.40} is neither a number of nodes, such as 5, nor a share, such as 10%.")
        return cls(Fraction(found[1] or found[2]), found[2] is not None)

    def of(self, total: int) -> Fraction:
        return self.value * total / 100 if self.percent else self.value


EVERYONE = Amount(Fraction(100), percent=True)
DEFAULT_WAVES = "1,10%,100%"


def parse_waves(text: str) -> tuple[Amount, ...]:
    waves = tuple(map(Amount.parse, text.split(",")))
    if waves[-1] != EVERYONE:
        raise ValueError("the last wave is everyone. End the list with 100%, as in 1,10%,100%.")
    if not all(wave.value for wave in waves):
        raise ValueError("a wave of no nodes would prove nothing. Start with 1.")
    if any(a.percent == b.percent and a.value >= b.value for a, b in pairwise(waves)):
        raise ValueError("each wave counts the ones before it, so it must be larger, as in 1,10%,100%.")
    return waves


class NodeResult(StrEnum):
    DONE = "done"
    FAILED = "failed"
    STALLED = "stalled"  # no verdict in time. It goes on trying
    UPDATING = "updating"
    WAITING = "waiting"  # for its wave
    OFFLINE = "offline"
    OVERRIDDEN = "overridden"  # by a release of its own


class RolloutEnd(StrEnum):
    COMPLETE = "complete"
    HALTED = "halted"
    STALLED = "stalled"
    HELD = "held"  # after its first wave, as asked
    UNSEEN = "unseen"  # no node was there to take it


@dataclass(slots=True)
class _NodeProgress:
    member: Member
    failure: Report | None = None  # kept, since the node may go on to report on the last good release
    owed_since: float | None = None  # admitted and online; renewed by progress
    furthest: tuple[int, int] = (-1, 0)


class Rollout:
    """`order` is the first that this run signs, so a report that has seen it is no leftover.

    `signed` grows with the revisions that this run signs. `canaries` are a wave of their own, before `waves`.
    With `changed_at`, which gives the models that change on a node, the first wave is a trial.
    """

    def __init__(
        self,
        order: Order,
        signed: Container[int],
        waves: Sequence[Amount],
        max_failures: Amount | None,
        timeout_s: float,
        canaries: Sequence[str] = (),
        hold: bool = False,
        changed_at: Callable[[str], Collection[str]] | None = None,
    ) -> None:
        self.admitted, self.wave = order.admitted, 0
        self.unproven: list[str] = []  # the models whose stated trials the first wave did not prove
        self._changed_at = changed_at
        # A run that was interrupted after its first wave has had its trial.
        self._is_on_trial = changed_at is not None and (order.is_on_trial or order.admitted == ())
        if order.admitted is None:
            waves = [EVERYONE]
        elif canaries:
            first = Amount(Fraction(len(canaries)))
            waves = [first, *(wave for wave in waves if wave.percent or wave.value > first.value)]
        elif (order.admitted or hold) and len(waves) == 1:  # those of an interrupted run give their verdict first
            waves = [Amount(Fraction(1)), *waves]
        elif self._is_on_trial and len(waves) == 1:  # by name at first, so that a node which joins later has no trial
            waves = [EVERYONE, *waves]
        self.waves, self._signed = waves, signed
        self._order, self._max_failures, self._timeout_s = order, max_failures, timeout_s
        self._nodes: dict[str, _NodeProgress] = {}
        self._in, self._canaries, self._hold = {*order.admitted_nodes, *canaries}, canaries, hold

    def hear(self, member: Member, now: float) -> None:
        node = self._nodes.setdefault(member.name, _NodeProgress(member))
        node.member, report, order = member, member.report, self._order
        if report is None:
            return
        concerned = report.wants(order.target, order.release.number)
        if order.to_group:
            concerned |= self.has_seen(report) and not is_node(report.wanted_target)
        if concerned and (report.gave_up or report.revision in self._signed):
            node.failure = report
        elif concerned and report.state in UNDER_WAY:
            # Only new ground counts, or a node that retries in a circle would be waited for without end.
            reached = UNDER_WAY.index(report.state), report.fetched_percent or 0
            if reached > node.furthest:
                node.furthest, node.owed_since = reached, now

    def has_seen(self, report: Report, revision: int | None = None) -> bool:
        order = self._order
        return report.seen.get(order.target, (0, 0)) >= (order.release.number, revision or order.revision)

    def member(self, name: str) -> Member:
        return self._nodes[name].member

    def report(self, name: str) -> Report | None:
        return self._nodes[name].failure or self._nodes[name].member.report

    def results(self, now: float) -> dict[str, NodeResult]:
        return {name: self._result(node, now) for name, node in sorted(self._nodes.items())}

    def advance(self, now: float) -> RolloutEnd | None:
        """Widen `admitted` as far as the reports allow. None while there is more to wait for."""
        while True:
            self._admit(now)
            results = self.results(now)
            count = Counter(results.values())
            present = len(self._nodes) - count[NodeResult.OFFLINE] - count[NodeResult.OVERRIDDEN]
            allowed = failures_allowed(self._max_failures, present)
            if count[NodeResult.FAILED] > allowed or (self._is_on_trial and self._has_failed_trial(results)):
                return RolloutEnd.HALTED
            if count[NodeResult.UPDATING]:
                return None
            if not present:
                return RolloutEnd.UNSEEN
            if self.admitted is None:
                unproven = RolloutEnd.HALTED if count[NodeResult.FAILED] else RolloutEnd.STALLED
                return RolloutEnd.COMPLETE if count[NodeResult.DONE] else unproven
            if count[NodeResult.FAILED] + count[NodeResult.STALLED] > allowed:
                return RolloutEnd.STALLED
            if unproven_canaries := {results.get(name) for name in self._canaries} - {NodeResult.DONE}:
                return RolloutEnd.HALTED if NodeResult.FAILED in unproven_canaries else RolloutEnd.STALLED
            self._is_on_trial &= not count[NodeResult.DONE]
            if self._hold:
                self._admit(now)
                return RolloutEnd.HELD
            self.wave += 1

    def _has_failed_trial(self, results: dict[str, NodeResult]) -> bool:
        """However many failures are allowed: no later wave would try it."""
        order, reports = self._order, {name: self.report(name) for name in self._in if name in self._nodes}
        reports = {name: it for name, it in reports.items() if it and it.wants(order.target, order.release.number)}
        figures = [pair for report in reports.values() if report for pair in report.shadow.items()]
        updating = (reports.get(name) for name in self._in if results.get(name) is NodeResult.UPDATING)
        if all(report and report.state == "probation" for report in updating):
            proven = {model for model, each in figures if each.verdict == "agrees"}
            self.unproven = sorted({model for model, each in figures if each.verdict == "unproven"} - proven)
        return bool(self.unproven) or any(each.verdict == "disagrees" for _, each in figures)

    def winding_down(self, halt: Order) -> bool:
        """Whether an online node may still be serving a release that has been halted."""
        for name, node in self._nodes.items():
            report = node.member.report
            if self._admits(name) and node.member.online and report is not None and node.failure is None:
                trying = report.state in UNDER_WAY and report.wants(halt.target, halt.release.number)
                if trying or not (self.has_seen(report, halt.revision) or report.revision == halt.revision):
                    return True
        return False

    def _admits(self, name: str) -> bool:
        return self.admitted is None or name in self._in

    def _admit(self, now: float) -> None:
        if self.wave == len(self.waves) - 1:
            self.admitted = None
        else:
            results = self.results(now)
            present = [name for name, how in results.items() if how not in (NodeResult.OFFLINE, NodeResult.OVERRIDDEN)]
            waiting = sorted((name for name in present if name not in self._in), key=self._wave_order)
            lacking = math.ceil(self.waves[self.wave].of(len(present))) - (len(present) - len(waiting))
            self._in.update(() if self._canaries and not self.wave else waiting[: max(lacking, 0)])
            self.admitted = (*sorted(self._in), *[ON_TRIAL] * (self._is_on_trial and bool(self._in)))
        for name, node in self._nodes.items():
            if node.owed_since is None and node.member.online and self._admits(name):
                node.owed_since = now

    def _wave_order(self, name: str) -> tuple[bool, bool, int, bool]:
        """A node says little about a release if it has no inputs to try it on, or is unwell already."""
        member, report = self._nodes[name].member, self._nodes[name].member.report
        changed = self._changed_at(name) if self._changed_at and self._is_on_trial else ()
        tried = len({*changed} & {*(report.held if report else ())})
        return report is None, not changed, -tried, member.info.get("health") != "ok"

    def _result(self, node: _NodeProgress, now: float) -> NodeResult:
        member, report, order = node.member, node.member.report, self._order
        if report is not None and report.overridden and not is_node(order.target):
            return NodeResult.OVERRIDDEN
        if node.failure is not None and self._admits(member.name):
            return NodeResult.FAILED
        if report is not None and self.has_seen(report) and self._arrived(report):
            return NodeResult.DONE
        if node.owed_since is None:
            return NodeResult.WAITING if member.online else NodeResult.OFFLINE
        patience_s = min(_FIRST_REPORT_S, self._timeout_s) if report is None else self._timeout_s
        if report is not None:
            patience_s += {"probation": report.probation_s, "shadow": report.shadow_wait_s}.get(report.state, 0)
        if now - node.owed_since < patience_s:
            return NodeResult.UPDATING
        return NodeResult.STALLED if member.online or node.furthest[0] > 0 else NodeResult.OFFLINE

    def _arrived(self, report: Report) -> bool:
        if self._order.to_group:
            return not report.overridden and report.state != "probation"
        return report.holds(self._order.target, self._order.release.number)


def failures_allowed(max_failures: Amount | None, nodes: int) -> float:
    return math.inf if max_failures is None else float(max_failures.of(nodes))
