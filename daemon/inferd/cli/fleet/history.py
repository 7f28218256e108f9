"""`inferd fleet history`"""

import asyncio
from pathlib import Path
from typing import Any

import click
import msgspec

from inferd.cli.options import FILE, broker_options, json_option
from inferd.cli.tables import print_json, print_table
from inferd.cli.target_options import target_options
from inferd.errors import SetupError
from inferd.fleet.keys import Keyring, keyring, read_private, read_public
from inferd.fleet.operator.broker_store import BrokerStore
from inferd.fleet.operator.history import history_topic, read_history, with_order
from inferd.fleet.operator.roster import Roster, connected
from inferd.fleet.release import claimed, order_topic, unseal
from inferd.fleet.signing import Refused
from inferd.manifest.local import MqttSpec


@click.command()
@target_options
@click.option("--key", type=FILE, help="Check the signatures against this private key's public half.")
@click.option("--trust", type=FILE, multiple=True, help="Check the signatures against this public key.")
@broker_options
@json_option
def history(targets: list[str], key: Path | None, trust: tuple[Path, ...], mqtt: MqttSpec, as_json: bool) -> None:
    """List past releases, with their notes, and which ones `rollback --to` can reach."""
    trusted = keyring(*map(read_public, trust), *([read_private(key).public_key()] if key else []))
    rows = []
    for target, (order, past) in asyncio.run(_fetch(mqtt, targets)).items():
        try:
            rows += _releases(target, order, past, trusted or None)
        except Refused as refusal:
            raise SetupError(f"what the broker has for {target} is not believed: {refusal}") from None
    if not rows:
        raise SetupError("the broker has no release for that target. Check its name and the prefix.")
    if as_json:
        print_json(rows)
    else:
        headings = ("target", "release", "time", "outcome", "kept", "key", "what")
        print_table(
            headings,
            [[*(row[key] for key in headings[:4]), "yes" * row["kept"], row["key"], _what(row)] for row in rows],
        )
    if not trusted:
        click.echo("No signature was checked. To have that done, add `--trust NAME.pub`.", err=True)


async def _fetch(mqtt: MqttSpec, targets: list[str]) -> dict[str, list[bytes]]:
    async with connected(mqtt) as connection:
        store = BrokerStore(connection, mqtt)
        await Roster(connection, mqtt.prefix, everyone=False).first_look()
        return {
            target: await store.retained([order_topic(mqtt.prefix, target), history_topic(mqtt.prefix, target)])
            for target in targets or sorted(await store.look_up("group:+", "node:+"))
        }


def _releases(target: str, sealed: bytes, past: bytes, trusted: Keyring | None) -> list[dict[str, Any]]:
    order = unseal(sealed, trusted, target)[0] if sealed and trusted else claimed(sealed)
    good = [*order.earlier, *[order.release] * (order.stage == "complete" and not order.to_group)] if order else []
    kept = {release.content for release in good}
    releases = map(msgspec.structs.asdict, with_order(read_history(past, target, trusted), order))
    return [{"target": target, "kept": each.pop("content") in kept} | each for each in releases]


def _what(row: dict[str, Any]) -> str:
    restores = row["restores"] and f"back to release {row['restores']}"
    return "; ".join(filter(None, (restores, row["note"]))) or "; ".join(row["changes"])
