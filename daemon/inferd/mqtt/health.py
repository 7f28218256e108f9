"""A connection's state, as problems in the node's `info`."""

import asyncio
from collections.abc import Callable

from inferd.core.host import Host
from inferd.mqtt.connection import Connection, Delivery
from inferd.mqtt.grants import SESSION_EXPIRY_S

_FIRST_CONNECTION_S = 1.0  # a start that takes no longer to connect is not worth a warning


def report_health(host: Host, connection: Connection, role: str) -> Callable[[], None]:
    """The node is degraded while `connection` is down, refused or contested. Gives the way to stop saying so."""
    is_wanted = True

    def stop() -> None:
        nonlocal is_wanted
        is_wanted = False
        for kind in ("connection", "contested", "retained", "dots"):
            host.report(f"{role} {kind}", None)

    def review() -> None:
        if not is_wanted:
            return
        problem = connection.problem
        if problem is None and not connection.connected:
            problem = f"not yet connected to the broker at {connection.broker}"
        host.report(f"{role} connection", problem and f"{role}: {problem}.")
        contested = (
            f"{role}: the broker keeps ending the connection of client {connection.client_id}. Most often another "
            "daemon has the same name: give each its own `node.name`. Otherwise the link is failing."
        )
        host.report(f"{role} contested", contested if connection.contested else None)
        host.report(f"{role} retained", _rejection(connection))
        host.report(f"{role} dots", (dots := _dots(host, connection)) and f"{role}: {dots}")

    connection.watch(review)
    host.watch(lambda: review() if connection.connected else None)
    asyncio.get_running_loop().call_later(_FIRST_CONNECTION_S, review)
    return stop


def report_grants(host: Host, connection: Connection) -> None:
    """Say what the broker lacks, and what follows. `connection` is the one with a persistent session."""

    def review() -> None:
        grants, fleet = connection.grants, host.manifest.fleet is not None
        no_retain = (
            "the broker keeps no retained messages, so `inferd status`, Home Assistant and any client that connects "
            f"after this node do not see it{', and releases cannot be deployed' * fleet}. Allow them at the broker."
        )
        host.report("broker retain", None if grants.retain else no_retain, degrades=fleet)
        no_qos = (
            "the broker grants only QoS 0, so requests, replies and events are lost whenever a connection fails. "
            "Allow QoS 1 at the broker."
        )
        host.report("broker qos", None if grants.qos else no_qos, degrades=False)
        short_session = (
            f"the broker keeps this node's session for {grants.session_expiry_s} s instead of seven days, so requests "
            "are lost if the node is away for longer. Raise its session expiry."
        )
        host.report("broker session", short_session if grants.session_expiry_s < SESSION_EXPIRY_S else None, False)

    connection.watch(review)


def _dots(host: Host, connection: Connection) -> str | None:
    """RabbitMQ shows that it splits names. NATS refuses the connection or the subscription, and does not say why."""
    manifest = host.manifest
    names = [("prefix", manifest.mqtt.prefix), ("node", manifest.node.name)]
    names += [*(("pool", name) for name in manifest.node.pools), *(("model", name) for name in host.workload.models)]
    kind, name = next((pair for pair in names if "." in pair[1]), ("", ""))
    remedy = f"Rename it, for example to {name.replace('.', '-')}."
    if name and connection.splits_dots:
        return f"the broker treats a dot as a level of the topic, so requests do not reach {kind} {name}. {remedy}"
    refused = any("." in topic for topic in connection.retained_state.rejected)
    if name and (refused or connection.turned_away or (connection.connected and connection.problem)):
        return f"the cause may be the dot in {kind} {name}, which NATS does not allow in a topic. {remedy}"
    return None


def _rejection(connection: Connection) -> str | None:
    for topic, (why, *_) in connection.retained_state.rejected.items():
        if why is Delivery.TOO_LARGE:
            return f"{topic} is over the broker's packet limit, and is out of date there. Raise the limit."
        return f"the broker refuses {topic}, which is out of date there. Check its ACL."
    return None
