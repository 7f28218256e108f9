"""A node whose broker is away, and a subscriber whose session waits for it."""

import contextlib
import re

import requests

from tests.streams.scenes import Topics
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.daemon import Daemon
from tests.support.waiting import until
from tests.support.web import Site


class Outage:
    """With the broker away, `/metrics` is the witness of how many events each boot has made, and by when."""

    def __init__(self, node, broker, site):
        self.node, self.door = node, Topics(node, "door")
        self.owed = []  # for each boot: the events that it had counted just before its end
        self._broker, self._site = broker, site

    def made(self):
        with contextlib.suppress(requests.ConnectionError):
            if found := re.search(r'events_total\{stream="door"\} (\S+)', self._site.get("/metrics").text):
                return int(float(found[1]))
        return 0

    def kill_and_restart(self):
        self.owed.append(self.made())
        self.node.kill()
        self.node.start(wait=False)

    def end(self):
        """Bring the broker back, and give each boot's events once all have come."""
        self._broker.start()
        self.node.bus.latest(f"{self.node.root}/metrics", lambda metrics: not metrics["outbox"]["depth"], 90)
        self.owed.append(self.made())
        until(lambda: len(self._boots()) == len(self.owed) and len(self._boots()[-1]) >= self.owed[-1], 90)
        boots = self._boots()
        assert [event for boot in boots for event in boot] == self.door.events  # no boot's events among another's
        for events, owed in zip(boots, self.owed, strict=True):
            assert len(events) >= owed > 0 and [event["seq"] for event in events] == [*range(1, len(events) + 1)]
        return boots

    def _boots(self):
        boots = {}
        for event in self.door.events:
            boots.setdefault(event["boot"], []).append(event)
        return [*boots.values()]


@contextlib.contextmanager
def outage(folder, models, door):
    site = Site(folder)
    with Broker(folder, persistent=True) as broker, Bus(broker, client_id="keeper", persistent=True) as bus:
        broker.stop()
        node = Daemon(folder, broker, bus, models, streams={"door": door}, http=site.section).start(wait=False)
        try:
            yield Outage(node, broker, site)
        finally:
            node.stop()
        assert "Traceback" not in node.log, node.log
