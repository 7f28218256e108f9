"""Clips, `/events`, `/counts`, and metrics that wait for news."""

import csv
import io
import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import av
import numpy as np
import pytest

from inferd.files.clips import whole_length
from inferd.mqtt.quiet import has_news, quiet_s
from tests.streams.scenes import EMPTY, Topics, person
from tests.support import onnx_models
from tests.support.cameras import MjpegCamera, RtspServer, clip
from tests.support.home_assistant import film
from tests.support.waiting import until
from tests.support.web import Site

DOOR = {
    "model": "objects",
    "classes": ["person"],
    "fps": 10,
    "leave_after_ms": 400,
    "clips": {"before_s": 1, "after_s": 1.5},
}
VISIT = [EMPTY] * 30 + [person(0.3)] * 6 + [EMPTY] * 40


@pytest.fixture
def web(serve, tmp_path):
    def start(models, **sections):
        site = Site(tmp_path)
        node = serve(models, http=site.section, **sections)

        def get(path, **headers):
            return (answer := site.get(path, headers=headers)).status_code, answer.content

        node.url, node.get = site.url, get
        return node

    return start


@pytest.fixture
def page(browser):
    with browser.new_page() as opened:
        yield opened


def fetched(node, event):
    return until(lambda: (answer := node.get(f"/clips/{event['clip']}"))[0] == 200 and answer[1], what=lambda: node.log)


def shown(video):
    """Its codec, and for each frame the time and whether the person is in it."""
    with av.open(io.BytesIO(video)) as file:
        frames = [(frame.time, frame.to_ndarray(format="rgb24").astype(int)) for frame in file.decode(video=0)]
        return file.streams.video[0].codec_context.name, [(at, np.ptp(pixels, 2).max() > 150) for at, pixels in frames]


def played_s(page, node, event):
    page.goto(node.url)
    play = """async (id) => {
        const video = Object.assign(document.createElement("video"), {muted: true});
        video.src = URL.createObjectURL(await (await fetch(`clips/${id}`)).blob());
        await video.play();
        video.playbackRate = 8;
        await new Promise((resume) => (video.onended = resume));
        return video.videoWidth && video.currentTime;
    }"""
    return page.evaluate(play, event["clip"])


@pytest.mark.parametrize(("codec", "name", "idle"), [("libx264", "h264", "all"), ("libx265", "hevc", "keyframes")])
def test_a_clip_from_rtsp_holds_its_moment(web, models, tmp_path, page, codec, name, idle):
    video = clip(
        tmp_path / "visit.mp4", VISIT[:30] + [person(0.3)] * 12 + VISIT[36:], 10, codec, g="10", preset="ultrafast"
    )
    with RtspServer(tmp_path) as server:
        server.play("door", video, laps=9)
        server.wait_published("door")
        node = web(
            models,
            sources={"c": {"url": server.url("door"), "idle": idle}},
            streams={"s": DOOR | {"source": "c", "clips": {"before_s": 1, "after_s": 2.5}}},
        )
        entered, left = Topics(node, "s").wait_events(4)[2:4]  # the node may have joined the first visit late
        found, frames = shown(data := fetched(node, entered))
    present = [at for at, is_there in frames if is_there]
    assert found == name and entered["clip"] == left["clip"] and len(present) == 12
    assert frames[0][0] < present[0] - 0.5 and present[-1] + 1.5 < frames[-1][0] < 9
    assert node.get(f"/clips/{entered['clip']}", Range="bytes=4-7") == (206, data[4:8])
    assert [node.get(f"/clips/{one}")[0] for one in ("..%2Fevidence.sqlite", "00000000-1")] == [404, 404]
    if name == "h264":
        assert played_s(page, node, entered) == pytest.approx(frames[-1][0], abs=0.5)


def test_mjpeg_and_mqtt_cameras_get_clips_that_play(web, bus, models, page):
    with MjpegCamera(EMPTY) as camera:
        rules = {"rules": {"seen": {"label": "person"}}}
        node = web(models, streams={"a": DOOR | {"source": camera.url} | rules, "b": DOOR | {"source": "mqtt:bell"}})
        watched, bell = Topics(node, "a"), Topics(node, "b")
        watched.wait_results(1)
        camera.scene = person(0.3)
        bus.publish("bell", person(0.3))
        entered, ruled = watched.wait_events(2)[:2]
        assert "clip" not in entered
        for event in (ruled, bell.wait_events(1)[0]):
            codec, frames = shown(fetched(node, event))
            assert codec == "h264" and frames[-1][1] and played_s(page, node, event) > 1


