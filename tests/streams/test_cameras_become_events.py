"""Video files and network cameras, through a real daemon."""

import io
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from inferd.streams.feeds.sources import _FRAMES_AT_ONCE
from tests.streams.scenes import EMPTY, RIGHT, SIZE, Topics, decoders, person, seconds
from tests.support import tflite
from tests.support.cameras import MjpegCamera, clip
from tests.support.waiting import until

QUICK = {"model": "objects", "fps": 20, "leave_after_ms": 300, "classes": ["Person", "bird"]}


def test_a_walk_through_a_zone_in_a_file_gives_its_four_events(serve, bus, models, tmp_path):
    walk = [person(0.05)] * 10 + [person(left) for left in np.linspace(0.05, 0.75, 20)]
    walk[15] = walk[22] = EMPTY  # flicker
    video = clip(tmp_path / "walk 100%d.mp4", [EMPTY] * 4 + walk + [EMPTY] * 10)
    keys = {"zones": {"right": RIGHT}, "snapshot": True, "then": {"person": "colours"}}
    node = serve(models, streams={"door": QUICK | {"source": video} | keys})
    door = Topics(node, "door")
    events = door.wait_events(5)
    assert [event["seq"] for event in events] == [1, 2, 3, 4, 5]
    assert events.pop([event["event"] for event in events].index("answer"))["answer"] == "red"
    assert [(event["event"], event["label"], event["zone"]) for event in events] == [
        (e, "person", z) for e, z in (("enter", None), ("enter", "right"), ("leave", "right"), ("leave", None))
    ]
    assert len({(e["track"], e["boot"], e["node"], e["stream"], e["source"], e["replayed"]) for e in events}) == 1
    assert events[0]["then"]["classes"][0]["label"] == "red" and events[0]["then"]["classes"][0]["score"] > 0.8
    assert events[0]["box"] == pytest.approx([0.05, 0.25, 0.25, 1], abs=0.04)
    assert 1 < seconds(events[3]["time"]) - seconds(events[0]["time"]) < 10  # it played in real time

    none = {"person": 0, "bird": 0}
    assert door.state("ended") == {"source_health": "ended", "counts": none, "zones": {"right": none}}
    results = door.results
    assert [result["seq"] for result in results] == [*range(1, len(results) + 1)]
    assert results[0]["image"] == {"width": SIZE[0], "height": SIZE[1]} and results[0]["boot"] == events[0]["boot"]
    snapshots = bus.messages[f"{door.root}/snapshot"]
    until(lambda: len(snapshots) == 2)
    drawn = np.asarray(Image.open(io.BytesIO(snapshots[0].payload)), int)
    assert np.abs(drawn[200, 50] - (255, 0, 0)).max() < 20 and np.abs(drawn[20, 120] - 128).max() < 8
    assert drawn[120, 300, 0] - drawn[120, 300, 2] > 15  # the zone's tint
    assert door.info("ended")["node_health"] == "ok"

    mapped = Path(f"/proc/{node.process.pid}/maps").read_text()
    assert not [name for name in ("/numpy/", "/PIL/", "libavcodec", "/dev/shm") if name in mapped]


def test_a_camera_is_shared_gated_and_reopened_after_every_kind_of_fault(serve, models):
    with MjpegCamera(person(0.1), fps=40) as camera:
        streams = {
            "door": QUICK | {"source": "front"},
            "tint": {"source": "front", "model": "colours", "motion": False},
        }
        node = serve(models, sources={"front": {"url": camera.url}}, streams=streams)
        door, tint = Topics(node, "door"), Topics(node, "tint")
        door.state(person=1)
        before = door.counters()
        after = door.counters(lambda counters: counters["gated"] > before["gated"] + 15)
        assert after["frames"] == before["frames"] and door.story == [
            ("enter", "person", None)
        ]  # still, and still there
        assert camera.connections == len(decoders(node)) == 1
        times = [seconds(result["time"]) for result in tint.wait_results(5)]
        assert (len(times) - 2) / (times[-1] - times[0]) <= 5

        camera.scene = person(0.1, (160, 120))
        assert "changed its resolution to 160 x 120" in door.state("failed")["problem"]
        node.bus.latest(door.root, lambda result: result["image"]["width"] == 160)
        door.state(person=1)

        decoders(node)[0].send_signal(signal.SIGSEGV)
        assert "SIGSEGV" in door.state("failed")["problem"]
        door.state(person=1)

        camera.scene = None
        assert "no frame for 5 s" in door.state("stalled", person=0)["problem"]
        assert door.info("stalled")["node_health"] == "degraded"
        camera.scene = EMPTY
        assert door.info("ok")["problem"] is None

        assert node.reload(streams={})
        until(lambda: not decoders(node) and not camera.viewers)
        node.bus.wait(f"{door.root}/state", lambda message: not message.payload)


def test_passwords_reach_the_camera_and_nothing_else(serve, bus, models, tmp_path):
    password = "s3cret/@:#?% é"
    (tmp_path / "password").write_text(f"\ufeff{password}\r\n")
    with MjpegCamera(person(0.1), login=f"admin:{password}") as camera:
        with_login = lambda login: camera.url.replace("//", f"//{login}@")  # noqa: E731
        sources = {"front": {"url": with_login("admin"), "password_file": tmp_path / "password"}}
        wrong = f"{with_login('admin:s3cret')}/password=s3cret?pwd=s3cret"
        node = serve(
            models, sources=sources, streams={"door": QUICK | {"source": "front"}, "shed": QUICK | {"source": wrong}}
        )
        Topics(node, "door").state(person=1)
        shed = Topics(node, "shed").info("failed")
        assert "401 Unauthorized" in shed["problem"] and shed["source"] == f"http://127.0.0.1:{camera.port}"
        of_processes = [str((child.cmdline(), child.environ().values())) for child in decoders(node)[:1]]
    heard = [str(message.payload) for messages in [*bus.messages.values()] for message in messages]
    assert "401" in node.log and not [text for text in (node.log, *of_processes, *heard) if "s3cret" in text]


