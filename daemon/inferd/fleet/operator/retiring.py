"""Clearing all that the broker retains of one node."""

from inferd.errors import SetupError
from inferd.fleet.operator.broker_store import BrokerStore
from inferd.fleet.operator.history import history_topic
from inferd.fleet.operator.roster import Roster, connected
from inferd.fleet.release import claimed, order_topic, status_topic
from inferd.manifest.local import MqttSpec
from inferd.mqtt.connection import Message
from inferd.protocol.topics import further_discovery, node_root


async def clear_node(mqtt: MqttSpec, node: str, discovery_topic: str) -> int:
    """Gives the number of topics. `status` goes last, so that a run that is cut short leaves the node in sight."""
    root, target = node_root(mqtt.prefix, node), f"node:{node}"
    found: dict[str, bytes] = {}

    def hear(message: Message) -> None:
        if message.retained:
            found[message.topic] = message.payload

    async with connected(mqtt) as connection:
        store, roster = BrokerStore(connection, mqtt), Roster(connection, mqtt.prefix, [node], everyone=False)
        for wildcard in ("models/+", "streams/#"):
            connection.subscribe(f"{root}/{wildcard}", hear, qos=0)
        connection.subscribe(further_discovery(discovery_topic), hear, qos=0, optional=True)
        await roster.first_look()
        if (member := roster.members[node]).online:
            raise SetupError(f"{node} is online, and would publish it all again. Stop it first.")
        own = order_topic(mqtt.prefix, target)
        exact = [discovery_topic, own, history_topic(mqtt.prefix, target), status_topic(mqtt.prefix, node)]
        exact += [
            f"{root}/models/{model}" for model in member.served("models") if "+" not in model and "#" not in model
        ]
        exact += [f"{root}/uplink", f"{root}/metrics", f"{root}/info", f"{root}/status"]
        found |= zip(exact, await store.retained(exact), strict=True)
        topics = [topic for topic, payload in found.items() if payload]
        for topic in topics:
            await store.retain([(topic, b"")])
        if left := [topic for topic, payload in zip(topics, await store.retained(topics), strict=True) if payload]:
            raise SetupError(f"the broker has kept {left[0]}. Log in as a user whose ACL may write it.")
        if (order := claimed(found[own])) is not None:
            known = [member.report.running_target] if member.report and member.report.running_target else []
            await store.prune([*order.needed().values(), *order.retired], set(known) - {target})
    return len(topics)
