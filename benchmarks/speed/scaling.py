"""What ten times the work costs a node: python -m benchmarks.speed.scaling [WORK...]

Memory is how far the peaks of the daemon and its workers rise above a node that has done next to nothing, so that
Python's own size cannot hide growth. Exits 1 if time or memory grows more than twelvefold.
"""

import io
import re
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from PIL import Image

from benchmarks.speed.common import as_camera, data, keep
from benchmarks.speed.load import Load
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.daemon import Daemon

MOST = 12
_LEAST_MB = 1  # growth below this is the allocator's noise
_LIMITS = {"max_payload_mb": 128, "queue_mb": 512, "queue_length": 10_000}
_MOBILENET, _TINY = "models/classify/mobilenet_v1_0.5_160_quant.tflite", "models/mlperf_tiny/vww_96_int8.tflite"
_SCENE = "eval/coco_val128/images/000000000139.jpg"


class Node:
    """A fresh daemon with one worker, which has answered one small picture."""

    def __init__(self, stack):
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Broker(self.folder, "max_queued_messages 0"))
        bus = stack.enter_context(Bus(broker, ["inferd/nodes/+/status"]))
        self.daemon = stack.enter_context(
            Daemon(self.folder, broker, bus, {"m": {"file": data(_TINY)}}, limits=_LIMITS)
        )
        self.load = stack.enter_context(closing(Load(broker, self.daemon.name)))
        self.load.burst([as_camera(data(_SCENE), (128, 96))], 1, 0)

    def peak_mb(self):
        pids = [self.daemon.process.pid, *(worker.pid for worker in self.daemon.workers())]
        return sum(int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) for pid in pids) / 1e3


def pixels(node, megapixels, **saving):
    """The same scene, tiled, so that the file grows with the picture."""
    tile, file = Image.open(data(_SCENE)).resize((500, 500)), io.BytesIO()
    picture = Image.new("RGB", (4000, megapixels * 250))
    for left in range(0, picture.width, 500):
        for top in range(0, picture.height, 500):
            picture.paste(tile, (left, top))
    picture.save(file, **saving)
    return min(node.load.burst([file.getvalue()] * 3, 1, 0).latencies_ms) / 1000


def models(node, count):
    """Each file differs in its last bytes, so each is rewritten."""
    entries = dict(node.daemon.manifest["models"])
    for number in range(count):
        (file := node.folder / f"{number}.tflite").write_bytes(data(_MOBILENET).read_bytes() + b"%4d" % number)
        entries[f"m{number}"] = {"file": file}
    began = time.perf_counter()
    assert node.daemon.reload(models=entries)
    return time.perf_counter() - began


def queue(node, length):
    """Sent all at once, and far faster than they are answered."""
    return length / node.load.burst([as_camera(data(_SCENE), (640, 480))] * length, length, 0).per_second


WORK = {  # and the smaller amount of it
    "Megapixels, baseline JPEG": (partial(pixels, format="JPEG", quality=80), 4),
    "Megapixels, progressive JPEG": (partial(pixels, format="JPEG", quality=80, progressive=True), 4),
    "Megapixels, PNG": (partial(pixels, format="PNG", compress_level=1), 2),
    "Models, with a cold cache": (models, 3),
    "Requests in the queue": (queue, 500),
}


def cost(work, amount):
    with ExitStack() as stack:
        node = Node(stack)
        before = node.peak_mb()
        return {"amount": amount, "seconds": work(node, amount), "memory_mb": max(node.peak_mb() - before, _LEAST_MB)}


if __name__ == "__main__":
    missed = False
    for name in [name for name in WORK if not sys.argv[1:] or any(word in name for word in sys.argv[1:])]:
        work, amount = WORK[name]
        small, large = cost(work, amount), cost(work, 10 * amount)
        keep("scaling", {name: [small, large]})
        within = all(large[key] <= MOST * small[key] for key in small)
        missed |= not within
        growth = (f"{key} {small[key]:.4g} to {large[key]:.4g} ({large[key] / small[key]:.1f}x) " for key in small)
        print(f"{name:30}", *growth, "" if within else "MISSED", flush=True)
    sys.exit(missed)
