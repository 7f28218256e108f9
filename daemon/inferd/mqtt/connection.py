"""A lasting connection to a broker, on the running event loop.

It starts without the broker, reconnects with jitter, and then restores its subscriptions and retained state.
"""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from weakref import WeakValueDictionary

from inferd.manifest.local import MqttSpec
from inferd.mqtt.grants import Grants
from inferd.mqtt.link import NO_QOS_1, NO_RETAIN, TAKEN_OVER, Identity, Link, LinkError, address
from inferd.mqtt.packets import LARGEST_PACKET, Message, encode_properties, publish_header
from inferd.mqtt.payload_limit import LARGE_BYTES, PayloadLimit
from inferd.mqtt.publisher import Delivery, Publication, Publisher
from inferd.mqtt.receipts import Receipts
from inferd.mqtt.retained import RetainedState
from inferd.protocol.topics import matches
from inferd.util.backoff import Backoff
from inferd.util.buffers import Payload, Pieces
from inferd.util.futures import background, called_back, is_set_within, resolve

__all__ = ["Connection", "Delivery", "Identity", "Message"]
log = logging.getLogger(__name__)
Handler = Callable[[Message], None]
_MOST_UNSENT_BYTES = 32 << 20  # past this, QoS 0 is dropped
_STEADY_S = 2.0  # a connection that lasts this long has worked
_REVIEW_S = 10.0  # how often what the broker refused is tried again
_OUSTINGS, _OUSTINGS_WITHIN_S = 3, 30.0
_NO_PROPERTIES = encode_properties(None, None, None)
# By event loop and URL. Once one connection finds the broker back, the others need not sit out their waits.
_returns: WeakValueDictionary[tuple[int, str], asyncio.Event] = WeakValueDictionary()
_limits: WeakValueDictionary[str, PayloadLimit] = WeakValueDictionary()  # by URL
_HEADER_BYTES = 1024  # room for a topic


@dataclass(slots=True)
class _Subscription:
    qos: int
    retained: bool
    optional: bool
    handlers: list[Handler] = field(default_factory=list)
    granted: bool | None = None


