"""A node's membership of pools.

It has a connection of its own with a clean session, since a broker keeps dealing to a persistent member that is away.
"""

import asyncio
from collections.abc import Callable

from inferd.core.host import Host
from inferd.mqtt.connection import Connection, Identity, Message
from inferd.mqtt.health import report_health
from inferd.protocol.topics import node_root, pool_root

_QUIET_S = 0.2  # how long a pool must send nothing before a leaving member trusts that nothing more comes
_ECHO_S = 1.0  # how much later than the plain echo the shared one may come
_NO_SHARING = (
    "pools: the broker has no shared subscriptions, so no request to a pool reaches this node. "
    "Send requests to the node itself and remove `node.pools`, or use another broker."
)


class Membership:
    """`take` is given each request, and the root of its pool."""

    def __init__(self, host: Host, identity: Identity, take: Callable[[Message, str], None]) -> None:
        manifest = host.manifest
        self.connection = Connection(manifest.mqtt, identity, self._received)
        self._host, self._take, self._prefix = host, take, manifest.mqtt.prefix
        self._probe = f"{node_root(self._prefix, manifest.node.name)}/streams/_probe"
        self._probe_filters = (f"$share/probe/{self._probe}/shared", f"{self._probe}/plain")
        self._probed = self._shared_echo = self._leaving = False
        self._parent_probed = self._parent_echo = self._parent_apart = False
        self._shares: set[str] = set()
        self._count = 0

    def start(self) -> None:
        report_health(self._host, self.connection, "pools")
        self._host.watch(self._join)
        self.connection.watch(self._join)
        self.connection.watch(self._check_sharing)
        self.connection.watch(self._check_parent)
        self.connection.subscribe(f"{self._probe}/parent/#", qos=0, optional=True)
        self.connection.start()

    async def leave(self) -> None:
        self._leaving = True
        if self._shares:
            await asyncio.wait([self.connection.unsubscribe(share) for share in self._shares], timeout=5)
            seen = -1
            while seen != self._count:
                seen = self._count
                await asyncio.sleep(_QUIET_S)

    def _join(self) -> None:
        host, connection = self._host, self.connection
        if self._leaving:
            return
        shares = {
            f"$share/{pool}/{pool_root(self._prefix, pool)}/infer/{model}{below}"
            for below in (("/#", "") if self._parent_apart else ("/#",))
            for pool in host.manifest.node.pools
            for model in host.workload.models
            if host.servable(model) and connection.connected and connection.grants.shared_subscriptions
        }
        for share in shares - self._shares:
            connection.subscribe(share)
        for share in self._shares - shares:
            connection.unsubscribe(share)
        self._shares = shares

    def _check_sharing(self) -> None:
        """An MQTT 3.1.1 broker without shared subscriptions grants one as if it were any other topic.

        So the node sends itself a message through one, and another the plain way in case the ACL forbids both.
        """
        connection = self.connection
        if not connection.connected:
            self._probed = self._shared_echo = False
        elif connection.version_5:
            self._host.report("pools sharing", None if connection.grants.shared_subscriptions else _NO_SHARING)
        elif not self._probed:
            if not connection.subscribed(self._probe_filters[0]):
                for topic_filter in self._probe_filters:
                    connection.subscribe(topic_filter, qos=0, optional=True)
            elif None not in map(connection.granted, self._probe_filters):
                self._probed = True
                connection.publish(f"{self._probe}/shared", b"{}")
                connection.publish(f"{self._probe}/plain", b"{}")

    def _check_parent(self) -> None:
        """AWS IoT does not take `x/#` to match `x`, which then needs a share of its own.

        On any other broker that would deal each such request twice. So the node asks, by sending itself both kinds.
        """
        if not self.connection.connected:
            self._parent_probed = self._parent_echo = False
        elif not self._parent_probed and self.connection.granted(f"{self._probe}/parent/#"):
            self._parent_probed = True
            self.connection.publish(f"{self._probe}/parent", b"{}")
            self.connection.publish(f"{self._probe}/parent/child", b"{}")

    def _judge_parent(self) -> None:
        if self._parent_probed:
            self._parent_apart = not self._parent_echo
            self._join()

    def _judge_sharing(self) -> None:
        if self._probed:
            self._host.report("pools sharing", None if self._shared_echo else _NO_SHARING)

    def _received(self, message: Message) -> None:
        if message.topic == f"{self._probe}/shared":
            self._shared_echo = True
            self._judge_sharing()
        elif message.topic == f"{self._probe}/plain":
            asyncio.get_running_loop().call_later(_ECHO_S, self._judge_sharing)
        elif message.topic == f"{self._probe}/parent":
            self._parent_echo = True
            self._judge_parent()
        elif message.topic == f"{self._probe}/parent/child":
            asyncio.get_running_loop().call_later(_ECHO_S, self._judge_parent)
        else:
            self._count += 1
            pool = message.topic.removeprefix(pool_root(self._prefix, "")).partition("/")[0]
            self._take(message, pool_root(self._prefix, pool))
