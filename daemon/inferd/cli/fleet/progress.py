"""What `fleet deploy` and `fleet rollback` say as they go, and at the end."""

import time
from collections import Counter, defaultdict
from typing import Any

import click
import msgspec

from inferd.cli.tables import print_table
from inferd.errors import printable
from inferd.fleet.operator.campaign import CampaignResult
from inferd.fleet.operator.changes import some
from inferd.fleet.operator.rollout import NodeResult, Rollout, RolloutEnd
from inferd.fleet.release import ON_TRIAL, Order, Release
from inferd.fleet.report import Report, ShadowFigures

_FEW_NODES = 20  # past this, only the nodes in trouble are named
_MOST_CHANGES = 60
_TALLY_EVERY_S = 2.0
_NO_FLEET = "it reports nothing on releases. Give it a `fleet` section, and check the broker's ACL."


class ProgressPrinter:
    def __init__(self, heading: str = "") -> None:
        """`heading` starts each line, to tell several targets apart."""
        self._heading = heading
        self._changes: list[str] = []
        self._said: dict[str, str] = {}  # by node
        self._wave, self._tally, self._tallied_at = -1, "", 0.0

    def note(self, sentence: str) -> None:
        click.echo(printable(self._heading + sentence), err=True)

    def planned(self, order: Order, before: Release | None, lines: list[str] | None) -> None:
        release = order.release
        if order.to_group:
            return self.note(f"Returning {order.target} to its group.")
        if lines is None:
            return self.note(f"Release {release.number} of {order.target} has this content already. Resuming it.")
        self._changes = lines
        against = f", against release {before.number}" if before else ""
        self.note(f"Release {release.number} of {order.target}{against}:")
        for line in lines[:_MOST_CHANGES] or ["the same content, under a new number"]:
            self.note(f"  {line}")
        if len(lines) > _MOST_CHANGES:
            self.note(f"  and {len(lines) - _MOST_CHANGES} more, which `--json` lists")
        return None

    def progressed(self, rollout: Rollout, results: dict[str, NodeResult]) -> None:
        few = len(results) <= _FEW_NODES
        for name, how in results.items():
            line = _step(how, report := rollout.report(name))
            troubled = how is NodeResult.STALLED or (report is not None and report.error)
            if line and line != self._said.get(name) and (few or troubled):
                self._said[name] = line
                self.note(f"  {name}: {line}")
        if rollout.wave != self._wave and len(rollout.waves) > 1:
            who = "every node" if rollout.admitted is None else _nodes(len({*rollout.admitted} - {ON_TRIAL}))
            self.note(f"Wave {rollout.wave + 1} of {len(rollout.waves)}: {who}.")
        self._wave = rollout.wave
        if not few and time.monotonic() - self._tallied_at > _TALLY_EVERY_S and _tally(results) != self._tally:
            self._tally, self._tallied_at = _tally(results), time.monotonic()
            self.note(f"  {self._tally}")

    def conclude(self, result: CampaignResult, as_json: bool) -> None:
        nodes = [_node(result, name) for name in result.results]
        if as_json:
            order = result.order
            summary = {"target": order.target, "release": order.release.number, "outcome": result.outcome}
            click.echo(
                msgspec.json.encode(summary | {"ok": result.succeeded, "changes": self._changes, "nodes": nodes})
            )
        else:
            _print_nodes(nodes)
        click.echo(_verdict(result), err=as_json or not result.succeeded)


def _print_nodes(nodes: list[dict[str, Any]]) -> None:
    usual = (NodeResult.DONE, NodeResult.WAITING) if len(nodes) > _FEW_NODES else ()
    rows = [
        node | {"skipped": ", ".join(node["skipped"]), "shadow": _trial(node["shadow"])}
        for node in nodes
        if node["result"] not in usual or node["skipped"]
    ]
    keys = [
        "node",
        "result",
        "state",
        "running",
        *(k for k in ("skipped", "shadow") if any(r[k] for r in rows)),
        "error",
    ]
    print_table(keys, [[row[key] for key in keys] for row in rows])
    unproven: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for node in nodes if usual else ():
        for model, figures in node["shadow"].items():
            if figures.note:
                cause = figures.note.partition(": only")[0]
                unproven[model, cause].append(node["node"])
    for (model, cause), names in unproven.items():
        click.echo(printable(f"The shadow trial of {model} on {some(names)}: {cause}."))