def test_a_slow_model_gets_the_newest_frame_and_streams_share_it(serve, models, tmp_path):
    busy = {"file": tflite.slow(tmp_path / "slow.tflite", 60), "task": "tensors"}
    with MjpegCamera(EMPTY, fps=50) as camera:
        streams = {name: QUICK | {"source": camera.url, "fps": 50, "motion": False} for name in "ab"}
        node = serve(models | {"busy": busy}, streams=streams)
        first, second = Topics(node, "a"), Topics(node, "b")
        first.state()
        before = first.counters(), second.counters()
        replies = [node.send("busy", [[1, 2, 3, 4]]) for _ in range(12)]
        assert all(node.bus.latest(reply)["status"] == "ok" for reply in replies)
        skipped = [
            view.counters()["skipped"] - old["skipped"] for view, old in zip((first, second), before, strict=True)
        ]
        assert min(skipped) > 5 and max(skipped) < 2 * min(skipped)

        (worker,) = node.workers()
        worker.suspend()
        camera.scene = person(0.1)
        time.sleep(0.5)  # 25 frames go by
        resumed, seen = time.time(), len(first.results)
        worker.resume()
        assert seconds(first.wait_results(seen + 3)[seen + 2]["time"]) > resumed - 0.1


def test_cameras_that_wait_their_turn_change_their_frames_for_newer_ones(serve, models):
    with MjpegCamera(EMPTY, fps=50) as camera:
        keys = QUICK | {"source": camera.url, "fps": 50}
        streams = {f"s{number}": keys | {"motion": False} for number in range(_FRAMES_AT_ONCE + 4)}
        node = serve(models, streams=streams | {"still": keys})
        views, still = [Topics(node, name) for name in streams], Topics(node, "still")

        def let_frames_pass():
            gated = still.counters()["gated"]
            until(lambda: still.counters()["gated"] > gated + 5)
            return time.time()

        until(lambda: all(view.results for view in (*views, still)))
        (worker,) = node.workers()
        worker.suspend()
        all_taken = let_frames_pass()
        let_frames_pass()
        seen = [len(view.results) for view in views]
        worker.resume()
        times = [seconds(view.wait_results(count + 1)[count]["time"]) for view, count in zip(views, seen, strict=True)]
        assert sum(taken < all_taken for taken in times) <= _FRAMES_AT_ONCE


def test_what_cannot_be_watched_says_why_and_the_rest_runs(serve, models, tmp_path):
    (tmp_path / "page.mp4").write_text("<html>")
    Image.new("RGB", (1000, 700)).save(tmp_path / "large.png")
    causes = {
        "absent": ({"source": tmp_path / "absent.mp4"}, "No such file or directory. Check its path"),
        "page": ({"source": tmp_path / "page.mp4"}, "Invalid data"),
        "large": ({"source": tmp_path / "large.png"}, "1000 x 700, over `limits.max_megapixels`"),
        "label": ({"source": "mqtt:a", "classes": ["persn"]}, "Did you mean `person`?"),
    }
    streams = {name: QUICK | keys for name, (keys, _) in causes.items()} | {"yard": QUICK | {"source": "yard"}}
    node = serve(models, streams=streams, limits={"max_megapixels": 0.5})
    for name, (_, cause) in causes.items():
        assert cause in Topics(node, name).state("failed")["problem"]
    assert node.ask("objects", person(0.1))["detections"][0]["label"] == "person"

    assert node.reload(streams={"yard": streams["yard"]})
    info = node.info(lambda info: [*info["streams"]] == ["yard"])
    assert info["health"] == "ok" and info["streams"]["yard"]["health"] == "missing"
    assert info["problems"] == ["stream yard: skipped, since this node has no source `yard`."]
    (tmp_path / "photo.jpg").write_bytes(person(0.1))
    assert node.reload(sources={"yard": {"url": (tmp_path / "photo.jpg").as_uri()}})
    assert Topics(node, "yard").wait_events(1)[0]["source"] == "yard"


def test_too_little_shared_memory_is_a_clear_error(serve, models, tmp_path):
    small = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=1m none /dev/shm && exec "$@"',
        "sh",
    ]
    if subprocess.run([*small, "true"], capture_output=True).returncode:
        # Where no namespace may be made, a limit on the size of files fails the same reservation.
        small = ["prlimit", f"--fsize={1 << 20}"]
    for name, size in (("large", (1920, 1080)), ("small", SIZE)):
        (tmp_path / f"{name}.jpg").write_bytes(person(0.1, size))
    streams = {name: QUICK | {"source": tmp_path / f"{name}.jpg"} for name in ("large", "small")}
    node = serve(models, streams=streams, wrapper=small)
    problem = Topics(node, "large").info("failed")["problem"]
    assert "too little shared memory: each stream of 1920 x 1080 needs 5.9 MB in /dev/shm" in problem
    assert "--shm-size" in problem and problem in node.log
    assert Topics(node, "small").wait_results(1)[0]["detections"][0]["label"] == "person"
