import shutil

import pytest

from tests.support import tflite
from tests.support.broker import MOSQUITTO, STRICT_MOSQUITTO, Broker
from tests.support.bus import Bus
from tests.support.daemon import Daemon
from tests.support.data import need


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory, worker_id):
    """Keeps the tests out of the user's. One for the whole run, so that a model is rewritten only once."""
    folder = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str((folder if worker_id == "master" else folder.parent) / "state"))
        yield


@pytest.fixture(params=[MOSQUITTO, STRICT_MOSQUITTO], ids=["debian", "2.0.20"])
def program(request):
    if request.param == STRICT_MOSQUITTO and not STRICT_MOSQUITTO.exists():
        pytest.skip("needs Mosquitto 2.0.20, which `make test` installs if micromamba is on PATH")
    return request.param


@pytest.fixture
def add(tmp_path):
    return {"add": {"file": tflite.adder(tmp_path / "add.tflite"), "deadline_ms": 120_000}}


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as running:
        yield running


@pytest.fixture
def bus(broker):
    with Bus(broker) as client:
        yield client


@pytest.fixture
def serve(tmp_path, broker, bus):
    """`serve(models, **sections)` starts a daemon and waits until it is online. Its log must end free of tracebacks."""
    daemons = []

    def start(models, wait=True, broker=broker, bus=bus, **options):
        daemons.append(Daemon(tmp_path, broker, bus, models, **options))
        return daemons[-1].start(wait)

    yield start
    for daemon in daemons:
        daemon.stop()
        print(daemon.log[-5000:])
    assert not any("Traceback" in daemon.log for daemon in daemons)


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright runs, its thread can start no other event loop."""
    from playwright.sync_api import sync_playwright

    from tests.web.browser import FLAGS

    need(program := shutil.which("chromium"), "Chromium: apt install chromium")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield launched
        launched.close()