class Connection:
    """Messages go to the handlers of matching subscriptions and are then acknowledged.

    With `on_message`, all go there instead, and each at QoS 1 waits for `acknowledge`.
    """

    def __init__(self, spec: MqttSpec, identity: Identity, on_message: Handler | None = None) -> None:
        self.client_id = identity.client_id
        self.grants = Grants()  # of the latest connection
        self.contested = False  # the broker keeps ending this connection, as it does when two clients share an id
        self.turned_away = False  # the broker answered the last attempt, but did not accept it
        self.splits_dots = False  # the broker has been seen to take a dot for a level of the topic
        self.retained_state = RetainedState(
            partial(self.publish, qos=1, retain=True, keep=False), lambda: self.connected, self._notify
        )
        self._spec, self._identity, self._on_message = spec, identity, on_message
        self._failure: str | None = None
        self._alive_at = 0.0  # on the loop's clock: the last sign of life from `_run`
        self._link: Link | None = None
        self._receipts: Receipts | None = None
        self._task: asyncio.Task[None] | None = None
        self._publisher = Publisher(_limits.setdefault(spec.url, PayloadLimit()))
        self._subscriptions: dict[str, _Subscription] = {}
        self._ousted_at: deque[float] = deque(maxlen=_OUSTINGS)
        self._leaving = self._redialling = False
        self._watchers: list[Callable[[], None]] = []
        self._changed = asyncio.Event()

    @property
    def connected(self) -> bool:
        return self._link is not None

    @property
    def ready(self) -> bool:
        """Connected, with every subscription granted that is not optional."""
        return self.connected and all(wanted.granted or wanted.optional for wanted in self._subscriptions.values())

    @property
    def problem(self) -> str | None:
        """Why the last attempt failed while there is no connection, or which subscription was refused."""
        if not self.connected:
            return self._failure
        refused = (
            name for name, wanted in self._subscriptions.items() if wanted.granted is False and not wanted.optional
        )
        return next((f"the broker refused a subscription to {name}. Check its ACL" for name in refused), None)

    @property
    def version_5(self) -> bool:
        return self._link is not None and self._link.version_5

    @property
    def pending_bytes(self) -> int:
        """Bytes of QoS 1 messages that the broker has yet to accept."""
        return self._publisher.pending_bytes

    @property
    def unsent(self) -> int:
        """Bytes that the socket has yet to take."""
        return self._link.outgoing.backlog if self._link else 0

    @property
    def most_bytes(self) -> int | None:
        """What a payload should be made to fit, by what the broker has announced or shown."""
        announced = self.grants.max_packet - _HEADER_BYTES if self.grants.max_packet < LARGEST_PACKET else None
        return min(filter(None, (announced, self._publisher.limit.fitting_bytes)), default=None)

    @property
    def broker(self) -> str:
        """The broker's address, fit for a message."""
        return "{}:{}".format(*address(self._spec))

    def watch(self, changed: Callable[[], None]) -> None:
        """Call `changed` when anything that the connection says of itself may have changed."""
        self._watchers.append(changed)

    def start(self) -> None:
        self._alive_at = asyncio.get_running_loop().time()
        self._task = background(self._run(), f"mqtt {self.client_id}")

    def turning(self) -> bool:
        """Whether the task that keeps this connection is alive and making its rounds, connected or not."""
        if self._task is None:
            return True
        return not self._task.done() and self._task.get_loop().time() - self._alive_at < self._spec.keepalive_s + 120

    async def wait_ready(self) -> None:
        """Waits for ever: put a timeout round it, and quote `problem`."""
        while not self.ready:
            await self._changed.wait()

    async def wait_settled(self) -> None:
        """Until the broker has answered every subscription, whichever way, or an attempt to connect has failed."""
        while not (self._failure or (self.connected and None not in map(self.granted, self._subscriptions))):
            await self._changed.wait()

    async def stop(self, timeout_s: float = 2.0) -> None:
        """Give the broker a while to take what is pending, then leave without the will."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while self._link and len(self._publisher):
                    await asyncio.sleep(0.005)
                self._leaving = True
                if link := self._disconnect():
                    await asyncio.wait([link.ended], timeout=0.5)
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
            self._task = None

    def redial(self) -> None:
        """Leave and come back, so that the broker delivers again what has not been acknowledged."""
        if link := self._disconnect():
            self._redialling = True
            asyncio.get_running_loop().call_later(0.5, link.close)

    def abort(self) -> None:
        """End the link at once, and with it whatever its socket still holds."""
        if self._link is not None:
            self._link.abort()

    async def round_trip(self) -> None:
        """Until the broker has answered a question that changes nothing, or the link has ended."""
        await self.unsubscribe(f"{self._spec.prefix}/nothing", stored=True)

    def rest(self, seconds: float) -> None:
        if self._link is not None:
            self._link.rest(seconds)

    def subscribe(
        self,
        topic_filter: str,
        handler: Handler | None = None,
        qos: int = 1,
        retained: bool = True,
        optional: bool = False,
    ) -> None:
        """`retained=False` spares the broker from sending stored messages; on MQTT 3.1.1 they come all the same.

        An `optional` subscription has no bearing on `ready` and `problem`. Ask `granted` about it.
        """
        subscription = self._subscriptions.setdefault(topic_filter, _Subscription(qos, retained, optional))
        if handler is not None:
            subscription.handlers.append(handler)
        subscription.granted = None
        self._send_subscribe(topic_filter, subscription)

    def subscribed(self, topic_filter: str) -> bool:
        return topic_filter in self._subscriptions

    def granted(self, topic_filter: str) -> bool | None:
        """None until the broker has answered."""
        subscription = self._subscriptions.get(topic_filter)
        return subscription.granted if subscription else None

    def unsubscribe(
        self, topic_filter: str, handler: Handler | None = None, stored: bool = False
    ) -> "asyncio.Future[bool]":
        """Drop one handler, or all, or a filter that only the `stored` session has. Ends once the broker has said."""
        agreed: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        if subscription := self._subscriptions.get(topic_filter):
            subscription.handlers = [kept for kept in subscription.handlers if handler not in (None, kept)]
            if stored := not subscription.handlers:
                del self._subscriptions[topic_filter]
                if subscription.granted is False:
                    asyncio.get_running_loop().call_soon(self._notify)
        if stored and self._link is not None:
            self._link.unsubscribe(topic_filter, lambda qos: resolve(agreed, qos is not None))
        else:
            agreed.set_result(True)
        return agreed

    def publish(
        self,
        topic: str,
        payload: Payload | Pieces,
        qos: int = 0,
        done: Callable[[Delivery], None] | None = None,
        *,
        retain: bool = False,
        keep: bool = True,
        response_topic: str | None = None,
        correlation: bytes | None = None,
        expiry_s: int | None = None,
    ) -> None:
        """Send a message. `done` is called once, perhaps before this returns.

        QoS 0 is dropped without a connection. QoS 1 waits for one, unless `keep` is false; the caller bounds how
        much. On MQTT 3.1.1 the last three arguments are left out.
        """
        properties, link, encoded = _NO_PROPERTIES, self._link, topic.encode()
        if response_topic is not None or correlation is not None or expiry_s is not None:
            properties = encode_properties(response_topic, correlation, expiry_s)
        if len(encoded) > 0xFFFF:
            delivery = Delivery.TOO_LARGE
        elif qos:
            return self._publisher.add(Publication(encoded, payload, retain, properties, done, keep))
        elif link is None or link.outgoing.backlog > _MOST_UNSENT_BYTES:
            delivery = Delivery.LOST
        else:
            retain = retain and link.grants.retain
            header = publish_header(encoded, len(payload), 0, retain, properties if link.version_5 else b"")
            large = len(payload) > LARGE_BYTES
            if len(header) + len(payload) > link.grants.max_packet or (
                large and self._publisher.limit.rules_out(len(payload))
            ):
                delivery = Delivery.TOO_LARGE
            else:
                if large:
                    self._publisher.unacknowledged.add(len(payload))
                link.outgoing.write(header, payload)
                delivery = Delivery.ACCEPTED
        return done(delivery) if done is not None else None

    async def deliver(self, topic: str, payload: Payload, retain: bool = False) -> Delivery:
        """Publish at QoS 1 and wait for the broker, across reconnects."""
        return await called_back(lambda done: self.publish(topic, payload, 1, done, retain=retain))

    def retain(self, topic: str, payload: bytes) -> None:
        """Keep `topic` at this value, now and after each reconnect. Only changes are sent. Empty clears it."""
        self.retained_state.keep(topic, payload)

    def retained(self, topic: str) -> bytes:
        """What `retain` keeps `topic` at, whether or not the broker has heard yet."""
        return self.retained_state.values.get(topic, b"")

    def holds(self, receipt: int) -> bool:
        """Whether the present connection brought this message, and has yet to acknowledge it."""
        return self._link is not None and self._receipts is not None and receipt in self._receipts

    def acknowledge(self, receipt: int) -> None:
        """Finish with a message. The broker hears only on the connection that brought it."""
        if self._link is not None and self._receipts is not None:
            self._receipts.acknowledge(receipt)

    def withhold(self, receipt: int) -> None:
        """Leave a message with the broker, which delivers it again on the next connection."""
        if self._link is not None and self._receipts is not None:
            self._receipts.withhold(receipt)

    def look_for_split_dots(self, topic: str) -> None:
        """For a message that matches no subscription. RabbitMQ delivers `a.b` as `a/b`."""
        dotted = (name for name in self._subscriptions if "." in name and not matches(name, topic))
        if not self.splits_dots and any(matches(name.replace(".", "/"), topic) for name in dotted):
            self.splits_dots = True
            self._notify()

    def _disconnect(self) -> Link | None:
        link, self._link = self._link, None
        if link is not None and self._receipts is not None:
            self._receipts.leave()
            self._publisher.detach()
            link.disconnect()
        return link

    def _send_subscribe(self, topic_filter: str, subscription: _Subscription) -> None:
        def answered(qos: int | None) -> None:
            if self._link is link and link is not None and not link.ended.done():
                if qos is None and subscription.granted is None and not subscription.optional:
                    log.error("the broker refused a subscription to %s. Check its ACL", topic_filter)
                if qos is not None and qos < subscription.qos:
                    self.grants = replace(self.grants, qos=qos)
                subscription.granted = qos is not None
                self._notify()

        if link := self._link:
            link.subscribe(topic_filter, subscription.qos, subscription.retained, answered)

    def _received(self, message: Message) -> None:
        if message.qos and self._receipts is not None:
            self._receipts.add(message)
        try:
            if self._on_message is not None:
                return None if self._link is None else self._on_message(message)
            matching = [wanted for name, wanted in self._subscriptions.items() if matches(name, message.topic)]
            for subscription in matching:
                for handler in subscription.handlers:
                    handler(message)
            if not matching:
                self.look_for_split_dots(message.topic)
        except Exception:  # one message's fault must not cost the others read with it
            log.exception("failed to handle a message on %r", message.topic[:200])
        self.acknowledge(message.receipt)
        return None

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()
        for changed in self._watchers:
            changed()

    def _on_connected(self, link: Link) -> None:
        self._link, self._failure, self.grants, self.splits_dots = link, None, link.grants, False
        self.turned_away = False
        last_receipt = self._receipts.last if self._receipts else 0
        self._receipts = Receipts(link, last_receipt, catch_up=link.grants.resumed)
        self._publisher.attach(link)
        for topic_filter, subscription in self._subscriptions.items():
            subscription.granted = None
            self._send_subscribe(topic_filter, subscription)
        self._notify()
        asyncio.get_running_loop().call_soon(self.retained_state.send_all)  # after the watchers have updated it

    def _review(self) -> None:
        """The connection has lasted another while. The broker's ACL may have been mended."""
        for topic_filter, subscription in self._subscriptions.items():
            if subscription.granted is False:
                self._send_subscribe(topic_filter, subscription)
        self.retained_state.retry()
        self._ousted_at.clear()
        if self.contested:
            self.contested = False
            self._notify()

    async def _run(self) -> None:
        loop, backoff = asyncio.get_running_loop(), Backoff(0.1, 30.0)
        versions = {"auto": (True, False), "5": (True,), "3.1.1": (False,)}[self._spec.version]
        if self._spec.url.lower().startswith("embedded:"):
            versions = (False,)
        returned = _returns.setdefault((id(loop), self._spec.url), asyncio.Event())
        had_5 = False  # then a hang-up is a passing fault, and falling back would lose the response topics
        while True:
            try:
                link = await self._open(versions, had_5)
            except LinkError as error:
                reason, reached, self.turned_away = str(error), False, error.hung_up or error.code > 0
                if not self.turned_away:  # NATS turns away a client whose id it has just seen contested
                    self._ousted_at.clear()
            else:
                had_5, began, reached = link.version_5, loop.time(), True
                returned.set()
                returned.clear()
                reason, probing = await self._keep(link)
                if self._leaving:
                    return
                if probing or loop.time() - began > _STEADY_S:  # others wait while a suspect is tried
                    backoff.reset()
                if link.hung_up and link.reason in (0, TAKEN_OVER) and not (probing or self._redialling):
                    self._ousted_at.append(now := loop.time())
                    often = len(self._ousted_at) == _OUSTINGS and now - self._ousted_at[0] < _OUSTINGS_WITHIN_S
                    self.contested |= often or link.reason == TAKEN_OVER
            if self._redialling:
                self._redialling = False
                self._notify()
                continue
            self._failure = f"no connection to the broker at {self.broker}: {reason}"
            log.warning("%s", self._failure)
            self._notify()
            if reached:  # back soon enough that a daemon with the same name never thinks itself alone
                await asyncio.sleep(min(backoff.next(), _REVIEW_S / 2))
            else:
                await is_set_within(returned, backoff.next())

    async def _open(self, versions: tuple[bool, ...], had_5: bool) -> Link:
        identity, untried = self._identity, [*versions]
        while True:
            self._alive_at = asyncio.get_running_loop().time()
            link = Link(self._spec, identity, untried[0], self._received, self._publisher.acknowledged)
            try:
                await link.open(partial(self._on_connected, link))
            except BaseException as error:
                self._drop(link)
                if not isinstance(error, LinkError):
                    raise
                if error.code == NO_RETAIN and identity.will and identity.will[2]:
                    identity = replace(identity, will=(*identity.will[:2], False))
                elif error.code == NO_QOS_1 and identity.will_qos:
                    identity = replace(identity, will_qos=0)
                elif len(untried) > 1 and (error.wrong_version or (error.hung_up and not had_5)):
                    del untried[0]
                else:
                    raise
            else:
                log.info("%s connected to %s", self.client_id, self.broker)
                return link

    async def _keep(self, link: Link) -> tuple[str, bool]:
        """Until the link ends. Gives the reason, and whether a suspect message was being tried."""
        loop = asyncio.get_running_loop()
        reviewed_at = loop.time()
        try:
            while not (await asyncio.wait([link.ended], timeout=min(link.keep_alive(), _REVIEW_S / 4)))[0]:
                self._alive_at = loop.time()
                if self._alive_at - reviewed_at >= _REVIEW_S:
                    reviewed_at = self._alive_at
                    self._review()
            return link.ended.result(), self._publisher.probing
        finally:
            self._drop(link)

    def _drop(self, link: Link) -> None:
        self._link = None
        link.close()
        self._publisher.detach()