def _trial(shadow: dict[str, ShadowFigures]) -> str:
    def said(figures: ShadowFigures) -> str:
        agreed = None if figures.agreement is None else f"{figures.agreement:.1%} of {figures.samples} agree"
        slower = None if figures.slowdown is None else f"{figures.slowdown:.2f}x the time"
        return ", ".join(filter(None, (agreed, slower, figures.note))) or "no samples"

    return "; ".join(f"{model}: {said(figures)}" for model, figures in shadow.items())


def _step(how: NodeResult, report: Report | None) -> str | None:
    if how not in (NodeResult.DONE, NodeResult.FAILED, NodeResult.STALLED, NodeResult.UPDATING):
        return None
    if report is None:
        return _NO_FLEET if how is NodeResult.STALLED else None
    if how is NodeResult.DONE:
        return f"active (shadow {_trial(report.shadow)})" if report.shadow else "active"
    if how is NodeResult.UPDATING and not report.retrying:
        percent = f" {report.fetched_percent}%" if report.fetched_percent else ""
        return report.state + percent if report.state != "active" and report.error is None else None
    return ": ".join(filter(None, ("stalled" if how is NodeResult.STALLED else report.state, report.error)))


def _node(result: CampaignResult, name: str) -> dict[str, Any]:
    how, report, member = result.results[name], result.rollout.report(name), result.rollout.member(name)
    if result.outcome is RolloutEnd.HALTED and how is NodeResult.UPDATING:
        how = NodeResult.WAITING
    error = report and report.error
    if how is NodeResult.STALLED and not error:
        error = _NO_FLEET if report is None else "no progress in time." if member.online else "it went offline."
    elif how is NodeResult.OFFLINE and not member.info:
        error = "the broker knows no such node. Check its name."
    running = member.report.running if member.report else member.info.get("release")
    about_it = report is not None and report.wants(result.order.target, result.order.release.number)
    more = {"skipped": member.skipped, "shadow": report.shadow if report is not None and about_it else {}}
    return {"node": name, "result": how, "state": report and report.state, "running": running, "error": error} | more


def _verdict(result: CampaignResult) -> str:
    order, count = result.order, Counter(result.results.values())
    number, tally = order.release.number, _tally(result.results)
    if order.to_group:
        return f"{order.target} follows its group{'' if result.succeeded else ' as soon as it can'}."
    if result.outcome is RolloutEnd.UNSEEN:
        return f"Release {number} is published, but no node was online to take it ({tally}). They will as they return."
    if result.outcome is RolloutEnd.HELD:
        return f"Release {number} is held ({tally}). The same command without --hold goes on."
    if result.outcome is RolloutEnd.STALLED:
        return f"Release {number} has stalled ({tally}). Admitted nodes keep trying. The same command resumes."
    if order.stage == "halted":
        newcomers = f" Newcomers get release {order.earlier[0].number}." if order.earlier else ""
        passed = count[NodeResult.DONE] if order.earlier else 0
        undo = f" `inferd fleet rollback` takes it off the {_nodes(passed)} where it passed." if passed else ""
        why = f"{_nodes(count[NodeResult.FAILED])} failed."
        if unproven := ", ".join(result.rollout.unproven):
            why = f"the first wave did not prove the shadow trial of {unproven}. `--accept` goes on without proof."
        return f"Release {number} is halted: {why}{newcomers}{undo}"
    return f"Release {number} is {'rolled out' if result.succeeded else 'out, but not on every node'}: {tally}."


def _tally(results: dict[str, NodeResult]) -> str:
    count = Counter(results.values())
    return ", ".join(f"{count[how]} {how}" for how in NodeResult if count[how])


def _nodes(count: int) -> str:
    return f"{count} node{'s' * (count != 1)}"
