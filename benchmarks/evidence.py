"""What `evidence` and `clips` cost: python -m benchmarks.evidence [cpu] [clips] [churn]

Everything is real and on this machine. Exits 1 if a target is missed.
"""

import contextlib
import io
import itertools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks.cameras import still_camera
from benchmarks.streams import watching
from tests.streams.scenes import PEOPLE_CLIP, SSD, Topics
from tests.support import tflite
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.cameras import RtspServer
from tests.support.daemon import Daemon
from tests.support.data import DATA
from tests.support.home_assistant import film

CLIP_S, LIMIT_MB = 135, 4


def _family(node):
    return (daemon := psutil.Process(node.process.pid)), *daemon.children(recursive=True)


def cpu_s(node):
    return sum(sum(process.cpu_times()[:4]) for process in _family(node))


def _pictures(bus):
    return [each for topic, heard in bus.messages.copy().items() if "/evidence/" in topic for each in heard]


def cpu(folder):
    """Two nodes watch the same camera at the same time."""
    with RtspServer(folder) as server, contextlib.ExitStack() as stack:
        streams = [{"door": {"source": server.url("people"), "evidence": evidence}} for evidence in (False, True)]
        nodes = [stack.enter_context(watching(folder, SSD, each, 1))[0] for each in streams]
        server.play("people", DATA / PEOPLE_CLIP)
        for node in nodes:
            Topics(node, "door").wait_results(1)
        before = [*map(cpu_s, nodes)]
        time.sleep(CLIP_S)
        off, on = (cpu_s(node) - began for node, began in zip(nodes, before, strict=True))
        pictures = len(_pictures(nodes[1].bus))
    print(f"CPU: {off:.1f} s without evidence, {on:.1f} s with it ({on / off - 1:+.1%}), for {pictures} pictures")
    return on < 1.1 * off and pictures > 0


def clips(folder):
    """Without and with clips: two nodes on a busy camera, and two with `idle: keyframes` on a still one."""
    models = {"objects": {"file": DATA / SSD}}
    with RtspServer(folder) as server, contextlib.ExitStack() as stack:
        nodes = []
        for (idle, path), has_clips in itertools.product((("all", "people"), ("keyframes", "still")), (False, True)):
            bus = stack.enter_context(Bus(broker := stack.enter_context(Broker(folder))))
            door = {"source": "front", "model": "objects", "classes": ["person"], "clips": has_clips}
            sections = {"sources": {"front": {"url": server.url(path), "idle": idle}}, "streams": {"door": door}}
            sections |= {"accelerators": {"cpu": {"workers": 1}}, "node": {"metrics_interval_s": 60}}
            nodes.append(stack.enter_context(Daemon(folder, broker, bus, models, **sections)))
        server.play("still", still_camera(folder / "still.mp4"), laps=100)
        server.play("people", DATA / PEOPLE_CLIP)
        for node in nodes:
            Topics(node, "door").wait_results(1)
        before, memory = [*map(cpu_s, nodes)], []
        for _ in range(3):
            time.sleep(CLIP_S / 3)
            memory.append(sum(each.memory_info().rss for each in _family(nodes[1])) / 2**20)
        spent = [cpu_s(node) - began for node, began in zip(nodes, before, strict=True)]
        made = [len([*node.state_dir.glob("clips/*")]) for node in nodes[1::2]]
    for idle, off, on, count in zip(("all", "keyframes"), spent[::2], spent[1::2], made, strict=True):
        print(f"idle: {idle}: {off:.1f} s of CPU without clips, {on:.1f} s with {count} ({on / off - 1:+.1%})")
    print(f"memory after each third: {', '.join(f'{each:.1f}' for each in memory)} MB")
    return made[0] > 0 and spent[1] < 1.05 * spent[0] and spent[3] < 1.05 * spent[2] and memory[2] < 1.05 * memory[0]


def grainy(subject):
    pixels = np.random.default_rng(0).integers(60, 200, (720, 1280, 1), np.uint8).repeat(3, axis=2)
    if subject:
        pixels[200:600, 300:600] = (255, 0, 0)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def churn(folder):
    """Subjects come and go until twelve times the store's limit has passed through it."""
    models = {"objects": {"file": tflite.colour_detector(folder / "objects.tflite")}}
    keys = {"source": "mqtt:door", "model": "objects", "fps": 50, "motion": False, "leave_after_ms": 0}
    sections = {"streams": {"door": keys | {"evidence": True}}, "limits": {"evidence_mb": LIMIT_MB}}
    scenes, passed_mb, largest_mb, memory_mb = (grainy(True), grainy(False)), 0, 0, []
    with Broker(folder) as broker, Bus(broker) as bus, Daemon(folder, broker, bus, models, **sections) as node:
        events = bus.messages[f"{node.root}/streams/door/events"]
        while passed_mb < 12 * LIMIT_MB:
            for scene in scenes:
                film(bus, "door", scene, lambda count=len(events): len(events) > count)  # noqa: B008
            passed_mb = sum(len(picture.payload) for picture in _pictures(bus)) / 2**20
            largest_mb = max(largest_mb, size_mb := (node.state_dir / "evidence.sqlite").stat().st_size / 2**20)
            if passed_mb > 2 * LIMIT_MB:
                memory_mb.append(psutil.Process(node.process.pid).memory_info().rss / 2**20)
    early, late = np.median(memory_mb[:10]), np.median(memory_mb[-10:])
    print(
        f"{passed_mb:.0f} MB through a limit of {LIMIT_MB}: {size_mb:.2f} MB at the end, and {largest_mb:.2f} at most"
    )
    print(f"the daemon's memory: {early:.1f} MB once warm, {late:.1f} MB at the end")
    return 0.8 * LIMIT_MB < size_mb <= largest_mb <= LIMIT_MB and late < 1.05 * early


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cpu, clips, churn)}
    with tempfile.TemporaryDirectory() as scratch:
        missed = [name for name in sys.argv[1:] or parts if not parts[name](Path(scratch))]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)