def test_a_kill_leaves_a_clip_that_plays_and_old_ones_make_room(web, bus, models):
    with MjpegCamera(person(0.3)) as camera:
        stream = DOOR | {"source": camera.url, "clips": {"before_s": 0, "after_s": 60}}
        node = web(models, streams={"s": stream}, limits={"clips_mb": 1})
        event, folder = Topics(node, "s").wait_events(1)[0], node.state_dir / "clips"
        part = folder / f"{event['clip']}.part"
        until(lambda: part.exists() and whole_length(io.BytesIO(part.read_bytes())))
        node.kill()
        (old := folder / "00000000-1.mp4").write_bytes(bytes(1 << 20))
        part.write_bytes(part.read_bytes() + b"\0\0\1\0moof half a fragment")
        node.start()
        assert len(shown(fetched(node, event))[1]) >= 5 and not old.exists() and not part.exists()
        last = until(lambda: [one for one in Topics(node, "s").events if one["event"] == "enter"][1:])[0]
        assert node.stop() == 0
    assert shown((folder / f"{last['clip']}.mp4").read_bytes())[1][0][1]


def crossed(state):
    return state["lines"]["=gate"].get("person", {}).get("in")


def test_every_streams_events_are_kept_and_counts_add_up_to_the_totals(web, bus, models):
    line = {"source": "mqtt:door", "model": "objects", "fps": 50, "lines": {"=gate": [[0.5, 0], [0.5, 1]]}}
    node = web(models, streams={"s": line | {"rules": {"seen": {"label": "person"}}}})
    stream = Topics(node, "s")
    for lap in (1, 2):
        for left in (0.1, 0.15, 0.22, 0.3, 0.38, 0.46, 0.54, 0.62, 0.7):
            count = len(stream.results)
            film(bus, "door", person(left), lambda: len(stream.results) > count)  # noqa: B023
        total = bus.latest(f"{stream.root}/state", lambda state, lap=lap: crossed(state) == lap)
        node.kill()
        node.start()
    counts = Counter()
    for row in json.loads(node.get("/counts?stream=s&by=day")[1])["counts"]:
        counts[row["event"], row["direction"]] += row["count"]
    assert counts == {("enter", None): 2, ("rule", None): 2, ("cross", "in"): crossed(total)}
    assert {row["line"] for row in csv.DictReader(io.StringIO(node.get("/counts?format=csv")[1].decode()))} == {
        "",
        "'=gate",
    }
    assert [one["active"] for one in json.loads(node.get("/events?rule=seen&event=rule")[1])["events"]] == [
        False,
        True,
    ] * 2
    assert [
        node.get(path)[0] for path in ("/events?stream=t", "/counts?stream=t", "/events?event=x", "/counts?by=week")
    ] == [404, 404, 400, 400]
    scraped = node.get("/metrics")[1].decode()
    assert 'inferd_line_crossings_total{direction="in",label="person",line="=gate",stream="s"} 2.0' in scraped
    assert 'inferd_rule_active{rule="seen",stream="s"} 0.0' in scraped


def test_the_hour_that_comes_twice_is_counted_twice(web, bus, tmp_path):
    graph = "m (float[N, 1] x) => (float[N, 1] y) { y = Identity(x) }"
    models = {"m": {"file": onnx_models.save(tmp_path / "m.onnx", graph), "task": "regress"}}
    stream = {
        "source": "mqtt:pump",
        "model": "m",
        "fields": ["x"],
        "time": "t",
        "rules": {"high": {"of": "value", "above": 0}},
    }
    node = web(models, streams={"s": stream}, node={"timezone": "Europe/Berlin"})
    for step in range(54):
        bus.publish(
            "pump",
            {
                "t": (datetime(2026, 10, 24, 21, tzinfo=UTC) + timedelta(minutes=30 * step)).isoformat(),
                "x": 1 - step % 2,
            },
            1,
        )
    Topics(node, "s").wait_events(54)
    days = json.loads(node.get("/counts?by=day")[1])["counts"]
    assert [(row["time"], row["count"]) for row in days] == [("2026-10-24", 1), ("2026-10-25", 25), ("2026-10-26", 1)]
    hours = [row["time"][11:] for row in json.loads(node.get("/counts?since=2026-10-25&until=2026-10-25")[1])["counts"]]
    assert len(hours) == 25 and hours[2:4] == ["02:00:00+02:00", "02:00:00+01:00"]


def test_metrics_wait_for_news(serve, models):
    with MjpegCamera(EMPTY) as camera:
        node = serve(models, streams={"s": {"source": camera.url, "model": "objects"}})
        first = node.metrics(lambda metrics: metrics["streams"]["s"]["gated"] > 5 and metrics["uptime_s"] > 2)
        idle = node.metrics(lambda metrics: metrics["streams"]["s"]["gated"] > first["streams"]["s"]["gated"])
        assert not has_news(idle | {"cpu_percent": first["cpu_percent"] + 1}, first)
        node.ask("objects", EMPTY)
        assert has_news(node.metrics(), idle) and has_news(idle | {"memory_mb": idle["memory_mb"] + 50}, idle)
    assert 86400 / quiet_s(size := len(json.dumps(idle))) * size < 350_000
