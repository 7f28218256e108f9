"""Releases with no gate keys: python -m benchmarks.default_trial [verdicts] [cost]

Exits 1 unless every bad release is stopped, and holding inputs costs under 2% of throughput and 10 MB.
"""

import contextlib
import json
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.fleet_gates import MODEL, PICTURES, variants
from tests.fleet.desk import Desk
from tests.support.broker import SHIPPED_SETTINGS, Broker
from tests.support.bus import Bus
from tests.support.daemon import Daemon
from tests.support.data import DATA

YOLOS, FITTED = DATA / "models/yolo_copyleft", DATA / "sensor/models"
SSD = DATA / "models/detect/coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite"
_PAIRS = 7  # of nodes, since two like processes differ by a few percent for as long as they live


def pictures(folder, count, seed):
    return [path.read_bytes() for path in random.Random(seed).sample(sorted(folder.rglob("*.[jJ][pP]*[gG]")), count)]


def readings(count):
    rng = random.Random(1)
    return [json.dumps([[power := rng.uniform(200, 1800), 230, power / 230]]).encode() for _ in range(count)]


def families(folder):
    """Each is the running entry, its traffic, the harmless releases in their order, and the bad ones."""
    nudged = []
    for seed in range(8):
        (own := folder / f"seed{seed}").mkdir()
        damaged, equal = variants(own, seed)
        nudged.append({"file": equal})
    onnx = {"file": DATA / "models/onnx/mobilenet_v2_1.0_224_int8_per_tensor.onnx"}
    named = {"labels": DATA / "labels/imagenet_labels.txt"}  # the ONNX model has no background, so its numbers differ
    like = [each | named for each in (*nudged[:7], onnx)]
    yield {"file": MODEL} | named, pictures(PICTURES, 40, 1), like, [{"file": damaged} | named]
    coco, names = DATA / "eval/coco_val128", (DATA / "labels/coco80.txt").read_text().split("\n")[:80]
    v5, v5_8 = ({"file": YOLOS / f"yolov5n-{kind}.tflite", "labels": names} for kind in ("fp16", "int8"))
    yield v5, pictures(coco, 24, 2), [v5_8, v5], [v5 | {"labels": [names[1], names[0], *names[2:]]}]
    v26 = [{"file": YOLOS / f"yolo26n_{name}", "labels": names} for name in ("float.onnx", "int8.onnx", "int8.tflite")]
    yield v26[0], pictures(coco, 16, 3), [v26[1], v26[2], v26[0]], []
    edits = [{"threshold": 0.45}, {"threshold": 0.5}, {"threshold": 0.55}, {"threshold": 0.55, "optimize": False}]
    yield (
        {"file": SSD},
        pictures(coco, 40, 4),
        [{"file": SSD} | each for each in edits],
        [{"file": SSD, "threshold": 0.95}],
    )
    clf, v2, bad = ({"file": FITTED / f"clf{end}.onnx", "task": "classify"} for end in ("", "_v2", "_bad"))
    yield clf, readings(60), [v2, clf], [bad]
    rul, negated = ({"file": FITTED / f"rul{end}.onnx", "task": "regress"} for end in ("", "_bad"))
    yield rul, readings(60), [rul | {"optimize": False}], [negated]


@contextlib.contextmanager
def node(folder, entry, in_fleet=True):
    (own := Path(tempfile.mkdtemp(dir=folder))).chmod(0o700)
    with Broker(own, SHIPPED_SETTINGS) as broker, Bus(broker) as bus:
        desk = Desk(own, broker, bus)
        sections = desk.node("a") | {"accelerators": {"cpu": {"workers": 1}}, "mqtt": {}}
        sections["node"]["metrics_interval_s"] = 60
        with Daemon(
            own, broker, bus, {"m": entry}, **{k: v for k, v in sections.items() if in_fleet or k != "fleet"}
        ) as it:
            yield desk, it


def verdicts(folder):
    false_alarms, tried, missed = 0, 0, 0
    for running, traffic, harmless, bad in families(folder):
        with node(folder, running) as (desk, daemon):
            for payload in traffic:
                assert daemon.ask("m", payload)["status"] == "ok"
            for entry in (*bad, *harmless):
                began = time.monotonic()
                with desk.start_deploy({"m": entry}, "--json") as process:
                    figures = json.loads(process.communicate()[0])["nodes"][0]["shadow"]["m"]
                is_bad, is_stopped = entry in bad, process.returncode == 1
                missed, tried = missed + (is_bad and not is_stopped), tried + (not is_bad)
                false_alarms += is_stopped and not is_bad
                print(
                    f"{'bad' if is_bad else 'harmless':8} {entry['file'].name} {[*entry][1:]}: {figures['verdict']}, "
                    f"{figures['agreement']} of {figures['samples']}, in {time.monotonic() - began:.0f} s",
                    flush=True,
                )
    print(f"{missed} bad releases passed, and {false_alarms} of {tried} harmless ones were stopped.")
    return not missed


def cost(folder):
    """The CPU that a request costs the daemon and its worker, with and without `fleet` by turns."""
    passed = True
    cases = (
        ({"file": MODEL}, pictures(PICTURES, 200, 1)),
        ({"file": FITTED / "clf.onnx", "task": "classify"}, readings(4000)),
    )
    for entry, traffic in cases:
        ratios, grown_mb = zip(*(_weigh(folder, entry, traffic) for _ in range(_PAIRS)), strict=True)
        ratio, spread = statistics.median(ratios), f"{min(ratios) - 1:+.1%} to {max(ratios) - 1:+.1%}"
        print(f"{entry['file'].name}: {ratio - 1:+.1%} CPU a request ({spread}), {max(grown_mb):+.1f} MB")
        passed &= ratio < 1.02 and max(grown_mb) < 10
    return passed


def _weigh(folder, entry, traffic):
    with node(folder, entry, False) as (_, plain), node(folder, entry) as (_, holding):
        own = [psutil.Process(daemon.process.pid) for daemon in (plain, holding)]
        before, ratios = [each.memory_info().rss for each in own], []
        for turn in range(12):
            spent = {}
            for daemon, process in sorted(zip((plain, holding), own, strict=True), key=lambda _: random.random()):
                began = _cpu_ns(process)
                for topic in [daemon.send("m", payload, 1) for payload in traffic[turn % 4 :: 4]]:
                    daemon.bus.latest(topic)
                spent[daemon] = _cpu_ns(process) - began
            ratios.append(spent[holding] / spent[plain])
        without, held = ((each.memory_info().rss - was) / 2**20 for each, was in zip(own, before, strict=True))
    return statistics.median(ratios), held - without


def _cpu_ns(daemon):
    tasks = (
        task for each in (daemon, *daemon.children(recursive=True)) for task in Path(f"/proc/{each.pid}/task").iterdir()
    )
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (verdicts, cost)}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_STATE_HOME"] = scratch
        missed = [name for name in sys.argv[1:] or parts if not parts[name](Path(scratch))]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)
