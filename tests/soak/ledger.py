"""A client that sends numbered requests and accounts for every reply."""

import json
import threading
from collections import Counter

from tests.support.bus import Bus


class Ledger(Bus):
    """Request n holds n, and the model adds one of `constants` to it."""

    def __init__(self, broker, node, constants=(1, 2), qos=1):
        self.root, self.constants, self.qos = f"inferd/nodes/{node}", constants, qos
        self.sent, self.open, self.tally = 0, set(), Counter()
        self.progress = threading.Condition()
        topics = [f"{self.root}/{topic}" for topic in ("result/#", "status", "info", "metrics")]
        super().__init__(broker, topics, persistent=True, prepare=lambda client: client.max_inflight_messages_set(0))

    def _heard(self, client, data, message):
        if "/result/" not in message.topic:
            return super()._heard(client, data, message)
        number, reply = int(message.topic.rpartition("/")[2]), json.loads(message.payload)
        with self.progress:
            if reply["status"] != "ok":
                self.tally[reply["status"]] += 1
            elif reply["outputs"]["y"]["data"] not in [[number + constant] * 4 for constant in self.constants]:
                self.tally["wrong"] += 1
            else:
                self.tally["ok" if number in self.open else "duplicate"] += 1
            self.open.discard(number)
            self.progress.notify()
        return None

    def ask(self):
        with self.progress:
            number, self.sent = self.sent, self.sent + 1
            self.open.add(number)
        self.publish(f"{self.root}/infer/m/{number}", [[number] * 4], self.qos)

    def settle(self, most_open=0, patience_s=90):
        """Wait until few enough requests are open. False if the replies stop first."""
        with self.progress:
            while len(self.open) > most_open:
                if not self.progress.wait(patience_s):
                    return False
        return True

    def run(self, count, window=100):
        for _ in range(count):
            if len(self.open) >= window and not self.settle(window // 2):
                return False
            self.ask()
        return True
