"""Every event's picture reaches the broker, and costs no event."""

import io
import signal
import time

from PIL import Image

from inferd.evidence.file import EVIDENCE, NAME, Record, RecordFile
from tests.streams.outage import outage
from tests.streams.scenes import EMPTY, SIZE, Topics, person
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.cameras import MjpegCamera
from tests.support.home_assistant import film
from tests.support.small_disk import SmallDisk
from tests.support.waiting import until

DOOR = {"source": "mqtt:door", "model": "objects", "fps": 50, "motion": False, "leave_after_ms": 0, "evidence": True}
SET_ASIDE = "evidence.damaged"


def visit(node):
    door = Topics(node, "door")
    count = len(door.events)
    film(node.bus, "door", person(0.1), lambda: len(door.events) > count)
    film(node.bus, "door", EMPTY, lambda: len(door.events) > count + 1)
    return door.events[-1]


def picture_of(node, event):
    message = node.bus.wait(f"{node.root}/streams/{event['stream']}/evidence/{event['evidence']}")
    assert message.qos == 1 and not message.retain
    return Image.open(io.BytesIO(message.payload))


def test_through_an_outage_and_a_kill_every_event_has_its_picture(models, tmp_path):
    with MjpegCamera(EMPTY) as camera, outage(tmp_path, models, DOOR | {"source": camera.url}) as run:
        for kill in (True, False):
            for count, camera.scene in enumerate((person(0.1), EMPTY, person(0.6), EMPTY), 1):
                until(lambda: run.made() == count)  # noqa: B023
            if kill:
                run.kill_and_restart()
        events = [event for boot in run.end() for event in boot]
        assert len({event["evidence"] for event in events}) == 4
        for event in events:
            left, top, right, bottom = event["box"]
            middle = (left + right) / 2 * SIZE[0], (top + bottom) / 2 * SIZE[1]
            red, green, _ = picture_of(run.node, event).getpixel(middle)
            assert red > 240 and green < 15
        assert run.node.metrics(lambda metrics: not metrics["evidence"]["unsent"])["evidence"]["dropped"] == 0
    file = RecordFile(run.node.state_dir, 256)
    assert file.unsent == 0 and len(file.events({}, 100)) == len(events)


def test_nothing_is_kept_unless_it_is_asked_for(serve, models):
    node = serve(models, streams={"door": DOOR | {"evidence": False}})
    assert "evidence" not in visit(node) and node.stop() == 0
    assert not [*node.state_dir.glob("evidence*")]


def serving_but_keeping_nothing(serve, models, disk):
    node = serve(models, wrapper=disk.wrapper, node={"state_dir": disk.folder}, streams={"door": DOOR})
    assert picture_of(node, visit(node)).size == SIZE
    assert node.ask("objects", person(0.1), 1)["status"] == "ok"
    node.info(lambda info: any("evidence: nothing is kept" in problem for problem in info["problems"]))
    return node


def test_a_full_disk_costs_only_the_keeping_and_mends_itself(serve, models, tmp_path):
    with SmallDisk(tmp_path / "disk") as disk:
        disk.fill()
        node = serving_but_keeping_nothing(serve, models, disk)
        disk.empty()
        node.info(lambda info: not info["problems"])
        node.stop()


def test_a_read_only_disk_costs_only_the_keeping(serve, models, tmp_path):
    with SmallDisk(tmp_path / "disk") as disk:
        disk.make_read_only()
        node = serving_but_keeping_nothing(serve, models, disk)
        assert node.stop() == 0 and not [*disk.view.iterdir()]


def test_a_damaged_store_is_set_aside_and_an_erased_one_begins_afresh(serve, models, tmp_path):
    (state := tmp_path / "state").mkdir()
    (state / NAME).write_bytes(b"not a database, " * 500)
    node = serve(models, node={"state_dir": state}, streams={"door": DOOR})
    picture_of(node, visit(node))
    assert SET_ASIDE in node.info(lambda info: info["health"] == "ok")["problems"][0]
    node.metrics(lambda metrics: not metrics["evidence"]["unsent"])
    (state / NAME).unlink()
    picture_of(node, event := visit(node))
    assert node.stop() == 0 and (state / NAME).stat().st_mode & 0o777 == 0o600
    assert RecordFile(state, 256).evidence(event["evidence"])


def test_pictures_that_the_acl_refuses_wait_and_others_pass_them(serve, models, tmp_path):
    file = RecordFile(state := tmp_path / "state", 256)
    file.write([Record(EVIDENCE, "gate", f"id{n}", "image/jpeg", time.time(), b"", b"%d" % n) for n in range(3)], ())
    file.close()
    (acl := tmp_path / "acl").write_text("topic readwrite #\ntopic deny inferd/nodes/+/streams/gate/#\n")
    with Broker(tmp_path, f"acl_file {acl}") as broker, Bus(broker) as bus:
        node = serve(models, broker=broker, bus=bus, node={"state_dir": state}, streams={"door": DOOR})
        picture_of(node, visit(node))
        node.info(lambda info: "refuses the pictures of stream gate" in str(info["problems"]))
        acl.write_text("topic readwrite #\n")
        broker.process.send_signal(signal.SIGHUP)
        assert [bus.wait(f"{node.root}/streams/gate/evidence/id{n}").payload for n in range(3)] == [b"0", b"1", b"2"]
        node.info(lambda info: not info["problems"])
        node.stop()


def test_home_assistant_is_shown_the_picture_of_the_event_that_it_names(serve, models):
    node = serve(models, streams={"door": DOOR}, home_assistant={"discovery": True})
    first = picture_of(node, event := visit(node)).tobytes()
    film(node.bus, "door", person(0.6), lambda: len(Topics(node, "door").events) > 2)
    shown = f"{node.root}/streams/door/shown"
    node.bus.publish(f"{node.root}/streams/door/show", event["evidence"], 1)
    node.bus.latest(shown, lambda fields: fields["evidence"] == event["evidence"])
    assert Image.open(io.BytesIO(node.bus.wait(f"{shown}/picture").payload)).tobytes() == first
