"""Pictures, readings and sound that arrive over MQTT, through a real daemon."""

import pytest

from inferd.streams.feeds.senders import MOST_SENDERS
from tests.streams.scenes import EMPTY, Topics, decoders, person
from tests.support import tensor_models, tflite
from tests.support.bus import Bus
from tests.support.home_assistant import film
from tests.support.tflite_graph import Graph
from tests.support.waiting import until

YARD = {"source": "mqtt:yard/+/jpg", "model": "objects", "fps": 50, "leave_after_ms": 200}


def outputs(results, sender=None):
    return [next(iter(r["outputs"].values()))["data"] for r in results if r.get("sender") == sender]


def test_each_camera_has_its_own_tracks_gate_and_state(serve, bus, models):
    node = serve(models, streams={"yard": YARD | {"snapshot": True, "classes": ["person", "bird"]}})
    yard = Topics(node, "yard")
    film(bus, "yard/east/jpg", person(0.1), lambda: yard.events)
    film(
        bus,
        "yard/west/jpg",
        person(0.6, colour="blue"),
        lambda: bus.publish("yard/east/jpg", person(0.1)) and len(yard.events) > 1,
    )
    assert [(e["event"], e["label"], e["sender"], e["source"]) for e in yard.events] == [
        ("enter", "person", "east", "mqtt:yard/east/jpg"),
        ("enter", "bird", "west", "mqtt:yard/west/jpg"),
    ]
    assert yard.state(sender="east")["counts"] == {"person": 1, "bird": 0}
    assert yard.state(sender="west", bird=1)["counts"] == {"person": 0, "bird": 1}
    until(lambda: len(bus.messages[f"{yard.root}/snapshot"]) == 2)

    decoders(node)[0].kill()  # without the gate, every picture goes to the model
    film(bus, "yard/east/jpg", EMPTY, lambda: ("leave", "person", None) in yard.story)
    gated = yard.counters()["gated"]
    film(bus, "yard/east/jpg", EMPTY, lambda: yard.counters()["gated"] > gated + 2)
    yard.state(sender="west", bird=0)  # it has gone quiet

    bus.publish("yard/north/jpg", b"<html><body>401</body></html>")
    assert "an HTML page" in yard.state("failed", "north")["problem"]
    assert yard.info("ok")["node_health"] == "ok"


def test_one_picture_is_enough_when_no_other_follows(serve, bus, models):
    bus.publish("door", person(0.1, colour="lime"), 1, retain=True).wait_for_publish()  # old news
    node = serve(models, streams={"door": {"source": "mqtt:door", "model": "colours", "leave_after_ms": 0}})
    door = Topics(node, "door")
    door.state("starting")
    bus.publish("door", tflite.picture("blue"))
    assert [(e["event"], e["label"], e["box"]) for e in door.wait_events(2)] == [
        ("enter", "blue", None),
        ("leave", "blue", None),
    ]
    assert len(door.results) == 1


def test_readings_fill_each_senders_windows_and_bad_ones_are_left_out(serve, bus, broker, tmp_path):
    model = {"file": tensor_models.identity(shape=(1, 3, 2)).save(tmp_path / "same.tflite")}
    keys = {"model": "same", "fields": ["x", "accel.y"], "hop": 2}
    streams = {"pumps": keys | {"source": "mqtt:plant/+/v"}, "one": keys | {"source": "mqtt:plant/a/v"}}
    node = serve({"same": model}, streams=streams)
    pumps, one = Topics(node, "pumps"), Topics(node, "one")
    reading = lambda n: {"x": n, "accel": {"y": -n}, "note": "spare"}  # noqa: E731
    bad = [{"x": 9}, {"x": "9 V", "accel": {"y": 9}}, {"x": None, "accel.y": 9}, b'{"x": NaN}', b"9"]
    for n in range(1, 6):
        bus.publish("plant/a/v", reading(n))
        bus.publish("plant/a/v", bad[n - 1])
    bus.publish("plant/b/v", [reading(n) for n in (10, 20, 30)])
    windows = [[1, -1, 2, -2, 3, -3], [3, -3, 4, -4, 5, -5]]
    assert (
        outputs(pumps.wait_results(3), "a") == windows == outputs(one.wait_results(2))
    )  # once, though filters overlap
    assert outputs(pumps.results, "b") == [[10, -10, 20, -20, 30, -30]]
    assert pumps.counters()["bad_readings"] == one.counters()["bad_readings"] == 5
    state = bus.latest(f"{pumps.root}/state/a", lambda state: state["source_health"] == "ok")
    assert "has no `accel.y`" in state["problem"] and "problem" not in pumps.state(sender="b")
    node.info(lambda info: any("stream pumps: a: a reading has no" in problem for problem in info["problems"]))
    assert f"{node.name}-readings " in broker.log.read_text()


