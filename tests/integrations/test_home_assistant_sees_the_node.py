import json
import re

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jinja2 import StrictUndefined
from jinja2.sandbox import ImmutableSandboxedEnvironment

from inferd.fleet.report import Report
from inferd.integrations.entities import NodeDevice, identifier, literal
from inferd.integrations.home_assistant import MOST_LABELS, MOST_SENDERS
from inferd.manifest.streams import StreamSpec
from tests.fleet.desk import Desk
from tests.support import tflite
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.home_assistant import AWKWARD, AWKWARD_ELSEWHERE, EMPTY, ON_THE_STEP, film
from tests.support.waiting import until

CONFIG, STATUS = "homeassistant/device/inferd-porch/config", "homeassistant/status"
ON = {"node": {"name": "porch"}, "home_assistant": {"discovery": True}}
JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined)


@pytest.fixture
def bus(broker):
    with Bus(broker, (*Bus.TOPICS, "homeassistant/#")) as client:
        yield client


def render(template, payload):
    """As Home Assistant does, where `value_json` exists only if the payload is JSON."""
    parsed = {"value_json": json.loads(payload)} if payload else {}
    return JINJA.from_string(template).render(value=payload.decode(), **parsed)


def entities(bus):
    heard = bus.messages[CONFIG]
    components = json.loads(heard[-1].payload)["components"] if heard and heard[-1].payload else {}
    return {entity["name"]: entity for entity in components.values() if "name" in entity}


def shows(bus, states):
    def state(entity):
        heard = entity and bus.messages[entity["state_topic"]]
        return heard and render(entity["value_template"], heard[-1].payload)

    return all(state(entities(bus).get(name)) == wanted for name, wanted in states.items())


def fired(bus, name):
    entity = entities(bus)[name]
    rendered = (render(entity["value_template"], message.payload) for message in bus.messages[entity["state_topic"]])
    return [json.loads(one) for one in rendered if one]


def withdrawn(bus):
    """The ids sent with a platform alone, which is how Home Assistant is told to remove one."""
    configs = [json.loads(message.payload) for message in bus.messages[CONFIG] if message.payload]
    return {key for config in configs for key, entity in config["components"].items() if entity.keys() == {"platform"}}


def ids(bus, prefix):
    return {entity["unique_id"] for name, entity in entities(bus).items() if name.startswith(prefix)}


def test_a_node_is_one_device_whose_sensors_follow_the_scene(serve, bus, models, streams):
    node = serve(models, streams=streams, **ON)
    clear = {"door occupancy": "OFF", "door person occupancy": "OFF", "door step person count": "0"}
    film(bus, "cameras/door", EMPTY, lambda: shows(bus, clear))
    assert shows(bus, {"Health": "OFF", "Accelerator": "cpu", "Release": "0"})
    occupied = {"door step occupancy": "ON", "door step person occupancy": "ON", "door person count": "1"}
    film(bus, "cameras/door", ON_THE_STEP, lambda: shows(bus, occupied))
    awkward = {f"door {AWKWARD} count": "1", f"door step {AWKWARD} count": "0", "door person count": "0"}
    film(bus, "cameras/door", AWKWARD_ELSEWHERE, lambda: shows(bus, awkward))
    film(bus, "yard/east", ON_THE_STEP, lambda: shows(bus, {"yard east person count": "1"}))

    found, config = entities(bus), bus.wait(CONFIG).payload
    metrics = json.dumps(node.metrics(lambda metrics: "latency_ms" in metrics["models"].get("objects", ())))
    assert float(render(found["objects latency"]["value_template"], metrics.encode())) > 0
    assert bus.wait(found["door snapshot"]["image_topic"]).payload.startswith(b"\xff\xd8")
    assert json.loads(config)["availability"] == [{"topic": f"{node.root}/status"}]

    count = len(bus.messages[CONFIG])
    bus.publish(STATUS, "online")
    until(lambda: len(bus.messages[CONFIG]) > count)
    assert entities(bus) == found


