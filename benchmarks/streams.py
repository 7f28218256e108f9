"""The gate, many streams at once, and a full outbox: python -m benchmarks.streams [gate] [eight] [outbox]

Everything is real and on this machine: MediaMTX, Mosquitto, the daemon and the models. Exits 1 if a target is missed.
"""

import asyncio
import contextlib
import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import psutil

from inferd.manifest.local import Limits, MqttSpec
from inferd.mqtt.connection import Connection, Identity
from inferd.streams.outbox.file import OutboxFile
from inferd.streams.outbox.outbox import BrokerCarrier, Outbox
from inferd.streams.outbox.policy import OutboxEntry, Transaction
from tests.streams.scenes import PEOPLE_CLIP, SSD, Topics, are_the_six_people, seconds, visits
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.cameras import RtspServer, clip
from tests.support.daemon import Daemon
from tests.support.data import DATA

NOISE_LEVELS = 8
# What each of the eight streams asks for, and for how many seconds. The second is more than two cores can give.
LOADS = {
    "SSD MobileNet v1 at 5 fps": (SSD, 5, 90),
    "YOLOv5n fp16 at 10 fps": ("models/yolo_copyleft/yolov5n-fp16.tflite", 10, 30),
}


@contextlib.contextmanager
def watching(folder, model, streams, workers):
    models, accelerators = {"objects": {"file": DATA / model, "task": "detect"}}, {"cpu": {"workers": workers}}
    streams = {name: {"model": "objects", "classes": ["0"]} | keys for name, keys in streams.items()}
    with (
        Broker(folder) as broker,
        Bus(broker) as bus,
        Daemon(
            folder, broker, bus, models, streams=streams, accelerators=accelerators, node={"metrics_interval_s": 1}
        ) as node,
    ):
        yield node, {name: Topics(node, name) for name in streams}


def noisy_still(path):
    """The clip's empty room with fresh noise on each frame, at a quality that keeps the noise."""
    with av.open(str(DATA / PEOPLE_CLIP)) as video:
        room = next(video.decode(video=0)).to_ndarray(format="rgb24")
    random = np.random.default_rng(0)
    frames = (
        (room + random.normal(0, NOISE_LEVELS, (*room.shape[:2], 1))).clip(0, 255).astype(np.uint8) for _ in range(100)
    )
    return clip(path, frames, 10, crf="20", g="20", preset="veryfast", bf="0")


def gate(folder):
    """Each scene is watched with and without the gate, side by side."""
    still = noisy_still(folder / "still.mp4")
    with RtspServer(folder) as server:
        streams = {
            f"{scene}-{motion}": {"source": server.url(scene), "motion": motion}
            for scene in ("still", "people")
            for motion in (True, False)
        }
        server.play("still", still, laps=15)
        began, playing = time.time(), server.play("people", DATA / PEOPLE_CLIP)
        with watching(folder, SSD, streams, 1) as (_, topics):
            playing.join()
            time.sleep(1)
            runs = {name: one.counters()["frames"] for name, one in topics.items()}
            found = {motion: visits(topics[f"people-{motion}"].events, began) for motion in (True, False)}
    saved = {scene: 1 - runs[f"{scene}-True"] / runs[f"{scene}-False"] for scene in ("still", "people")}
    for scene, share in saved.items():
        print(
            f"{scene}: {runs[f'{scene}-True']} runs with the gate, {runs[f'{scene}-False']} without: {share:.1%} saved"
        )
    print(f"visits with the gate:    {found[True]}\nvisits without the gate: {found[False]}")
    return saved["still"] >= 0.9 and all(map(are_the_six_people, found.values()))


def eight(folder):
    return all([_eight(folder, title, *load) for title, load in LOADS.items()])  # noqa: C419


