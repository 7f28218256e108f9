"""Failover and scheduling on simulated devices: python -m benchmarks.accelerators

The daemon, its workers, the runtime and the broker are real. The devices are the tests' doubles, so the figures say how
well inferd uses a device of the speed given here, and nothing of any real one. Exits 1 if a target is missed.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from inferd.core.devices import Device
from inferd.core.jobs import Form
from inferd.files.bundles import close_bundle, open_bundle
from inferd.ipc.messages import Run
from inferd.manifest.models import ModelSpec
from tests.doubles.rig import Rig, nef
from tests.doubles.traffic import Traffic, burst, wait_until_serving
from tests.support import tflite
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.daemon import Daemon
from tests.support.worker import Worker

PICTURE = tflite.picture("red", (640, 480))
STICKS = ["edgetpu:usb/2-1", "edgetpu:usb/2-2"]
ROUNDS = 5
TIMEOUT_MS = 1000

# The plainest use of kp: no broker, and a picture that is already decoded and sized.
SEND_THEN_WAIT = """
import sys, time, kp, numpy
group = kp.core.connect_devices([0])
kp.core.load_model_from_file(group, sys.argv[1])
rgba = kp.ImageFormat.KP_IMAGE_FORMAT_RGBA8888
image = kp.GenericInputNodeImage(numpy.zeros((32, 32, 4), "uint8"), image_format=rgba)
for line in sys.stdin:
    start = time.monotonic()
    for number in range(int(line)):
        kp.inference.generic_image_inference_send(group, kp.GenericImageInferenceDescriptor(number, 7, [image]))
        kp.inference.generic_image_inference_receive(group)
    print(int(line) / (time.monotonic() - start), flush=True)
"""


def twins(folder, name, token):
    plain = tflite.colour_classifier(folder / f"{name}.tflite", labels=tflite.COLOURS, size=224)
    compiled = tflite.edgetpu(folder / f"{name}_edgetpu.tflite", token, plain)
    return {"file": str(plain), "edgetpu_file": str(compiled), "timeout_ms": TIMEOUT_MS}


def rate(daemon, models, count=100):
    start = time.monotonic()
    replies = burst(daemon, [(models[number % len(models)], PICTURE) for number in range(count)])
    assert all(reply["status"] == "ok" and reply["accelerator"] != "cpu" for reply in replies)
    return count / (time.monotonic() - start)


def failover(folder, rig, serve):
    daemon, gaps = serve({"a": twins(folder, "a", 1)}), {}
    faults = {
        "a plug": lambda: rig.plug_coral(latency_ms=10, open_ms=3000),
        "an abort": lambda: rig.fail("2-1", "run", "abort"),
        "a hang": lambda: rig.fail("2-1", "run", "hang"),
        "an unplug": lambda: rig.unplug("2-1"),
        "a replug": lambda: rig.plug_coral(latency_ms=10, open_ms=3000),
    }
    with Traffic(daemon, "a", PICTURE, clients=4, pause_s=0.01) as traffic:
        for name, strike in faults.items():
            start = time.monotonic()
            strike()
            traffic.wait_for("cpu")
            traffic.wait_for("cpu" if name == "an unplug" else STICKS[0], replies=50)
            gaps[name] = traffic.longest_gap_s(start) * 1000
    exactly_one = traffic.statuses() == {("ok",)}
    yield "Requests with exactly one `ok`", f"{'all' if exactly_one else 'not all'} {len(traffic.topics)}", exactly_one
    for name, gap in gaps.items():
        yield f"Longest gap in replies after {name}", f"{gap:.0f} ms", gap < 1000 + TIMEOUT_MS * (name == "a hang")


def two_tpus(folder, rig, serve):
    for port in ("2-1", "2-2"):
        rig.plug_coral(port, latency_ms=15)
    daemon = serve({"both": twins(folder, "a", 1), "one": twins(folder, "a", 1) | {"run_on": STICKS[:1]}})
    wait_until_serving(daemon, "both", PICTURE, STICKS)
    wait_until_serving(daemon, "one", PICTURE, STICKS[:1])
    pairs = [(rate(daemon, ["both"], 200), rate(daemon, ["one"])) for _ in range(ROUNDS)]
    yield _ratio("Two TPUs against one", pairs, "requests/s", lambda ratio: ratio >= 1.8)


def cache_swaps(folder, rig, serve):
    count, models = 200, {"a": twins(folder, "a", 1), "b": twins(folder, "b", 2)}
    rig.plug_coral(latency_ms=5, swap_ms=13)
    bundles = [open_bundle(name, ModelSpec(**entry)) for name, entry in models.items()]
    stick = Device(id=STICKS[0], kind="edgetpu", path="/sys/bus/usb/devices/2-1")
    with Worker(stick, env=os.environ | rig.env) as worker:  # a bare worker runs its jobs as they come
        for bundle in bundles:
            worker.load(bundle)
        before = rig["2-1"]["swaps"]
        for number in range(count):
            assert worker.ask(Run(bundles[number % 2].id, Form.FILE), PICTURE)[0].status == "ok"
        first_come = rig["2-1"]["swaps"] - before
    for bundle in bundles:
        close_bundle(bundle)
    daemon, pairs = serve(models), []
    for model in models:
        wait_until_serving(daemon, model, PICTURE, STICKS[:1])
    for _ in range(ROUNDS):
        before = rig["2-1"]["swaps"]
        rate(daemon, list(models), count)
        pairs.append((rig["2-1"]["swaps"] - before, first_come))
    yield _ratio("Cache swaps against first-come order", pairs, "swaps", lambda ratio: ratio <= 0.25)


def kneron_pipelining(folder, rig, serve):
    file = nef(folder / "a.nef", "KL720")
    rig.plug_kneron("2-1", "KL720", latency_ms=10, transfer_ms=5)
    daemon = serve({"a": {"kneron_file": file, "task": "classify"}})
    wait_until_serving(daemon, "a", PICTURE, ["kneron:usb/2-1"])
    with Rig() as other:
        other.plug_kneron("2-1", "KL720", latency_ms=10, transfer_ms=5)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", SEND_THEN_WAIT, file], env=os.environ | other.env, **pipes) as kp:
            pairs = []
            for _ in range(ROUNDS):
                print(100, file=kp.stdin, flush=True)
                waiting = float(kp.stdout.readline())
                pairs.append((rate(daemon, ["a"]), waiting))
    yield _ratio("Kneron pipelining against send-then-wait", pairs, "requests/s", lambda ratio: ratio > 1)


def _ratio(name, pairs, unit, good):
    ours, theirs = sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(pairs) // 2]
    return name, f"{ours / theirs:.2f}x ({ours:.0f} against {theirs:.0f} {unit})", good(ours / theirs)


def measure(scenario):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        rig, broker = stack.enter_context(Rig()), stack.enter_context(Broker(folder))
        bus = stack.enter_context(Bus(broker))
        return list(
            scenario(folder, rig, lambda models: stack.enter_context(Daemon(folder, broker, bus, models, rig.env)))
        )


def main():
    print("| Simulated | Result |\n|---|---|")
    missed = False
    for scenario in (failover, two_tpus, cache_swaps, kneron_pipelining):
        for name, figure, met in measure(scenario):
            print(f"| {name} | {figure}{'' if met else ' MISSED'} |", flush=True)
            missed |= not met
    sys.exit(missed)


if __name__ == "__main__":
    main()
