"""Rules and sinks on a real node, through kills, outages and webhooks that fail."""

import json
import signal

import pytest

from tests.streams.scenes import EMPTY, RIGHT, Topics, person
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.cameras import MjpegCamera, clip
from tests.support.replay import run
from tests.support.waiting import until

WORN = {"of": "value", "below": 100, "clear": 150}


def pump(*sinks, **keys):
    return {
        "s": {"source": "mqtt:pumps/+", "model": "life", "fields": ["x"], "rules": {"worn": WORN | {"send": sinks}}}
        | keys
    }


def told(stream):
    return [
        (event["active"], event["value"]) for event in {(it["boot"], it["seq"]): it for it in stream.events}.values()
    ]


def heard(bus, topic):
    return [message.payload.decode() for message in bus.messages[topic]]


def test_a_rule_sends_once_across_a_reload_and_a_kill(serve, bus, life):
    sinks = {
        "relay": {"url": "mqtt:relay", "payload": "ON"},
        "lamp": {"url": "mqtt:lamp/{sender}", "payload": "{active:d}"},
    }
    sinks["plc"] = {"url": "mqtt:plc/{sender}/life", "payload": "{value:.1f}"}
    node = serve(life, sinks=sinks, streams=pump("relay", "lamp", send="plc", results=False))
    stream = Topics(node, "s")

    def read(value):
        count = len(bus.messages["plc/a/life"])
        bus.publish("pumps/a", {"x": value}, 1)
        until(lambda: len(bus.messages["plc/a/life"]) > count, what=lambda: node.log)

    read(90)
    assert node.reload(streams=pump("relay", "lamp", send="plc", results=False, every_s=60))
    read(120)
    until(lambda: heard(bus, "lamp/a"))
    node.kill()
    node.start()
    assert stream.state(sender="a")["rules"] == {"worn": True}
    for value in (95, 160):
        read(value)
    until(lambda: len(heard(bus, "lamp/a")) == len(told(stream)) == 2)
    assert (told(stream), heard(bus, "relay"), heard(bus, "lamp/a")) == ([(True, 90), (False, 160)], ["ON"], ["1", "0"])
    assert heard(bus, "plc/a/life")[-2:] == ["95.0", "160.0"] and not stream.results

    read(10)
    assert node.reload(streams={})
    until(lambda: len(heard(bus, "lamp/a")) == 4)
    assert (stream.wait_events(4)[-1]["reason"], heard(bus, "lamp/a")[-1]) == ("stopped", "0")


def test_a_reading_that_waited_at_the_broker_opens_no_gate(serve, bus, life):
    sinks = {
        "relay": {"url": "mqtt:relay", "payload": "ON"},
        "lamp": {"url": "mqtt:lamp", "payload": "{active} {value}"},
    }
    node = serve(life, sinks=sinks, streams=pump("relay", "lamp"))
    node.stop()
    bus.publish("pumps/a", {"x": 50}, 1).wait_for_publish()
    node.start()
    assert Topics(node, "s").wait_events(1)[0]["late"]
    until(lambda: heard(bus, "lamp"))
    assert heard(bus, "lamp") == ["true 50.0"] and not heard(bus, "relay")
    assert node.metrics()["sinks"]["relay"] == {"sent": 0, "withheld": 1, "depth": 0}


@pytest.mark.parametrize("outage", ["stopped", "frozen"])
def test_after_an_outage_a_relay_gets_nothing_stale_and_a_template_the_present(serve, bus, life, tmp_path, outage):
    (folder := tmp_path / "plant").mkdir()
    with Broker(folder) as plant, Bus(plant, ["#"]) as listener:
        own = {"broker": plant.url, "max_age_s": 1}
        sinks = {
            "relay": {"url": "mqtt:relay", "payload": "ON"},
            "lamp": {"url": "mqtt:lamp", "payload": "{active}", "retain": True},
        }
        node = serve(life, sinks={name: sink | own for name, sink in sinks.items()}, streams=pump("relay", "lamp"))
        for value in (50, 200):
            bus.publish("pumps/a", {"x": value}, 1)
        until(lambda: heard(listener, "lamp") == ["true", "false"] and heard(listener, "relay"))
        node.metrics(lambda metrics: metrics["sinks"]["lamp"]["sent"] == 2 and metrics["uptime_s"] > 2.5)
        plant.process.send_signal(signal.SIGSTOP) if outage == "frozen" else plant.stop()
        try:
            bus.publish("pumps/a", {"x": 40}, 1)
            node.metrics(lambda metrics: all(sink["withheld"] for sink in metrics["sinks"].values()))
        finally:
            plant.process.send_signal(signal.SIGCONT) if outage == "frozen" else plant.start()
        until(lambda: heard(listener, "lamp")[-1] == "true", what=lambda: node.log)
        assert heard(listener, "relay") == ["ON"]


