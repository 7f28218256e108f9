"""Discovery against Home Assistant itself. Too large an install for every run: see `make test-home-assistant`."""

import json
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import yaml

from tests.fleet.desk import Desk
from tests.support.broker import free_port
from tests.support.cameras import MjpegCamera
from tests.support.data import ROOT, real
from tests.support.docs import examples
from tests.support.home_assistant import AWKWARD, AWKWARD_ELSEWHERE, EMPTY, ON_THE_STEP, film
from tests.support.waiting import until


class HomeAssistant:
    def __init__(self, folder, broker):
        self.folder, self.broker, self.process = folder, broker, None
        (folder / "media").mkdir(parents=True)
        shutil.copytree(ROOT / "config/home-assistant", folder / "blueprints/automation/inferd")
        occupancy, each = map(yaml.safe_load, examples("reference/home-assistant.md", "yaml")[1:3])
        inputs = {
            "event": "event.porch_door_event",
            "picture": "image.porch_door_notification",
            "notify": "notify.phone",
        }
        inputs["folder"] = str(folder / "media")
        automations = [
            occupancy | {"alias": "documented", "actions": []},  # there is no light here to turn on
            each | {"alias": "each", "actions": []},
            {"alias": "blueprint", "use_blueprint": {"path": "inferd/notify-with-picture.yaml", "input": inputs}},
        ]
        (folder / "configuration.yaml").write_text(yaml.safe_dump({"automation": automations}))

    def start(self):
        (self.folder / "seen.json").unlink(missing_ok=True)
        driver = Path(__file__).with_name("home_assistant_driver.py")
        command = [os.environ["HA_PYTHON"], driver, self.folder, str(self.broker.port)]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, env=os.environ | {"SETUP_PORT": str(free_port())}
            )
        until(lambda: (self.folder / "seen.json").exists() or self.process.poll() is not None, 300)
        assert self.process.poll() is None, self.log

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def seen(self):
        return json.loads((self.folder / "seen.json").read_text())

    def call(self, *action, **data):
        (self.folder / "call.tmp").write_text(json.dumps([*action, data]))
        (self.folder / "call.tmp").replace(self.folder / "call.json")
        until(lambda: not (self.folder / "call.json").exists())

    def fired(self):
        return Counter(self.seen["fired"])

    def shows(self, states):
        return states.items() <= self.seen["states"].items()

    def until(self, condition):
        until(lambda: condition(self.seen["states"]), what=lambda: f"{self.seen['states']}\n{self.log}")


@pytest.fixture
def home(tmp_path, broker):
    assert os.environ.get("HA_PYTHON"), (
        "set HA_PYTHON to a Python that has homeassistant: see docs/reference/home-assistant.md"
    )
    running = HomeAssistant(tmp_path / "home", broker)
    running.start()
    yield running
    running.stop()
    print(running.log)
    assert "ERROR" not in running.log and "homeassistant.components.mqtt" not in running.log


@pytest.mark.timeout(900)
def test_the_documented_automation_fires_for_a_visit_and_not_for_its_replay(home, porch):
    def see(scene, person):
        porch.camera.scene = scene
        home.until(lambda states: states.get("door step person occupancy") == person)

    see(EMPTY, "off")
    see(ON_THE_STEP, "on")
    see(EMPTY, "off")
    assert home.fired() == {"documented": 1, "each": 1, "blueprint": 1}

    porch.visit_during_an_outage()
    see(EMPTY, "off")
    porch.camera.scene = AWKWARD_ELSEWHERE  # once this shows, all that the outage held back has arrived
    home.until(lambda states: states["door occupancy"] == "on")
    home.until(lambda _: home.seen["attributes"]["door event"].get("label") == AWKWARD)
    assert home.fired() == {"documented": 1, "each": 1, "blueprint": 2}