@pytest.mark.parametrize("state", ["variable", "resource"])
def test_a_stateful_model_keeps_its_state_along_each_sender(serve, bus, tmp_path, state):
    model = {"file": tflite.accumulator(tmp_path / "sum.tflite", state)}
    streams = {"sums": {"source": "mqtt:meters/#", "model": "sum", "fields": ["v"]}}
    node = serve({"sum": model}, streams=streams, accelerators={"cpu": {"workers": 2}})
    sums = Topics(node, "sums")
    for sender, value in [("a/1", 1), ("b", 10)] * 3:
        bus.publish(f"meters/{sender}", [{"v": value}] * 4)
    sums.wait_results(6)
    assert [[row[0] for row in outputs(sums.results, sender)] for sender in ("a/1", "b")] == [[1, 2, 3], [10, 20, 30]]
    for worker in node.workers():
        worker.kill()
    film(bus, "meters/b", [{"v": 10}] * 4, lambda: len(sums.results) > 7)
    assert [row[0] for row in outputs(sums.results, "b")[3:5]] == [10, 20]  # afresh, and carried on from there


def test_an_anomaly_enters_once_and_leaves_when_it_has_stayed_away(serve, bus, tmp_path):
    graph = Graph()
    graph.output(graph.op("MUL", [graph.input("x", [1, 2]), graph.constant([0.0])], [1, 2]), "y")
    model = {"file": graph.save(tmp_path / "zero.tflite"), "task": "anomaly", "threshold": 4}
    stream = {"source": "mqtt:pump", "model": "zero", "fps": 100, "leave_after_ms": 1000}  # each message is an input
    node = serve({"zero": model}, streams={"pump": stream})
    pump = Topics(node, "pump")
    for count, level in enumerate([1, 3, 1, 3, 1, 3], 1):
        bus.publish("pump", [level, level])
        pump.wait_results(count)
    assert pump.state(anomaly=1) and [(e["event"], e["score"]) for e in pump.events] == [("enter", 9)]
    film(bus, "pump", [1, 1], lambda: len(pump.events) > 1)
    assert pump.story == [("enter", "anomaly", None), ("leave", "anomaly", None)] and pump.state(anomaly=0)


def test_a_flood_is_bounded_and_starves_nobody(serve, bus, models):
    streams = {"yard": YARD | {"motion": False}, "door": YARD | {"source": "mqtt:door", "motion": False}}
    node = serve(models, streams=streams, limits={"max_payload_mb": 0.1})
    yard = Topics(node, "yard")
    bus.publish("door", bytes(150_000))
    assert Topics(node, "door").counters(lambda counters: counters["refused"])["refused"] == 1
    for _ in range(5):
        for sender in range(MOST_SENDERS + 10):
            bus.publish(f"yard/{sender}/jpg", EMPTY)
    bus.publish("door", EMPTY)
    assert node.ask("objects", EMPTY)["status"] == "ok" and Topics(node, "door").wait_results(1)
    counters = yard.counters(lambda c: c["frames"] + c["skipped"] == 5 * MOST_SENDERS)
    assert counters["refused"] == 50 and counters["failed"] == 0
    assert len({result["sender"] for result in yard.results}) == MOST_SENDERS
    assert f"more than {MOST_SENDERS} topics" in yard.info("ok")["problem"]


def test_a_topic_too_deep_for_a_state_topic_is_refused(serve, bus, models):
    node = serve(models, streams={"yard": YARD | {"source": "mqtt:y/#", "motion": False}})
    yard = Topics(node, "yard")
    bus.publish("y" + "/" * 198, EMPTY)
    bus.publish("y", EMPTY)
    assert yard.state(sender="") and yard.counters()["refused"] == 1 and "no connection" not in node.log


def test_an_object_stays_between_frames_that_are_further_apart_than_leave_after_ms(serve, bus, models):
    node = serve(models, streams={"door": YARD | {"source": "mqtt:door", "fps": 0.55, "motion": False}})
    door = Topics(node, "door")
    film(bus, "door", person(0.1), lambda: door.events)
    entered = len(door.results)
    film(bus, "door", person(0.1), lambda: len(door.results) > entered)
    assert door.story == [("enter", "person", None)]


def retained(broker, node):
    with Bus(broker, [f"{node.root}/streams/#", "sentinel"]) as fresh:
        fresh.publish("sentinel", "1", 1)
        fresh.wait("sentinel")
        return {
            topic.split("/streams/")[1] for topic, heard in fresh.messages.copy().items() if heard and heard[0].retain
        }


def test_streams_follow_reloads_and_leave_no_retained_topic_behind(serve, bus, broker, models):
    streams = {"yard": YARD | {"leave_after_ms": 60_000}, "door": YARD | {"source": "mqtt:door"}}
    node = serve(models)
    assert node.reload(streams=streams)
    yard = Topics(node, "yard")
    film(bus, "yard/east/jpg", person(0.1), lambda: yard.events)
    assert node.reload(streams=streams | {"shed": streams["door"]})
    Topics(node, "shed").state("starting")
    assert len(yard.events) == 1 and retained(broker, node) == {"yard/state/east", "door/state", "shed/state"}

    moved = YARD | {"source": "mqtt:lawn/+/jpg"}  # a stream with another source begins again
    assert node.reload(streams={"yard": moved, "door": streams["door"]})
    film(bus, "lawn/west/jpg", person(0.1), lambda: len(yard.events) > 2)
    assert [(e["event"], e["seq"]) for e in yard.events[:3]] == [("enter", 1), ("leave", 2), ("enter", 3)]
    assert retained(broker, node) == {"yard/state/west", "door/state"}

    node.kill()
    node.write(streams={})
    node.start()
    until(lambda: not retained(broker, node))
    assert node.stop() == 0 and not [*node.state_dir.glob("outbox*")]