def test_a_webhook_gets_every_event_in_order_whatever_befalls_it(serve, bus, life, webhook, tmp_path):
    (token := tmp_path / "ops.token").write_text("open-sesame\r\n")
    sinks = {"ops": {"url": f"{webhook.url}/hook?key=hush", "token_file": token}, "lamp": {"url": "mqtt:lamp"}}
    sinks["siren"] = {"url": f"{webhook.url}/siren", "payload": "ON", "max_age_s": 0.5}
    node = serve(life, sinks=sinks, streams=pump("ops", "siren", "lamp"))
    values = [50, 200, 40, 210, 30, 220]
    for value in values[:4]:
        bus.publish("pumps/a", {"x": value}, 1)
    until(lambda: len(heard(bus, "lamp")) == 4)
    node.info(lambda info: any("sink ops: its webhook" in problem for problem in info["problems"]))
    node.metrics(lambda metrics: metrics["sinks"]["siren"]["withheld"] == 2)
    node.kill()
    webhook.answers += [(204, {}, 0.5), (429, {"Retry-After": "2"}, 0), (302, {"Location": "/other"}, 0), (500, {}, 0)]
    webhook.start()
    node.manifest["streams"] = pump("ops")
    node.start()
    for value in values[4:]:
        bus.publish("pumps/a", {"x": value}, 1)
    until(lambda: len(webhook.taken) == len(values), what=lambda: (webhook.taken, node.log))
    assert [body["value"] for body in webhook.taken] == values
    assert webhook.requests[2].at - webhook.requests[1].at >= 2
    assert {(one.path, one.headers["Authorization"]) for one in webhook.requests} == {
        ("/hook?key=hush", "Bearer open-sesame")
    }
    assert all(one.headers["Idempotency-Key"] == json.loads(one.body)["id"] for one in webhook.requests)
    assert node.info(lambda info: info["health"] == "ok") and "hush" not in node.log


def test_a_live_run_agrees_with_its_replay(serve, models, tmp_path):
    video = clip(
        tmp_path / "a.mp4", [EMPTY] * 5 + [person(0.05 + step / 30) for step in range(21)] + [person(0.75)] * 10, 10
    )
    rules = {"stays": {"zone": "right", "for_s": 0.5}, "someone": {"of": "count", "above": 0}}
    node = serve(
        models,
        streams={
            "s": {
                "source": video,
                "model": "objects",
                "fps": 10,
                "zones": {"right": RIGHT},
                "rules": rules,
                "leave_after_ms": 500,
            }
        },
    )
    replayed = run("replay", node.path, "s").events
    live = Topics(node, "s").wait_events(len(replayed))
    assert sorted(map(str, ((one["event"], one.get("rule"), one.get("active")) for one in live))) == sorted(
        map(str, ((one["event"], one.get("rule"), one.get("active")) for one in replayed))
    )
    assert [one["rule"] for one in live if one.get("active")] == ["someone", "stays"]


def test_a_kill_ends_a_tracks_rule_and_keeps_the_senders(serve, models):
    rules = {"seen": {"label": "person"}, "someone": {"of": "count", "above": 0}}
    with MjpegCamera(person(0.7)) as camera:
        node = serve(models, streams={"s": {"source": camera.url, "model": "objects", "rules": rules}})
        stream = Topics(node, "s")
        stream.wait_events(3)
        until(lambda: node.metrics()["outbox"]["depth"] == 0)  # or the next run would send those three again
        node.kill()
        node.start()
        stream.wait_events(7)
        camera.scene = EMPTY
        stream.wait_events(10)
    rulings = [(one["rule"], one["active"], one.get("reason")) for one in stream.events if "rule" in one]
    assert rulings[2:4] == [("seen", False, "restarted"), ("seen", True, None)]
    assert [active for rule, active, _ in rulings if rule == "someone"] == [True, False]
