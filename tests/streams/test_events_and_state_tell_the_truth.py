"""Busy workers, kills, edits and cameras that return, through a real daemon."""

import asyncio

import numpy as np

from inferd.streams.feeds import reopening
from tests.streams.scenes import EMPTY, RIGHT, Topics, person
from tests.support import tflite
from tests.support.broker import free_port
from tests.support.cameras import MjpegCamera, clip
from tests.support.waiting import until

DOOR = {"model": "objects", "classes": ["person"], "fps": 20}


def test_a_doorbells_only_picture_waits_for_a_busy_worker(serve, bus, models, tmp_path):
    slow = {"slow": {"file": tflite.slow(tmp_path / "slow.tflite", 2500)}}
    node = serve(models | slow, streams={"door": DOOR | {"source": "mqtt:bell"}})
    node.send("slow", b"[[0, 0, 0, 0]]")
    bus.publish("bell", person(0.3))
    assert Topics(node, "door").wait_events(1)[0]["event"] == "enter"
    assert Topics(node, "door").results[0]["timing_ms"]["total"] > 1000


def test_the_next_run_says_that_what_was_in_view_at_a_kill_has_left(serve, models):
    with MjpegCamera(person(0.6)) as camera:
        node = serve(models, streams={"door": DOOR | {"source": camera.url, "zones": {"right": RIGHT}}})
        door = Topics(node, "door")
        first = door.wait_events(2)[0]
        door.state(person=1)
        node.kill()
        node.start()

        def later():
            return [event for event in door.events if event["boot"] != first["boot"]]

        until(lambda: len(later()) == 4)
        told = [(event["event"], event["zone"], event["track"], event.get("reason")) for event in later()]
        assert told[:2] == [("leave", "right", 1, "restarted"), ("leave", None, 1, "restarted")]
        assert told[2:] == [("enter", None, 2, None), ("enter", "right", 2, None)]
        node.stop()
        node.start()
        until(lambda: len(later()) == 8)
        assert [event.get("reason") for event in later()[4:]] == ["stopped", "stopped", None, None]


def test_editing_a_stream_does_not_play_its_file_again(serve, models, tmp_path):
    video = clip(tmp_path / "walk.mp4", [EMPTY] * 4 + [person(x) for x in np.linspace(0.05, 0.75, 20)] + [EMPTY] * 4)
    stream = DOOR | {"source": video, "lines": {"gate": [[0.5, 0], [0.5, 1]]}}
    node = serve(models, streams={"door": stream})
    door = Topics(node, "door")
    door.state("ended")
    assert node.reload(streams={"door": stream | {"zones": {"right": RIGHT}}})
    state = node.bus.latest(f"{door.root}/state", lambda state: "right" in state["zones"])
    assert (state["source_health"], state["lines"]["gate"]["person"]["in"]) == ("ended", 1)


def test_a_camera_that_returns_is_reopened_at_the_next_knock(monkeypatch):
    async def scenario():
        port, slept, sleep = free_port(), [], asyncio.sleep

        async def count(seconds):
            slept.append(seconds)
            if len(slept) == 5:
                servers.append(await asyncio.start_server(lambda _, link: link.close(), "127.0.0.1", port))
            await sleep(0)

        servers, waiting = [], reopening.Reopening(f"rtsp://user@127.0.0.1:{port}/main")
        monkeypatch.setattr(waiting._backoff, "next", lambda: 15)
        monkeypatch.setattr(reopening.asyncio, "sleep", count)
        for was_refused in (False, False, True):
            await waiting.wait(was_refused)
        servers[0].close()
        return slept

    assert asyncio.run(scenario()) == [0.5] * 5 + [2, 15]