def test_a_replayed_outbox_changes_no_entity(porch, bus):
    until(lambda: shows(bus, {"door occupancy": "OFF"}))
    porch.visit_during_an_outage()
    assert not bus.messages[entities(bus)["door snapshot"]["image_topic"]]
    porch.camera.scene = AWKWARD_ELSEWHERE  # once this shows, all that the outage held back has arrived
    until(lambda: shows(bus, {"door occupancy": "ON"}))
    people = [entity for name, entity in entities(bus).items() if "person" in name]
    heard = [(one["value_template"], message.payload) for one in people for message in bus.messages[one["state_topic"]]]
    assert {render(*pair) for pair in heard} == {"OFF", "0"}
    until(lambda: fired(bus, "door event"))
    assert [one["label"] for one in fired(bus, "door event")] == [AWKWARD] and not fired(bus, "door step event")


def test_each_object_fires_once_and_has_its_picture_and_its_crossing_counted(serve, bus, models, streams):
    door = streams["door"] | {"lines": {"the gate": [[0.5, 0], [0.5, 1]]}, "evidence": True, "leave_after_ms": 60_000}
    node = serve(models, streams={"door": door}, **ON)
    for left in (step / 32 for step in range(4, 21)):
        scene = tflite.picture("grey", boxes=[("red", (left, 0.25, left + 0.25, 0.875))])
        seen = len(results := bus.messages[f"{node.root}/streams/door"])
        film(bus, "cameras/door", scene, lambda seen=seen, results=results: len(results) > seen + 1)
    totals = {"door the gate in": "1", "door the gate person in": "1", "door the gate out": "0"}
    film(bus, "cameras/door", scene, lambda: shows(bus, totals) and fired(bus, "door the gate crossing event"))
    names = ("door event", "door step event", "door the gate crossing event")
    (entered,), (stepped,), (crossed,) = (fired(bus, name) for name in names)
    assert [one["event_type"] for one in (entered, stepped, crossed)] == ["enter", "enter", "in"]
    picture = bus.wait(entities(bus)["door evidence"]["image_topic"].replace("+", entered["evidence"]))
    assert picture.payload.startswith(b"\xff\xd8")


def test_the_switch_turns_its_stream_off_and_on(serve, bus, models, streams):
    serve(models, streams={name: keys | {"switch": True} for name, keys in streams.items()}, **ON)
    until(lambda: shows(bus, {"door": "ON", "yard": "ON"}))
    for name, command in (("yard", "OFF"), ("door", "OFF"), ("yard", "ON")):
        bus.publish(entities(bus)[name]["command_topic"], command, 1)
        until(lambda name=name, command=command: shows(bus, {name: command}))
    assert shows(bus, {"door": "OFF", "Health": "OFF"})


def test_a_node_announces_itself_before_its_first_release(serve, broker, bus, tmp_path):
    serve({}, **ON | Desk(tmp_path, broker, bus).node("porch"))
    until(lambda: shows(bus, {"Release": "0", "Accelerator": "none"}))


def test_labels_and_senders_get_entities_as_they_appear_up_to_a_bound(serve, bus, tmp_path):
    labels = [f"kind{number}" for number in range(100)]
    model = {"file": tflite.canned(tmp_path / "many.tflite", [[[0.0] * 100]]), "task": "classify", "labels": labels}
    node = serve({"many": model}, streams={"yard": {"source": "mqtt:yard/+", "model": "many"}}, **ON)
    bus.wait(CONFIG)
    events = ids(bus, "yard")
    assert len(events) == 1
    bus.publish(f"{node.root}/streams/yard/state/0", {"counts": dict.fromkeys(labels, 0)})
    for sender in range(99):
        bus.publish(f"{node.root}/streams/yard/state/{sender}", {"counts": {}})
    until(lambda: f"yard {MOST_SENDERS - 1} occupancy" in entities(bus))
    assert len(ids(bus, "yard") - events) == 2 * MOST_SENDERS + 2 * MOST_LABELS  # each has its answer too