def _eight(folder, title, model, fps, duration_s):
    with RtspServer(folder) as server:
        keys = {"fps": fps, "motion": False, "regions": False}
        streams = {f"s{n}": {"source": server.url(f"s{n}")} | keys for n in range(8)}
        for number, name in enumerate(streams):
            server.play(name, DATA / PEOPLE_CLIP, start_s=number * 15, laps=2)
        with watching(folder, model, streams, 2) as (node, topics):
            for one in topics.values():
                one.wait_results(5 * fps // 2)
            daemon = psutil.Process(node.process.pid)
            family = [daemon, *daemon.children(recursive=True)]
            began, cpu_s, memory = time.monotonic(), _cpu_s(family), []
            for _ in range(duration_s // 5):
                time.sleep(5)
                memory.append(sum(process.memory_full_info().pss for process in family) / 2**20)
            cores, ended = (_cpu_s(family) - cpu_s) / (time.monotonic() - began), time.monotonic()
            skipped = sum(one.counters()["skipped"] for one in topics.values())
            heard = [[m for m in node.bus.messages[one.root] if began < m.timestamp < ended] for one in topics.values()]
    to_wall_s = time.time() - time.monotonic()
    delays = [(m.timestamp + to_wall_s - seconds(json.loads(m.payload)["time"])) * 1000 for each in heard for m in each]
    rates, third = [len(each) / (ended - began) for each in heard], len(memory) // 3
    early, late = np.median(memory[:third]), np.median(memory[-third:])
    print(
        f"{title}, {duration_s} s: {min(rates):.1f} to {max(rates):.1f} results a second for each, {skipped} skipped, "
        f"{cores:.2f} cores\n  frame to subscriber: median {np.median(delays):.0f} ms, "
        f"p99 {np.percentile(delays, 99):.0f} ms, worst {max(delays):.0f} ms\n"
        f"  memory (PSS of {len(family)} processes): {early:.1f} MB in the first third, {late:.1f} MB in the last"
    )
    return max(delays) < 500 and late < early * 1.02 and min(rates) > 0.8 * max(rates)


def outbox(folder):
    """A full outbox of the default size: how soon a new event is safe on disk, and how fast the old ones leave."""
    file, event = OutboxFile(folder, Limits().outbox_mb), b'{"pad":"%b"}' % (b"x" * 240)  # as long as a real one
    for first in itertools.count(1, 10_000):
        if file.run(Transaction([OutboxEntry(n, "door", event) for n in range(first, first + 10_000)], 0, 0, 0)).lost:
            break
    file.close()
    with Broker(folder) as broker:
        return asyncio.run(_outbox(folder, broker, event))


async def _outbox(folder, broker, event):
    control = Connection(MqttSpec(url=broker.url), Identity(client_id="outbox"))
    box, began = (
        Outbox(folder, Limits().outbox_mb, BrokerCarrier(control, "streams"), lambda *_: None),
        time.monotonic(),
    )
    await box.start()
    held, opening_s, delays = box.depth, time.monotonic() - began, []
    for _ in range(40):
        box.add("door", event)
        began = time.monotonic()
        while not box._policy.idle:
            await asyncio.sleep(0.002)
        delays.append((time.monotonic() - began) * 1000)
    size_mb = sum(path.stat().st_size for path in folder.glob("outbox*")) / 2**20
    control.start()
    await control.wait_ready()
    before = box.depth
    await asyncio.sleep(5)
    print(
        f"{held:,} events in {size_mb:.1f} MB, opened in {opening_s:.2f} s; a new one is on disk after "
        f"{np.median(delays):.0f} ms, at worst {max(delays):.0f} ms; {(before - box.depth) / 5:.0f} a second drain"
    )
    await box.stop()
    await control.stop()
    return max(delays) < 1000 and size_mb <= Limits().outbox_mb


def _cpu_s(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def main():
    parts = {"gate": gate, "eight": eight, "outbox": outbox}
    with tempfile.TemporaryDirectory() as folder:
        missed = [name for name in sys.argv[1:] or parts if not parts[name](Path(folder))]
    sys.exit(f"missed the target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