@pytest.mark.timeout(900)
def test_five_people_fire_five_times_and_the_switch_turns_the_stream_off(home, serve):
    models = {"objects": {"file": real("models/yolo_copyleft/yolo11n_full_integer_quant_416.tflite")}}
    keys = {"model": "objects", "classes": ["person"], "evidence": True, "switch": True}
    keys |= {"lines": {"gate": [[0.5, 0], [0.5, 1]]}}
    with MjpegCamera(EMPTY) as camera:
        live, recorded = (
            {"door": keys | {"source": source}} for source in (camera.url, real("video/scenes/file5.mp4"))
        )
        node = serve(models, streams=live, node={"name": "porch"}, home_assistant={"discovery": True})
        home.until(lambda states: states.get("door occupancy") == "off" and states.get("door") == "on")
        assert node.reload(streams=recorded)
        node.info(lambda info: info["streams"]["door"]["health"] == "ended")
        assert node.reload(streams=live)
        home.until(lambda states: states["door occupancy"] == "off" and len(home.seen["notified"]) >= 5)
        print(home.fired(), home.seen["notified"], home.seen["states"])
        assert home.fired() == {"each": 5, "blueprint": 5}
        assert home.shows({"door gate in": "5", "door gate person in": "5", "door gate out": "0"})
        events = [json.loads(each.payload) for each in node.bus.messages[f"{node.root}/streams/door/events"]]
        entered = [event for event in events if event["event"] == "enter"]
        for event, notified in zip(entered, home.seen["notified"], strict=True):
            saved = home.folder / notified["data"]["image"].replace("/media/local", "media")
            own = node.bus.messages[f"{node.root}/streams/door/evidence/{event['evidence']}"]
            assert saved.read_bytes() in [message.payload for message in own]

        home.call("switch", "turn_off", entity_id="switch.porch_door")
        home.until(lambda states: states["door"] == "off" and not camera.viewers)
        node.stop()
        home.until(lambda states: states["door"] == "unavailable")
        connections = camera.connections
        node.start()
        home.until(lambda _: home.shows({"door": "off", "Health": "off", "door gate in": "5"}))
        assert camera.connections == connections
        home.call("switch", "turn_on", entity_id="switch.porch_door")
        home.until(lambda states: states["door"] == "on" and states["door occupancy"] == "off")
        assert home.fired() == {"each": 5, "blueprint": 5}


@pytest.mark.timeout(900)
def test_a_release_shows_with_its_progress(home, serve, broker, bus, models, tmp_path):
    desk = Desk(tmp_path, broker, bus)
    serve({}, home_assistant={"discovery": True}, **desk.node("porch", probation_s=600))
    home.until(lambda states: states.get("Release") == "0")
    desk.publish(desk.order(7, models))
    progress = {"status": "probation", "wanted": 7, "error": None}
    home.until(lambda states: states.get("Release") == "7")
    home.until(lambda _: progress.items() <= home.seen["attributes"]["Release"].items())


@pytest.mark.timeout(900)
def test_home_assistant_follows_a_node_through_its_life(home, serve, bus, models, streams):
    node = serve(models, streams=streams, node={"name": "porch.1"}, home_assistant={"discovery": True})
    clear = {"door person occupancy": "off", "door step person count": "0", "door occupancy": "off"}
    film(
        bus, "cameras/door", EMPTY, lambda: home.shows(clear | {"Health": "off", "Accelerator": "cpu", "Release": "0"})
    )
    assert home.seen["devices"] == ["porch.1"]

    occupied = {"door person occupancy": "on", "door step person count": "1", "door step occupancy": "on"}
    film(bus, "cameras/door", ON_THE_STEP, lambda: home.shows(occupied))
    awkward = {f"door {AWKWARD} occupancy": "on", f"door step {AWKWARD} occupancy": "off"}
    film(bus, "cameras/door", AWKWARD_ELSEWHERE, lambda: home.shows(awkward))
    film(bus, "cameras/door", EMPTY, lambda: home.shows(clear))
    film(bus, "yard/east", ON_THE_STEP, lambda: home.shows({"yard east person count": "1"}))
    home.until(lambda states: "unknown" not in (states["objects latency"], states["door snapshot"]))
    print(json.dumps(home.seen, indent=1, ensure_ascii=False))

    node.kill()
    home.until(lambda states: set(states.values()) == {"unavailable"})
    node.write(streams={"door": streams["door"]})
    node.start()
    home.until(lambda states: not any(name.startswith("yard") for name in states))

    home.stop()
    assert node.reload(streams={})
    home.start()
    home.until(lambda states: states["Health"] == "off" and not any(name.startswith("door") for name in states))

    node.stop()
    node.write(home_assistant={"discovery": False})
    node.start()
    home.until(lambda states: not states and not home.seen["devices"])
