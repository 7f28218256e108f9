"""Whether anything grows over many requests and reloads, and what five times the capacity does."""

import contextlib
import os
import time

import psutil

from tests.soak.ledger import Ledger
from tests.support import tflite
from tests.support.broker import SHIPPED_SETTINGS, Broker
from tests.support.daemon import Daemon
from tests.support.waiting import until


@contextlib.contextmanager
def node(folder, model, workers=2, **ledger):
    with Broker(folder, SHIPPED_SETTINGS) as broker, Ledger(broker, "soak", **ledger) as client:
        sections = {"node": {"name": "soak", "metrics_interval_s": 1}, "accelerators": {"cpu": {"workers": workers}}}
        with Daemon(folder, broker, client, {"m": model}, **sections) as daemon:
            yield daemon, client


def footprint(daemon):
    processes = [psutil.Process(daemon.process.pid), *daemon.workers()]
    return {
        "memory_mb": round(sum(process.memory_info().rss for process in processes) / 2**20, 1),
        "descriptors": sum(process.num_fds() for process in processes),
        "processes": len(processes),
    }


def soak_reloads(folder, requests, reloads, picture_model=None):
    """Each reload brings models never seen before. Gives the replies, and the footprint when warm and at the end."""
    picture_model = picture_model or tflite.colour_classifier(folder / "colour.tflite", size=224)
    warm_up, footprints = max(reloads // 10, 2), []
    with node(folder, {"file": tflite.adder(folder / "add.tflite")}) as (daemon, ledger):
        for number in range(1, warm_up + reloads + 1):
            models = {
                "m": {"file": tflite.adder(folder / "add.tflite", 1 + number % 2), "timeout_ms": 10_000 + number},
                "picture": {"file": picture_model, "timeout_ms": 10_000 + number},
            }
            ledger.run(requests // reloads - 50)
            assert ledger.run(50) and daemon.reload(models=models)
            for topic in [f"{daemon.root}/infer/picture/unheard"] * 4:
                ledger.publish(topic, tflite.picture(size=(1280, 720)), ResponseTopic="replies/nobody")
            if number in (warm_up, warm_up + reloads):
                ledger.run(100)
                ledger.settle()
                footprints.append(min((footprint(daemon) for _ in range(20)), key=lambda seen: seen["descriptors"]))
    return ledger.tally, *footprints


@contextlib.contextmanager
def sender_apart():
    """Gives this process one core, and its children, which are the broker and the node, another."""
    cores, sender = sorted(os.sched_getaffinity(0)), psutil.Process()
    _pin([sender], cores[:1])
    _pin(sender.children(recursive=True), cores[-1:])
    try:
        yield
    finally:
        _pin([sender], cores)


def _pin(processes, cores):
    for process in processes:
        for thread in process.threads():
            os.sched_setaffinity(thread.id, cores)


def soak_overload(folder, seconds):
    """Gives `ok` replies a second at capacity and at five times it, in alternate rounds, and two footprints."""
    model = {"file": tflite.slow(folder / "slow.tflite", 10)}
    with node(folder, model, workers=1, constants=[0], qos=0) as (daemon, ledger), sender_apart():
        ledger.run(200, window=16)
        peak, flooded, before = [], [], footprint(daemon)
        for _ in range(5):
            peak.append(_rate(ledger, seconds / 10, lambda elapsed: ledger.run(1, window=16)))
            flooded.append(_rate(ledger, seconds / 10, _pacer(ledger, 5 * peak[-1])))
        until(lambda: not ledger.open)
        return sum(peak) / 5, sum(flooded) / 5, before, footprint(daemon), ledger.tally


def _pacer(ledger, per_second):
    first = ledger.sent
    return lambda elapsed: ledger.ask() if ledger.sent - first < elapsed * per_second else time.sleep(0.002)


def _rate(ledger, seconds, step):
    ledger.settle()
    before, began = ledger.tally["ok"], time.monotonic()
    while (elapsed := time.monotonic() - began) < seconds:
        step(elapsed)
    return (ledger.tally["ok"] - before) / elapsed
