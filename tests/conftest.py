import pytest

from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.daemon import Daemon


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
