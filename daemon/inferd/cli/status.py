"""`inferd status` and `inferd fleet status`"""

import asyncio
from collections.abc import Sequence
from typing import Any

import click
import msgspec

from inferd.cli.options import broker_options, json_option
from inferd.cli.tables import print_json, print_table
from inferd.cli.target_options import nodes_option, target_options
from inferd.errors import SetupError
from inferd.fleet.operator.broker_store import BrokerStore
from inferd.fleet.operator.roster import Member, Roster, connected
from inferd.fleet.release import claimed, is_node
from inferd.manifest.local import MqttSpec
from inferd.manifest.values import NAME

_SHOWN = ("state", "running", "wanted", "error", "retrying", "running_target", "wanted_target", "shadow")


_problems_option = click.option("--problems", is_flag=True, help="Only the nodes that are offline or have a problem.")


@click.command()
@target_options
@broker_options
@nodes_option
@_problems_option
@json_option
def command(targets: list[str], mqtt: MqttSpec, named: Sequence[str], problems: bool, as_json: bool) -> None:
    """List the nodes on a broker, with their health, models and problems."""
    everyone, _ = asyncio.run(_look(mqtt, targets, named, with_orders=False))
    members = _chosen(everyone, problems)
    if as_json:
        print_json([{**m.info, "node": m.name, "status": m.status, "last_seen": _last_seen(m)} for m in members])
    else:
        headings = ("node", "status", "health", "group", "release", "version", "models", "last seen", "problems")
        print_table(headings, [_row(member) for member in members])
    _require_nodes(everyone)


def _chosen(members: Sequence[Member], problems: bool) -> list[Member]:
    def troubled(member: Member) -> bool:
        unwell = member.info.get("health") != "ok" or member.info.get("problems")
        return bool(not member.online or unwell or (member.report and member.report.error))

    chosen = sorted((each for each in members if not problems or troubled(each)), key=lambda member: member.name)
    if members and not chosen:
        click.echo(f"No problems on {len(members)} node{'s' * (len(members) > 1)}.", err=True)
    return chosen


def _last_seen(member: Member) -> str | None:
    """Its last word on releases, which it renews every minute."""
    return member.report.time if member.report else None


def _seen_when(member: Member) -> str | None:
    return "now" if member.online else _last_seen(member)


def _require_nodes(members: Sequence[Member]) -> None:
    if all(member.status == "unknown" for member in members):
        raise SetupError(
            "the broker knows no such node. Check its address and the prefix. "
            "If it gives wildcards no retained messages, name the nodes with `--nodes FILE`."
        )


def _row(member: Member) -> list[object]:
    info = member.info

    def joined(key: str, between: str) -> str:
        return between.join(map(str, items)) if isinstance(items := info.get(key), list | dict) else ""

    health = info.get("health") if member.online else None
    known = [info.get(key) for key in ("group", "release", "version")]
    return [
        member.name,
        member.status,
        health,
        *known,
        joined("models", ", "),
        _seen_when(member),
        joined("problems", " "),
    ]


@click.command("status")
@target_options
@broker_options
@nodes_option
@_problems_option
@json_option
def fleet_status(targets: list[str], mqtt: MqttSpec, named: Sequence[str], problems: bool, as_json: bool) -> None:
    """Show each target's release, and where each node stands."""
    everyone, orders = asyncio.run(_look(mqtt, targets, named, with_orders=True))
    members, released = _chosen(everyone, problems), [_target(*each) for each in sorted(orders.items()) if each[1]]
    if as_json:
        print_json({"targets": released, "nodes": [_node(member) for member in members]})
    else:
        print_table(("target", "release", "stage", "admitted", "earlier"), [_target_row(each) for each in released])
        if released and members:
            click.echo()
        keys = ("node", "status", "group", "running", "wanted", "state", "skipped", "last seen", "error")
        print_table(keys, [_node_row(member, keys) for member in members])
    _require_nodes(everyone)


async def _look(
    mqtt: MqttSpec, targets: list[str], named: Sequence[str], with_orders: bool
) -> tuple[list[Member], dict[str, bytes]]:
    single = [target.partition(":")[2] for target in targets if is_node(target)]
    async with connected(mqtt) as connection:
        store, roster = BrokerStore(connection, mqtt), Roster(connection, mqtt.prefix, single or named)
        for watched in (targets or ["group:+", "node:+"]) if with_orders else ():
            store.watch(watched)
        await roster.first_look()
        members = {each.name: each for target in targets for each in roster.of(target)} if targets else roster.members
        if with_orders and named and not targets:  # wildcards may have brought nothing
            followed = {each for member in members.values() if member.report for each in member.report.seen}
            await store.look_up(*(each for each in followed - store.orders.keys() if _is_target(each)))
        return [*members.values()], store.orders


def _is_target(text: str) -> bool:
    kind, _, name = text.partition(":")
    return kind in ("group", "node") and NAME.fullmatch(name) is not None


def _target(name: str, payload: bytes) -> dict[str, Any]:
    """As the broker has it: with no key, no signature is checked."""
    if (order := claimed(payload)) is None:
        return {"target": name, "release": None, "stage": "unreadable", "admitted": None, "earlier": []}
    return {
        "target": name,
        "release": order.release.number,
        "stage": "to_group" if order.to_group else order.stage,
        "admitted": order.admitted and order.admitted_nodes,
        "earlier": [release.number for release in order.earlier],
    }


def _target_row(target: dict[str, Any]) -> list[object]:
    admitted = "all" if target["admitted"] is None else len(target["admitted"])
    open_to = admitted if target["stage"] in ("rolling", "complete") else None
    return [target["target"], target["release"], target["stage"], open_to, ", ".join(map(str, target["earlier"]))]


def _node(member: Member) -> dict[str, Any]:
    report = msgspec.structs.asdict(member.report) if member.report else {"running": member.info.get("release")}
    where = {"node": member.name, "status": member.status, "group": member.info.get("group")}
    return (
        where | {key: report.get(key) for key in _SHOWN} | {"skipped": member.skipped, "last_seen": _last_seen(member)}
    )


def _node_row(member: Member, keys: tuple[str, ...]) -> list[object]:
    node, problems = _node(member), member.info.get("problems")
    node |= {"running": f"{node['running']} (own)"} if is_node(node["running_target"]) else {}
    node |= {"skipped": ", ".join(member.skipped), "last seen": _seen_when(member)}
    node["error"] = node["error"] or (isinstance(problems, list) and " ".join(map(str, problems))) or None
    return [node[key] for key in keys]