def test_what_is_removed_disappears_even_across_a_restart(serve, bus, models, streams):
    node = serve(models, streams=streams, **ON)
    film(bus, "yard/east", ON_THE_STEP, lambda: ids(bus, "yard east person") and ids(bus, "door person"))
    door, yard = ids(bus, "door"), ids(bus, "yard")

    node.kill()
    node.write(streams={"yard": streams["yard"]})
    node.start()
    bus.latest(CONFIG, lambda config: not door & config["components"].keys())
    assert withdrawn(bus) == door and ids(bus, "yard") == yard  # what it had seen, it remembers

    bus.publish(STATUS, "offline", 1).wait_for_publish()
    assert node.reload(streams={})
    uptime_s = node.metrics()["uptime_s"]
    node.metrics(lambda metrics: metrics["uptime_s"] > uptime_s + 1.5)
    assert withdrawn(bus) == door  # nobody is there to hear it yet
    bus.publish(STATUS, "online")
    until(lambda: withdrawn(bus) == door | yard)

    node.stop()
    node.write(home_assistant={"discovery": False})
    node.start()
    bus.wait(CONFIG, lambda message: not message.payload)
    until(lambda: not [*node.state_dir.glob("home_assistant*")])


def test_a_version_1_record_is_still_read(serve, bus, models, streams, tmp_path):
    state = tmp_path / "porch" / "state"
    state.mkdir(parents=True)
    (state / "home_assistant.json").write_bytes(
        b'{"version":1,"topic":"homeassistant/device/inferd-porch/config",'
        b'"platforms":{"inferd-porch-snapshot-gate":"image"},"seen":{"yard":[["west",["person"]]]}}'
    )
    serve(models, streams=streams, **ON)
    until(lambda: ids(bus, "yard west person"))
    assert withdrawn(bus) == {"inferd-porch-snapshot-gate"}


def test_a_damaged_record_or_a_forgetful_broker_costs_no_announcement(serve, broker, bus, models, tmp_path):
    state = tmp_path / "porch" / "state"
    state.mkdir(parents=True)
    (state / "home_assistant.json").write_bytes(b'{"version": 1, "top\xff')
    node = serve(models, **ON)
    assert bus.wait(CONFIG) and "home_assistant.json" in node.log
    broker.restart()
    with Bus(broker, [CONFIG]) as later:
        assert later.latest(CONFIG)["device"]["name"] == "porch"


def test_a_broker_that_refuses_discovery_is_reported(serve, models, tmp_path):
    (tmp_path / "acl").write_text("topic readwrite inferd/#\n")
    with Broker(tmp_path, f"acl_file {tmp_path / 'acl'}") as strict, Bus(strict) as bus:
        node = serve(models, broker=strict, bus=bus, **ON)
        info = node.info(lambda info: info["problems"])
        assert info["health"] == "ok" and f"{CONFIG}. Check its ACL" in info["problems"][0]
        node.stop()


def test_a_stream_that_cannot_see_is_unavailable_rather_than_clear():
    spec = StreamSpec(source="front", model="objects")
    _event, *sensors = NodeDevice("inferd", "porch").stream("door", spec, {None: ["items"]})
    for entity in sensors:
        status, seeing = entity["availability"]
        assert (status, entity["availability_mode"]) == ({"topic": "inferd/nodes/porch/status"}, "all")
        for payload, availability in (
            (b'{"source_health": "ok", "counts": {}}', "online"),
            (b'{"source_health": "down", "counts": {}}', "offline"),
            (b"", "offline"),
        ):
            assert render(seeing["value_template"], payload) == availability
            assert render(entity["value_template"], payload) in (("OFF", "0") if payload else ("None",))


def test_a_release_gives_its_progress_as_attributes():
    (release,) = (
        one for one in NodeDevice("inferd", "porch").diagnostics([], [], fleet=True) if one["name"] == "Release"
    )
    report = msgspec.json.encode(Report(state="failed", running=1, wanted=2, error=AWKWARD))
    attributes = json.loads(render(release["json_attributes_template"], report))
    assert attributes == {"status": "failed", "wanted": 2, "error": AWKWARD}


@settings(derandomize=True, deadline=None)
@given(st.text())
@example("' ~ 7 * 7 ~ '}}{% raw %}{#\\\r\n")
def test_any_label_stays_text_in_a_template(label):
    assert JINJA.from_string(f"{{{{ {literal(label)} }}}}").render() == label


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("aA_-. 2eé/"), min_size=1, max_size=3))
def test_an_id_can_be_read_back_so_no_two_names_share_one(parts):
    made = identifier(*parts)
    assert re.fullmatch(r"[A-Za-z0-9_-]*", made)
    assert [re.sub(r"_([0-9a-f]+)_", lambda code: chr(int(code[1], 16)), part) for part in made.split("-")] == parts
