"""MobileNet v2 with 30% of its classes' weights damaged, against each gate alone, and what a shadow trial costs.

Exits 1 unless each gate stops that model and passes an equally good one, and live p99 rises by under 20% in a trial.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tests.fleet.desk import Desk, status
from tests.support.broker import SHIPPED_SETTINGS, Broker
from tests.support.bus import Bus
from tests.support.daemon import Daemon
from tests.support.data import DATA

MODEL, PICTURES = DATA / "models/classify/mobilenet_v2_1.0_224_quant.tflite", DATA / "eval/imagenet200"
CLASSES, ALLOWED = 1001, 1.2


def variants(folder, seed=1):
    """One with the weights of 30% of its classes shuffled, and one with every class weight moved by up to a step."""
    data, rng = MODEL.read_bytes(), np.random.default_rng(seed)
    interpreter = Interpreter(model_content=data)
    last = next(each for each in interpreter.get_tensor_details() if [*each["shape"]] == [CLASSES, 1, 1, 1280])
    weights = interpreter.get_tensor(last["index"]).reshape(CLASSES, -1)
    damaged, rows = weights.copy(), rng.random(CLASSES) < 0.3
    damaged[rows] = rng.permuted(weights[rows], axis=1)
    nudged = np.clip(weights + rng.integers(-1, 2, weights.shape), 0, 255).astype(np.uint8)
    for name, changed in (("damaged", damaged), ("equal", nudged)):
        (folder / f"{name}.tflite").write_bytes(data.replace(weights.tobytes(), changed.tobytes()))
        yield folder / f"{name}.tflite"


@contextlib.contextmanager
def traffic(daemon):
    """One client that pauses 0 to 40 ms, so no request waits for another. Gives each one's start and its seconds."""
    pictures, timings, stop = [path.read_bytes() for path in sorted(PICTURES.glob("*.JPEG"))], [], threading.Event()

    def send():
        rng = random.Random(1)
        for picture in itertools.cycle(pictures):
            began = time.monotonic()
            assert daemon.ask("m", picture)["status"] == "ok"
            timings.append((began, time.monotonic() - began))
            if stop.wait(rng.uniform(0, 0.04)):
                return

    (client := threading.Thread(target=send)).start()
    try:
        yield timings
    finally:
        stop.set()
        client.join()


def deploy(desk, path, **gate):
    with desk.start_deploy({"m": {"file": path, **gate}}, "--canary", "a", "--accept", "--json") as process:
        result, said = process.communicate()
    nodes = json.loads(result)["nodes"] if result else []
    lines = [line for line in said.splitlines() if "top1" in line] + [str(n["error"] or n["shadow"]) for n in nodes]
    print(f"{path.stem}, {' and '.join(gate)}: exit {process.returncode}. {' '.join(lines)}", flush=True)
    return process.returncode


def gates(desk, daemon, damaged, equal):
    evaluation, shadow = {"evaluation": {"dataset": PICTURES}}, {"shadow": {"wait_s": 60}}
    stopped = deploy(desk, damaged, **evaluation) == 1
    with traffic(daemon):
        stopped &= deploy(desk, damaged, **shadow) == 1
        return deploy(desk, equal, **evaluation, **shadow) == 0 and stopped


def latency(desk, daemon, equal, seconds):
    """Spells with and without a trial, at its default settings, by turns. A trial that outlasts its spell is halted."""
    spells = {False: [], True: []}
    with traffic(daemon) as timings:
        for number, trying in enumerate((False, True) * 3, 100):
            order = desk.order(number, {"m": {"file": equal, "shadow": {}}}, upload=trying, admitted=("a",) * trying)
            desk.publish(order)
            status(daemon, state="shadow" if trying else "active")
            began = time.monotonic()
            while time.monotonic() < began + seconds and (not trying or status(daemon)["shadow"]["m"]["samples"] < 170):
                time.sleep(0.1)
            spells[trying] += [took for start, took in timings if start >= began]
            if trying:
                print(f"  {status(daemon)['shadow']['m']['samples']} samples in {time.monotonic() - began:.0f} s")
    (p50, p99), (trial_p50, trial_p99) = (np.percentile(spell, [50, 99]) * 1000 for spell in spells.values())
    print(f"Without a trial: p50 {p50:.1f} ms, p99 {p99:.1f} ms, of {len(spells[False])} requests.")
    print(
        f"In a trial: p50 {trial_p50:.1f} ms, p99 {trial_p99:.1f} ms, of {len(spells[True])}: {trial_p99 / p99:.2f}x."
    )
    return trial_p99 < ALLOWED * p99


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["gates", "latency"])
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--spell-s", type=float, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        os.environ["XDG_STATE_HOME"], folder = scratch, Path(scratch)
        broker = stack.enter_context(Broker(folder, SHIPPED_SETTINGS))
        desk, (damaged, equal) = Desk(folder, broker, stack.enter_context(Bus(broker))), variants(folder)
        sections = desk.node("a") | {"accelerators": {"cpu": {"workers": options.workers}}}
        sections["node"]["metrics_interval_s"] = 60
        daemon = stack.enter_context(Daemon(folder, broker, desk.bus, {}, **sections))
        desk.deploy({"m": {"file": MODEL}})
        passed = options.only == "latency" or gates(desk, daemon, damaged, equal)
        if options.only != "gates":
            desk.deploy({"m": {"file": MODEL}}, "--accept")
            passed &= latency(desk, daemon, equal, options.spell_s)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
