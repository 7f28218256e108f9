import json

import pytest

from tests.support import tflite
from tests.support.cameras import MjpegCamera
from tests.support.home_assistant import AWKWARD, EMPTY, ON_THE_STEP
from tests.support.proxy import Proxy
from tests.support.waiting import until
from tests.support.web import Site, scrape


@pytest.fixture
def models(tmp_path):
    return {"objects": {"file": tflite.colour_detector(tmp_path / "m.tflite"), "labels": ["person", AWKWARD, "items"]}}


@pytest.fixture
def streams():
    door = {
        "source": "mqtt:cameras/door",
        "model": "objects",
        "fps": 50,
        "motion": False,
        "classes": ["person", AWKWARD],
        "zones": {"step": [[0, 0.5], [0.5, 0.5], [0.5, 1], [0, 1]]},
        "leave_after_ms": 200,
        "snapshot": True,
    }
    return {"door": door, "yard": {"source": "mqtt:yard/+", "model": "objects", "fps": 50, "motion": False}}


class Porch:
    """A node with a camera of its own, on a link to the broker that can go down."""

    def __init__(self, node, camera, link, site):
        self.node, self.camera, self._link, self._site = node, camera, link, site

    def visit_during_an_outage(self):
        """Someone comes and goes. Returns once the outbox has replayed it all."""
        self._link.__exit__()
        until(lambda: not scrape(self._site)["inferd_broker_connected",])
        for self.camera.scene, event in ((ON_THE_STEP, b'"enter"'), (EMPTY, b'"leave"')):
            until(lambda event=event: self._on_disk().count(event) >= 2)  # for the frame and for the zone
        assert scrape(self._site)["inferd_outbox_events",] >= 4
        self._link.__enter__()
        heard = self.node.bus.messages[f"{self.node.root}/streams/door/events"]
        until(lambda: sum(json.loads(message.payload)["replayed"] for message in heard) >= 4)
        self.node.wait_online()

    def _on_disk(self):
        """An event is written just when it has waited long enough to count as replayed."""
        return b"".join(path.read_bytes() for path in self.node.state_dir.glob("outbox.sqlite*"))


@pytest.fixture
def porch(serve, broker, models, streams, tmp_path):
    with MjpegCamera(EMPTY) as camera, Proxy(broker) as link:
        site, door = Site(tmp_path), streams["door"] | {"source": camera.url}
        sections = {"node": {"name": "porch"}, "mqtt": {"url": link.url}, "home_assistant": {"discovery": True}}
        node = serve(models, streams={"door": door}, http=site.section, **sections)
        yield Porch(node, camera, link, site)
        node.stop()
