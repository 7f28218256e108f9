"""The outbox on a real disk, under a real daemon."""

import base64
import json
import os
import signal
import subprocess
import sys
import zlib

import pytest

from inferd.stores.journal import Journal
from inferd.streams.outbox.file import NAME, OutboxFile
from inferd.streams.outbox.policy import OutboxEntry, Transaction
from tests.streams.outage import outage
from tests.streams.scenes import EMPTY, Topics, person
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.cameras import MjpegCamera
from tests.support.daemon import Daemon
from tests.support.home_assistant import film
from tests.support.proxy import Proxy
from tests.support.small_disk import SmallDisk
from tests.support.waiting import until

DOOR = {"source": "mqtt:door", "model": "objects", "fps": 50, "motion": False, "leave_after_ms": 0}
# An outbox.sqlite of format 1, deflated. It holds events 7 and 8 of the stream `gate`.
VERSION_1 = (
    "eNrt2jFLw0AUB/B3TUsdlLqIdHtkkArBxUHpICZySDG2Gk+w4zWeIiStTdKCSId8Ib+Cu5/Aj+DHMLWp6OIs+v9x73H3+HNLxtzFuX+XGb4ZJb"
    "HOeJfWqVKhQ2YisspaEkVVy71VngX9zKKdUKzNg40xFQsAAAAAAADgf8hXRX2z2RR5mulBZMzUDLN00a2jQLpKsnI9X/Jixq3hJB6YhDtdJY9l"
    "wGdB59QN+nwi+w6nWWJ0zEpeKe72irr0fYfv9UM00tfs+T3vyzhMws9bltNtgS8CAAAAAAAA8OfN/81XGk/UeC0aAAAAAAAAAPwCrZUabRzUbn"
    "VmHu2PBwJ2246MnhrbsVMzttv7M6Ln/ku+VZ8nq9+TRTfJMrk3U2/CfQeayk1u"
)
SET_ASIDE = "outbox.damaged"


def events(first, count):
    return [OutboxEntry(n, "gate", b'{"seq":%d,"pad":"%b"}' % (n, b"x" * 250)) for n in range(first, first + count)]


def stocked(folder, count):
    file = OutboxFile(folder, 256)
    file.run(Transaction(events(1, count), 0, 0, 0))
    file.close()
    return folder / NAME


def come_and_go(bus, door):
    count = len(door.events)
    film(bus, "door", person(0.1), lambda: len(door.events) > count)
    film(bus, "door", EMPTY, lambda: len(door.events) > count + 1)


@pytest.fixture
def node(broker, bus, models, tmp_path):
    """Not started yet, so that its state folder can be prepared."""
    daemon = Daemon(tmp_path, broker, bus, models, streams={"door": DOOR})
    daemon.state_dir.mkdir()
    yield daemon
    if daemon.process:  # a skipped test starts none
        daemon.stop()
        assert "Traceback" not in daemon.log


def test_events_survive_two_kills_while_the_broker_is_down(models, tmp_path):
    with MjpegCamera(EMPTY) as camera, outage(tmp_path, models, DOOR | {"source": camera.url}) as run:
        for kill in (True, True, False):
            for count, scene in enumerate((person(0.1), EMPTY), 1):
                camera.scene = scene
                until(lambda: run.made() == count)  # noqa: B023
            if kill:
                run.kill_and_restart()
        boots = run.end()
        assert [[event["event"] for event in boot] for boot in boots] == [["enter", "leave"]] * 3
        assert all(event["replayed"] for boot in boots[:2] for event in boot)
        assert all(result["seq"] > 2 and result["boot"] == boots[2][0]["boot"] for result in run.door.results)
        assert run.door.state(sender=None)["counts"] == {}
        # A subscriber that comes back after the node hears its one state twice: as queued, and as retained.
        states = run.node.bus.messages[f"{run.door.root}/state"]
        assert len({state.payload for state in states}) == 1 and sum(not state.retain for state in states) <= 1


def test_nothing_is_stored_while_the_broker_keeps_up_and_all_is_once_it_hangs(node, bus, broker):
    def files(pattern="outbox.sqlite*"):
        return {path.name: (path.stat().st_size, path.stat().st_mtime_ns) for path in node.state_dir.glob(pattern)}

    with MjpegCamera(EMPTY) as camera, Proxy(broker) as proxy:
        node.write(mqtt={"url": proxy.url}, streams={"door": DOOR | {"source": camera.url}})
        door, before = Topics(node.start(), "door"), files()
        for count, camera.scene in enumerate((person(0.1), EMPTY), 1):
            door.wait_events(count)
        assert door.counters() and files() == before and not any(event["replayed"] for event in door.events)
        until(lambda: not Journal(node.state_dir / "outbox.pending", tuple[str, bytes]).read())
        idle, frames = files("*.*"), door.counters()["frames"]
        assert door.counters(lambda counters: counters["frames"] > frames + 20) and files("*.*") == idle

        proxy.tear(black_hole=True)
        camera.scene = person(0.1)
        until(lambda: files() != before)
        proxy.cut()
        assert [(event["seq"], event["replayed"]) for event in door.wait_events(3)][2:] == [(3, True)]
        assert node.stop() == 0
    assert door.wait_events(4)[3]["event"] == "leave" and door.state("ended")
    assert OutboxFile(node.state_dir, 1).rows == 0


def test_format_1_is_still_read_even_with_no_streams_left(node):
    (node.state_dir / NAME).write_bytes(zlib.decompress(base64.b64decode(VERSION_1)))
    node.write(streams={})
    sent = [{"event": "enter", "seq": 7, "replayed": True}, {"event": "leave", "seq": 8, "replayed": True}]
    assert Topics(node.start(), "gate").wait_events(2) == sent


