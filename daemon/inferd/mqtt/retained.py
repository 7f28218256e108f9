"""State that a connection keeps at the broker as retained messages."""

import time
from collections.abc import Callable

from inferd.mqtt.publisher import Delivery

_RETRY_S, _RETRY_AFTER_HANG_UP_S = 10.0, 300.0  # an MQTT 3.1.1 broker refuses by hanging up


class RetainedState:
    """A topic has one message on its way at most. A value that is replaced meanwhile is never sent."""

    def __init__(
        self, publish: Callable[..., None], connected: Callable[[], bool], changed: Callable[[], None]
    ) -> None:
        self.values: dict[str, bytes] = {}
        self.rejected: dict[str, tuple[Delivery, int, float]] = {}  # by topic: why, at what size, and when to retry
        self._publish, self._connected, self._changed = publish, connected, changed
        self._sending: set[str] = set()
        self._again: set[str] = set()

    def keep(self, topic: str, payload: bytes) -> None:
        if self.values.get(topic) != payload:
            self.values[topic] = payload
            self._send(topic)

    def forget(self, topic: str) -> None:
        """Do not send it on the next connection. Call this while there is none."""
        self.values.pop(topic, None)
        self.rejected.pop(topic, None)

    def send_all(self, again: bool = False) -> None:
        """With `again`, even a value that is on its way goes once more."""
        if again:
            self._again |= self._sending
        for topic in [*self.values]:
            self._send(topic)

    def retry(self) -> None:
        for topic in [*self.rejected]:
            self._send(topic)

    def _send(self, topic: str) -> None:
        payload = self.values[topic]
        if topic in self._sending:
            return
        if rejection := self.rejected.get(topic):
            why, size, retry_at = rejection
            smaller = why is Delivery.TOO_LARGE and len(payload) < size
            if payload and not smaller and time.monotonic() < retry_at:
                return

        def done(delivery: Delivery) -> None:
            again = topic in self._again
            self._again.discard(topic)
            self._sending.discard(topic)
            if delivery is Delivery.LOST:
                return
            before = self.rejected.pop(topic, None)
            if payload and delivery is not Delivery.ACCEPTED:
                wait_s = _RETRY_S if self._connected() else _RETRY_AFTER_HANG_UP_S
                self.rejected[topic] = (delivery, len(payload), time.monotonic() + wait_s)
            if self.values[topic] != payload or (again and payload):
                self._send(topic)
            elif not payload:
                del self.values[topic]
            if (before is None) == (topic in self.rejected):
                self._changed()

        self._sending.add(topic)
        self._publish(topic, payload, done=done)
