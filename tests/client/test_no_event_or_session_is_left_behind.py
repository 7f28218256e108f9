import asyncio
import itertools
import json

import pytest

import inferd
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.proxy import Proxy
from tests.support.waiting import until

EVENTS = "inferd/nodes/porch/streams/door/events"


def tell(bus, *numbers):
    for seq in numbers:
        event = {"node": "porch", "stream": "door", "boot": "b", "seq": seq}
        bus.publish(EVENTS, json.dumps(event), 1).wait_for_publish()


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_events_outlast_restarts_of_the_broker_and_the_session_goes_with_the_client(tmp_path, version):
    (config := tmp_path / "c.yaml").write_text(f"mqtt: {{version: '{version}'}}")
    with Broker(tmp_path, persistent=True) as broker, Proxy(broker) as link:
        with inferd.Client(link.url, node="porch", config=config) as client:
            events = client.events("door")
            for first in range(1, 40, 10):
                link.watch = lambda data: True  # so that the client comes back last
                broker.restart()
                with Bus(broker) as bus:
                    tell(bus, *range(first, first + 10))
                link.watch = None
                assert [event["seq"] for event in itertools.islice(events, 10)] == [*range(first, first + 10)]
        broker.stop()
        assert b"events-" not in (broker.folder / "mosquitto.db").read_bytes()


def test_events_that_the_broker_has_lost_are_warned_of(broker, bus, caplog):
    with inferd.Client(broker.url, node="porch") as client:
        events = client.events("door")
        tell(bus, 7, 8, 12)
        assert len([*itertools.islice(events, 3)]) == 3 and "3 events of door on porch were lost" in caplog.text


def test_a_wait_that_times_out_does_not_end_the_events(broker, bus):
    async def main():
        async with inferd.AsyncClient(broker.url, node="porch") as client:
            events = client.events("door")
            while True:
                try:
                    return await asyncio.wait_for(anext(events), 0.05)
                except TimeoutError:
                    tell(bus, 1)

    assert asyncio.run(main())["stream"] == "door"


def test_a_session_whose_opening_is_cancelled_is_freed(porch):
    async def main():
        async with inferd.AsyncClient(porch.url, node="porch") as client:
            for _ in range(3):  # the node has room for two
                opening = asyncio.create_task(client.session("total").__aenter__())
                await asyncio.sleep(0)
                opening.cancel()
                await client.infer("adder", [[0] * 4])
                await asyncio.to_thread(until, lambda: porch.metrics()["open_sessions"] == 0, 10)

    asyncio.run(main())
