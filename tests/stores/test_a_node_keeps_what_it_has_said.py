"""Faults of the state folder, under a real daemon."""

import json
import shutil
import sqlite3

import numpy as np
import pytest

from tests.evidence.test_collecting import faint
from tests.evidence.test_pictures_arrive import DOOR, picture_of, visit
from tests.streams.outage import outage
from tests.streams.scenes import EMPTY, Topics, person
from tests.support import tflite
from tests.support.cameras import MjpegCamera
from tests.support.data import need
from tests.support.home_assistant import film
from tests.support.waiting import until

GATE = DOOR | {"evidence": False, "leave_after_ms": 3000, "lines": {"gate": [[0.5, 0], [0.5, 1]]}, "switch": True}


def rows(node, kind):
    with sqlite3.connect(node.state_dir / "evidence.sqlite") as db:
        count = db.execute("SELECT count(*) FROM records WHERE kind = ?", (kind,)).fetchone()[0]
    db.close()
    return count


def walk_through(node):
    door = Topics(node, "door")
    count = len(door.events)
    film(node.bus, "door", person(0.2), lambda: len(door.events) > count)
    for left in np.arange(0.2, 0.8, 0.02):
        seen = len(door.results)
        film(node.bus, "door", person(left), lambda: len(door.results) > seen)  # noqa: B023
        if door.events[-1]["event"] == "cross":
            return


def crossed(node):
    return node.bus.latest(f"{node.root}/streams/door/state", lambda state: "lines" in state)["lines"]["gate"]


def test_a_passing_read_error_neither_zeroes_totals_nor_turns_a_camera_on(serve, bus, models):
    node = serve(models, streams={"door": GATE})
    door, path = Topics(node, "door"), node.state_dir / "streams.json"
    walk_through(node)
    bus.publish(f"{door.root}/set", "OFF", 1)
    door.state("off")
    assert node.stop() == 0
    safe = path.rename(node.folder / "safe")
    path.symlink_to(path)
    heard = bus.messages[f"{door.root}/state"]
    heard.clear()
    assert "streams.json" in str(node.start().info(lambda info: info["problems"])["problems"])
    safe.replace(path)
    assert crossed(node) == {"person": {"in": 1, "out": 0}}
    assert {json.loads(message.payload)["source_health"] for message in heard if message.payload} == {"off"}
    node.info(lambda info: not info["problems"])


def test_a_kill_loses_no_crossing_that_was_published(serve, bus, models):
    node = serve(models, streams={"door": GATE | {"evidence": True}})
    for count in (1, 2):
        bus.publish(f"{node.root}/streams/door/set", "OFF", 1)  # so that the file has just been written
        Topics(node, "door").state("off")
        bus.publish(f"{node.root}/streams/door/set", "ON", 1)
        walk_through(node)
        node.kill()
        bus.messages[f"{node.root}/streams/door/state"].clear()
        assert crossed(node.start()) == {"person": {"in": count, "out": 0}}
    assert node.stop() == 0 and rows(node, 0) == 6  # each walk's enter and cross, and the next run's leave


def test_events_after_the_outbox_was_deleted_outlast_a_kill(models, tmp_path):
    with MjpegCamera(EMPTY) as camera, outage(tmp_path, models, DOOR | {"source": camera.url}) as run:
        for count, camera.scene in enumerate((person(0.1), EMPTY, person(0.6), EMPTY), 1):
            until(lambda: run.made() == count)  # noqa: B023
            for path in run.node.state_dir.glob("outbox.*") if count == 2 else ():
                path.unlink()
        until((run.node.state_dir / "outbox.sqlite").exists)  # it has noticed, so the first two are safe again as well
        run.kill_and_restart()
        camera.scene = person(0.1)
        until(lambda: run.made() == 1)
        assert [len(events) for events in run.end()] == [4, 1]


def test_an_outbox_from_a_later_inferd_is_left_alone_and_events_still_go_out(serve, models, tmp_path):
    (state := tmp_path / "state").mkdir()
    with sqlite3.connect(state / "outbox.sqlite") as db:
        db.execute("PRAGMA user_version = 2")
    db.close()
    newer = (state / "outbox.sqlite").read_bytes()
    node = serve(models, node={"state_dir": state}, streams={"door": DOOR})
    assert "Upgrade inferd" in node.info(lambda info: info["problems"])["problems"][0]
    visit(node)
    assert node.stop() == 0 and (state / "outbox.sqlite").read_bytes() == newer


