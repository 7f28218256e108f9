"""Steady load on a daemon, for tests and benchmarks that do things to its devices meanwhile."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.bus import decode
from tests.support.waiting import until


class Traffic:
    """`clients` each send a picture, wait for the reply and `pause_s`, and send again. Use it in a `with`."""

    def __init__(self, daemon, model, picture, clients=3, pause_s=0.02):
        self.topics, self.heard = [], []  # of each request; (time, reply) as they came
        self._daemon, self._stopping = daemon, False
        self._pool = ThreadPoolExecutor(clients)
        self._clients = [self._pool.submit(self._send, model, picture, pause_s) for _ in range(clients)]

    def _send(self, model, picture, pause_s):
        while not self._stopping:
            self.topics.append(topic := self._daemon.send(model, picture))
            reply = self._daemon.bus.latest(topic)
            self.heard.append((time.monotonic(), reply))
            time.sleep(pause_s)

    def wait_for(self, accelerator, replies=6):
        """Until this many further replies in a row have come from one accelerator."""
        start = len(self.heard)

        def settled():
            latest = self.heard[start:][-replies:]
            return [reply.get("accelerator") for _, reply in latest] == [accelerator] * replies

        until(settled, what=lambda: f"{accelerator}: {self.heard[-1:]}\n{self._daemon.log}")

    def longest_gap_s(self, since):
        times = sorted([since, *(when for when, _ in self.heard if when > since)])
        return max(later - earlier for earlier, later in itertools.pairwise(times))

    def statuses(self):
        """The statuses that each request got, without repeats. All is well when this is {("ok",)}."""
        replies = self._daemon.bus.messages
        return {tuple(decode(each.payload)["status"] for each in replies[topic]) for topic in self.topics}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopping = True
        self._pool.shutdown()
        for client in self._clients:
            client.result()


def burst(daemon, requests, in_flight=32):
    """Send (model, payload) pairs in order, keeping `in_flight` unanswered. Gives the replies."""
    topics = []
    for model, payload in requests:
        if len(topics) >= in_flight:
            daemon.bus.wait(topics[-in_flight])
        topics.append(daemon.send(model, payload))
    return [daemon.bus.latest(topic) for topic in topics]


def wait_until_serving(daemon, model, picture, accelerators):
    """Until one burst of requests is shared by exactly these accelerators."""
    until(
        lambda: {reply.get("accelerator") for reply in burst(daemon, [(model, picture)] * 8)} == set(accelerators),
        what=lambda: daemon.log,
    )
