"""A test's handle on simulated hardware. Processes started with `rig.env` see its devices and the vendor doubles."""

import fcntl
import hashlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.data import ROOT

HERE = Path(__file__).parent
PRELOAD = "libumockdev-preload.so.0"


class Rig:
    """Settings of a device, for `plug_*` and `set`, are `SETTINGS` and `KNERON_SETTINGS` in bus.py."""

    kneron_dir = str(HERE / "kneron")

    def __init__(self, kp_version="3.2.0"):
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-m", "tests.doubles.bus"],
            cwd=ROOT,
            env=os.environ | {"LD_PRELOAD": PRELOAD, "TMPDIR": "/tmp"},  # a socket's path must be short
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.root = Path(self._process.stdout.readline().strip())
        self._link = socket.socket(socket.AF_UNIX)
        self._link.connect(str(self.root / "control"))
        self._replies = self._link.makefile()
        self.firmware_dir = self.root / "firmware"
        for chip in ("KL520", "KL720"):
            (self.firmware_dir / chip).mkdir(parents=True)
            for image in ("fw_scpu.bin", "fw_ncpu.bin"):
                (self.firmware_dir / chip / image).write_bytes(b"firmware")
        self.env = {
            "LD_PRELOAD": PRELOAD,
            "UMOCKDEV_DIR": str(self.root),
            "LD_LIBRARY_PATH": str(libraries()),
            "PYTHONPATH": f"{self.kneron_dir}:{os.environ.get('INFERD_TEST_HAILO', HERE / 'hailo')}",
            "KP_VERSION": kp_version,
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._replies.close()
        self._link.close()
        self._process.communicate(timeout=60)

    def plug_coral(self, port="2-1", boot="loader", **settings):
        """`boot` is "loader", as after power-up, or "usb" once it has had firmware."""
        self._ask("plug", port, {"chip": "coral", "boot": boot, **settings})

    def plug_card(self, name="apex_0", **settings):
        self._ask("plug", name, {"chip": "apex", **settings})

    def plug_hailo(self, address="0000:01:00.0", chip="hailo8", driver="4.23.0", **settings):
        """`chip` is "hailo8", "hailo8l" or "hailo10h"."""
        self._ask("plug", address, {"chip": chip, "driver": driver, **settings})

    def plug_kneron(self, port="1-3", chip="KL520", **settings):
        """`boot` may be "loader", "usb", "flash", "dfu" or "outdated"; by default, what that chip is sold with."""
        usual = {"boot": "loader", "speed": 480} if chip == "KL520" else {"boot": "flash"}
        self._ask("plug", port, {"chip": chip, **usual, **settings})

    def unplug(self, port):
        self._ask("unplug", port)

    def cut(self, port):
        """A USB error, at once, even while the device is idle."""
        self._ask("cut", port)

    def fail(self, name, step, outcome, always=False):
        """Make the next "open", "apply", "prepare" or "run" end in "error", "abort", "segfault" or "hang"."""
        self.set(name, faults={step: outcome}, always=always)

    def set(self, name, **settings):
        self._ask("set", name, settings)

    def __getitem__(self, name):
        """A device's settings and record: `opens`, `second_openers`, `owner`, `runs`, `swaps`, `uploads` and more."""
        return self._ask("get", name)

    def write_attribute(self, card, attribute, value):
        (self.root / "sys/class/apex" / card / attribute).write_text(f"{value}\n")

    def _ask(self, *words):
        self._link.sendall(json.dumps(words).encode())
        return json.loads(self._replies.readline())


def libraries():
    """The folder of libedgetpu.so.1 and libadder.so, built once for each version of their source."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(HERE.glob("*.[ch]")))).hexdigest()
    folder = ROOT / ".cache" / f"doubles-{digest[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for source, library in (("edgetpu.c", "libedgetpu.so.1"), ("plugin.c", "libadder.so")):
            if not (folder / library).exists():
                flags = ["-std=gnu2x", "-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-pthread"]
                subprocess.run(["cc", *flags, HERE / source, "-o", folder / "new"], check=True)
                (folder / "new").rename(folder / library)
    return folder


def nef(path, chip="KL520", models=None, size=32):
    """Write what the `kp` double takes for a NEF. `models` maps ids to outputs, which map names to [1, C, H, W]."""
    models = models or {7: {"scores": [1, 3, 1, 1]}}
    listed = [
        {"id": number, "inputs": [["image", [1, 3, size, size]]], "outputs": list(outputs.items())}
        for number, outputs in models.items()
    ]
    path.write_text(json.dumps({"chip": chip, "models": listed}))
    return path