def test_an_emptied_evidence_store_recovers(serve, models):
    node = serve(models, streams={"door": DOOR})
    picture_of(node, visit(node))
    node.metrics(lambda metrics: not metrics["evidence"]["unsent"])
    (node.state_dir / "evidence.sqlite").write_bytes(b"")
    picture_of(node, visit(node))
    assert node.stop() == 0 and rows(node, 0) >= 2 and rows(node, 1) >= 1


def test_a_readers_lock_loses_no_event_and_no_sample(serve, models):
    node = serve({"objects": models["objects"] | {"threshold": 0.3, "collect": {}}}, streams={"door": DOOR})
    reader = sqlite3.connect(node.state_dir / "evidence.sqlite")
    reader.execute("BEGIN")
    reader.execute("SELECT count(*) FROM records").fetchall()
    node.ask("objects", faint(0.25))
    picture_of(node, visit(node))
    node.metrics(lambda metrics: metrics["evidence"]["samples"] == 1)
    node.info(lambda info: "locked" in str(info["problems"]))
    reader.close()
    node.info(lambda info: not info["problems"])
    assert node.stop() == 0 and [rows(node, kind) for kind in range(3)] == [2, 1, 1]


def test_pictures_are_sent_after_the_clock_stepped_back_and_the_store_was_erased(serve, models, tmp_path):
    need(faketime := shutil.which("faketime"), "faketime")
    (clock := tmp_path / "clock").write_text("+1y")
    env = {"FAKETIME_TIMESTAMP_FILE": str(clock), "FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    wrapper = ["sh", "-c", f'LD_PRELOAD=$({faketime} -m now printenv LD_PRELOAD) exec "$@"', "sh"]
    node = serve(models, env=env, wrapper=wrapper, streams={"door": DOOR})
    picture_of(node, early := visit(node))
    node.metrics(lambda metrics: not metrics["evidence"]["unsent"])
    clock.write_text("+0")
    (node.state_dir / "evidence.sqlite").unlink()
    picture_of(node, late := visit(node))
    assert late["time"] < early["time"]


@pytest.mark.parametrize("crowd", ["pictures", "samples"])
def test_each_kind_has_its_own_share_and_samples_that_go_are_counted(serve, models, crowd):
    def noisy(left, level):
        specks = np.random.default_rng(0).integers(0, 40, (400, 3))
        boxes = [
            ((0, int(g), int(b)), (x / 20, y / 20, x / 20 + 0.03, y / 20 + 0.03))
            for (x, y), (_, g, b) in zip(np.ndindex(20, 20), specks, strict=True)
        ]
        return tflite.picture("black", (640, 480), [*boxes, ((level, 0, 0), (left, 0.25, left + 0.125, 0.75))])

    collecting = {"objects": models["objects"] | {"threshold": 0.3, "collect": {"per_hour": 100}}}
    node = serve(collecting, streams={"door": DOOR | {"regions": False}}, limits={"evidence_mb": 0.3})
    door = Topics(node, "door")
    samples, visits = (1, 12) if crowd == "pictures" else (7, 4)
    for place in range(samples):
        node.ask("objects", noisy(place / 8, 140))
    node.metrics(lambda metrics: metrics["evidence"]["samples"] == samples)
    for count in range(visits):
        film(node.bus, "door", noisy(0.5, 255), lambda: len(door.events) > 2 * count)  # noqa: B023
        film(node.bus, "door", tflite.picture("black", (640, 480)), lambda: len(door.events) > 2 * count + 1)  # noqa: B023
        picture_of(node, door.events[-1])
    dropped = door.counters() and node.metrics(lambda metrics: not metrics["evidence"]["unsent"])["evidence"]
    assert node.stop() == 0 and rows(node, 0) == 2 * visits
    if crowd == "pictures":
        assert rows(node, 2) == 1 and rows(node, 1) < visits
    else:
        assert 0 < dropped["samples_dropped"] == samples - rows(node, 2)
