"""Discovery against Home Assistant itself. Too large an install for every run: see `make test-home-assistant`."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.fleet.desk import Desk
from tests.support.broker import free_port
from tests.support.docs import examples
from tests.support.home_assistant import AWKWARD, AWKWARD_ELSEWHERE, EMPTY, ON_THE_STEP, film
from tests.support.waiting import until


class HomeAssistant:
    def __init__(self, folder, broker):
        self.folder, self.broker, self.process = folder, broker, None
        folder.mkdir()
        documented = yaml.safe_load(examples("home-assistant.md", "yaml")[1])
        automation = documented | {"alias": "documented", "actions": []}  # there is no light here to turn on
        (folder / "configuration.yaml").write_text(yaml.safe_dump({"automation": [automation]}))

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

    def shows(self, states):
        return states.items() <= self.seen["states"].items()

    def until(self, condition):
        until(lambda: condition(self.seen["states"]), what=lambda: f"{self.seen['states']}\n{self.log}")


@pytest.fixture
def home(tmp_path, broker):
    assert os.environ.get("HA_PYTHON"), "set HA_PYTHON to a Python that has homeassistant: see docs/home-assistant.md"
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
    assert home.seen["fired"] == ["documented"]

    porch.visit_during_an_outage()
    see(EMPTY, "off")
    porch.camera.scene = AWKWARD_ELSEWHERE  # once this shows, all that the outage held back has arrived
    home.until(lambda states: states["door occupancy"] == "on")
    assert home.seen["fired"] == ["documented"]


@pytest.mark.timeout(900)
def test_a_release_shows_with_its_progress(home, serve, broker, bus, models, tmp_path):
    desk = Desk(tmp_path, broker, bus)
    serve(models, home_assistant={"discovery": True}, **desk.node("porch", probation_s=600))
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