def garbage(path):
    path.write_bytes(b"not a database, " * 500)


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


def torn_page(path):
    with path.open("r+b") as file:
        file.seek(4096 * 6)
        file.write(b"\xff" * 4096)


@pytest.mark.parametrize("damage", [garbage, cut_short, torn_page])
def test_a_damaged_outbox_is_set_aside_and_the_daemon_starts(node, bus, damage):
    damage(stocked(node.state_dir, 200))
    damaged = (node.state_dir / NAME).read_bytes()
    (problem,) = node.start().info(lambda info: info["problems"])["problems"]
    assert "outbox: it was damaged" in problem and SET_ASIDE in problem
    assert (node.state_dir / SET_ASIDE).read_bytes() == damaged
    come_and_go(bus, Topics(node, "door"))


def test_a_flipped_bit_costs_its_own_event_and_is_counted(node):
    path = stocked(node.state_dir, 600)
    path.write_bytes(path.read_bytes().replace(b'{"seq":300,', b'{"seq":301,'))
    assert [event["seq"] for event in Topics(node.start(), "gate").wait_events(599)] == [
        *range(1, 300),
        *range(301, 601),
    ]
    assert node.metrics(lambda metrics: not metrics["outbox"]["depth"])["outbox"]["dropped"] == 1
    node.info(lambda info: any("events were dropped" in problem for problem in info["problems"]))


def test_an_outbox_in_use_by_another_is_left_alone_until_it_is_free(node, bus):
    stocked(node.state_dir, 3)
    other = OutboxFile(node.state_dir, 1)
    info = node.start().info(lambda info: info["problems"])
    assert info["health"] == "degraded" and "no other daemon" in info["problems"][0]
    come_and_go(bus, Topics(node, "door"))
    other.close()
    assert len(Topics(node, "gate").wait_events(3)) == 3 and node.info(lambda info: not info["problems"])


def test_events_that_the_acl_refuses_wait_until_it_is_mended(serve, models, tmp_path):
    acl = tmp_path / "acl"
    acl.write_text("topic readwrite #\ntopic deny inferd/nodes/+/streams/gate/events\n")
    with Broker(tmp_path, f"acl_file {acl}") as broker, Bus(broker) as bus:
        node = serve(models, wait=False, broker=broker, bus=bus, streams={"door": DOOR})
        node.stop()
        stocked(node.state_dir, 600)
        come_and_go(bus, Topics(node.start(), "door"))  # another stream's events pass them
        info = node.info(lambda info: "refuses the events of stream gate" in str(info["problems"]))
        assert info["health"] == "degraded" and node.stop() == 0
        refusals = node.log.count("refuses the events")
        node.start()
        until(lambda: node.log.count("refuses the events") > refusals)
        node.metrics()  # it follows the refused ones on their connection
        node.metrics(lambda metrics: metrics["outbox"]["depth"] == 600)
        acl.write_text("topic readwrite #\n")
        broker.process.send_signal(signal.SIGHUP)
        assert [event["seq"] for event in Topics(node, "gate").wait_events(600)] == [*range(1, 601)]
        assert [event["seq"] for event in Topics(node, "door").events] == [1, 2]
        node.info(lambda info: not info["problems"])


def test_the_files_stay_within_the_limit_by_dropping_the_oldest(tmp_path):
    file, lost = OutboxFile(tmp_path, 0.25), []
    for first in range(1, 2000, 20):
        lost += [number for number, _ in file.run(Transaction(events(first, 20), 0, 0, 0)).lost]
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 0.25 * 2**20
    kept = [json.loads(event.payload)["seq"] for event in file.run(Transaction((), 0, 0, 2000)).read]
    assert lost + kept == [*range(1, 2001)] and len(kept) > 500
    file.run(Transaction((), 2001, 0, 0))
    file.close()
    assert (tmp_path / NAME).stat().st_size <= 4 * 4096


FILL = """
import sys, pathlib
from inferd.streams.outbox.file import OutboxFile
from inferd.streams.outbox.policy import OutboxEntry, Transaction
file, count = OutboxFile(pathlib.Path(sys.argv[1]), 256), 0
while not file.problem:
    batch = [OutboxEntry(n, "gate", b'{"seq":%d,"pad":"%b"}' % (n, b"x" * 250)) for n in range(count + 1, count + 21)]
    count += 20 * file.run(Transaction(batch, 0, 0, 0)).written
file.close()
print(count)
"""


@pytest.mark.parametrize("to_the_last_byte", [False, True])
def test_an_outbox_that_filled_its_disk_drains_and_shrinks(node, to_the_last_byte):
    with SmallDisk(node.state_dir, 512) as disk:
        node.wrapper = disk.wrapper
        count = int(subprocess.check_output([*disk.wrapper, sys.executable, "-c", FILL, node.state_dir]))
        assert count > 500
        if to_the_last_byte:
            disk.fill()
        gate = Topics(node.start(), "gate")
        assert [event["seq"] for event in gate.wait_events(count)] == [*range(1, count + 1)]
        until(lambda: node.metrics()["outbox"]["depth"] == 0)
        node.info(lambda info: not info["problems"])
        assert node.stop() == 0 and sum(path.stat().st_size for path in disk.view.glob("outbox*")) < 40_000
        come_and_go(node.bus, Topics(node.start(), "door"))
        assert node.stop() == 0 and len(gate.events) == count
