"""The simulated hardware: a umockdev testbed, and the devices on it. A process of its own, run under umockdev.

Tests (through `Rig`) and the vendor doubles send it a JSON list a line, a verb and its arguments. A double's connection
is its claim on a device. Its steps are answered with an outcome and the microseconds that the step takes.
"""

import contextlib
import ctypes
import json
import os
import select
import selectors
import shutil
import socket
import struct
import sys
import time
from pathlib import Path

from tests.doubles import descriptions

SETTINGS = {"latency_ms": 1, "swap_ms": 0, "open_ms": 0, "speed": 5000, "driver": True, "faults": {}, "always": False}
KNERON_SETTINGS = {"transfer_ms": 0, "input_buffers": 2, "shuffle": False, "nef": None}


class Testbed:
    def __init__(self):
        self._library = ctypes.CDLL("libumockdev.so.0")
        self._library.umockdev_testbed_new.restype = ctypes.c_void_p
        self._bed = ctypes.c_void_p(self._library.umockdev_testbed_new())
        self._library.umockdev_testbed_get_root_dir.restype = ctypes.c_char_p
        self.root = Path(self._library.umockdev_testbed_get_root_dir(self._bed).decode())

    def add(self, description):
        assert self._library.umockdev_testbed_add_from_string(self._bed, description.encode(), None), description

    def remove(self, path):
        """The kernel's event follows the removal. umockdev's must precede it, so hide the device first."""
        path = f"/sys{path}"
        (self.root / path[1:] / "idVendor").unlink(missing_ok=True)
        self._library.umockdev_testbed_uevent(self._bed, path.encode(), b"remove")
        self._library.umockdev_testbed_remove_device(self._bed, path.encode())


class Bus:
    """Each public method is a verb, and takes the caller's connection first."""

    def __init__(self, bed):
        self._bed = bed
        self._devices = {}  # by port, or apex_N. The record outlives an unplug
        self._owners = {}  # connection: device
        self._hubs = set()
        self._address = 1

    # For tests.

    def plug(self, _, name, settings):
        counts = {"opens": [], "second_openers": 0, "runs": 0, "swaps": 0, "uploads": 0, "closes": 0, "nef_loads": 0}
        device = self._devices.setdefault(name, {"name": name, **counts, "most_queued": 0})
        device |= SETTINGS | KNERON_SETTINGS | {"owner": None, "token": 0, "present": True} | settings
        if device["chip"].startswith("hailo"):
            return self._insert(device)
        if device["chip"] != "apex":
            return self._attach(device)
        self._bed.add(descriptions.pci(name))
        return device["driver"] and self._bed.add(descriptions.apex(name))

    def unplug(self, _, name):
        device = self._devices[name]
        device["present"] = False
        self.cut(_, name)
        for path in device.get("paths", ()):
            self._bed.remove(path)
        self._detach(device)

    def cut(self, _, name):
        """Break the link to whoever has the device open, as a USB error does."""
        for link in [link for link, device in self._owners.items() if device["name"] == name]:
            self.drop(link)
            link.shutdown(socket.SHUT_RDWR)

    def set(self, _, name, settings):
        self._devices[name] |= settings

    def get(self, _, name):
        return self._devices.get(name)

    # For the doubles.

    def corals(self, _):
        order = {("apex", None): 0, ("coral", "loader"): 1, ("coral", "usb"): 2}
        listed = [each for each in self._devices.values() if each["present"] and each["chip"] in ("apex", "coral")]
        listed.sort(key=lambda each: order[each["chip"], each.get("boot")])
        return [("/dev/" if each["chip"] == "apex" else "/sys/bus/usb/devices/") + each["name"] for each in listed]

    def ports(self, _):
        return [name for name, each in self._devices.items() if each["present"] and each["chip"].startswith("KL")]

    def hailos(self, _):
        return [name for name, each in self._devices.items() if each["present"] and each["chip"].startswith("hailo")]

    def open(self, link, name, options):
        device = self._devices.get(name)
        if not device or not device["present"]:
            return "error", 0
        for other in [other for other, held in self._owners.items() if held is device]:
            if _hung_up(other):
                self.drop(other)
            else:
                device["second_openers"] += 1
                self.cut(link, name)  # the newcomer resets the port under the first
        pid = struct.unpack("3i", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        device["opens"].append({"pid": pid, "time": time.monotonic(), "options": options})
        if (outcome := self._outcome(device, "open")) != "error":
            self._owners[link] = device
            self._claim(device, pid)
        return outcome, 0

    def upload(self, link, again=False):
        """A stick leaves the bus while it takes firmware, for the whole of `open_ms`."""
        device = self._owners[link]
        if device.get("boot") == "loader" or again:
            self._detach(device)
            device |= {"boot": "flash" if device["boot"] == "flash" else "usb", "nef": None}
            device["uploads"] += 1
        return "ok", int(device["open_ms"] * 1000)

    def reappear(self, link):
        device = self._owners[link]
        if device["chip"] != "apex" and not device["node"]:
            self._attach(device)
            self._claim(device, device["owner"])
        return "ok", 0

    def restart(self, link, boot):
        device = self._owners[link]
        self._detach(device)
        device |= {"boot": boot, "nef": None}
        return self.reappear(link)

    def step(self, link, step):
        return self._outcome(self._owners[link], step), 0

    def run(self, link, token=None):
        device = self._owners[link]
        swap = token is not None and (token == 0 or token != device["token"])
        device["token"] = token
        device["runs"] += 1
        device["swaps"] += swap
        return self._outcome(device, "run"), int((device["latency_ms"] + swap * device["swap_ms"]) * 1000)

    def close(self, link):
        self._owners[link]["closes"] += 1
        self.drop(link)
        return "ok", 0

    def drop(self, link):
        if device := self._owners.pop(link, None):
            device["token"] = 0
            self._claim(device, None)

    def _insert(self, device):
        number = int(device["name"].split(":")[1]) - 1
        card, node = descriptions.hailo(device["name"], device["chip"], number)
        module = self._bed.root / "sys/module" / ("hailo1x_pci" if device["chip"] == "hailo10h" else "hailo_pci")
        module.mkdir(parents=True, exist_ok=True)
        (module / "version").write_text(f"{device['driver']}\n")
        device |= {"node": None, "paths": [descriptions.hailo_path(number), f"/devices/pci0000:00/{device['name']}"]}
        self._bed.add(card)
        return device["driver"] and self._bed.add(node)

    def _outcome(self, device, step):
        faults = device["faults"] = dict(device["faults"])
        return faults.get(step, "ok") if device["always"] else faults.pop(step, "ok")

    def _claim(self, device, pid):
        device["owner"] = pid
        if device["chip"] == "apex":
            folder = self._bed.root / f"sys{descriptions.apex_path(device['name'])}"
            (folder / "device_owner").write_text(f"{pid or 0}\n")
            (folder / "is_device_owned").write_text(f"{int(bool(pid))}\n")
        elif device["node"]:
            self._unclaim(device)
            if pid:
                self._interface(device).mkdir()
                (self._interface(device) / "driver").symlink_to("../../drivers/usbfs")

    def _interface(self, device):
        return self._bed.root / f"sys/bus/usb/devices/{device['name']}:1.0"

    def _unclaim(self, device):
        shutil.rmtree(self._interface(device), ignore_errors=True)

    def _attach(self, device):
        self._hub(descriptions.parent_port(device["name"]))
        if device["chip"] == "coral":
            ids, bcd = descriptions.CORAL_BOOTLOADER if device["boot"] == "loader" else descriptions.CORAL_RUNNING, 256
        else:
            ids, bcd = descriptions.KNERON[device["chip"]], descriptions.KNERON_BCD[device["boot"]]
        self._address = self._address % 126 + 2
        self._bed.add(descriptions.usb(device["name"], self._address, ids, bcd, device["speed"]))
        device["node"] = descriptions.usb_node(device["name"], self._address)

    def _detach(self, device):
        if device["node"]:
            self._unclaim(device)
            self._bed.remove(descriptions.usb_path(device["name"]))
            device["node"] = None

    def _hub(self, port):
        if port not in self._hubs:
            self._hubs.add(port)
            if not (root := port.startswith("usb")):
                self._hub(descriptions.parent_port(port))
            self._bed.add(descriptions.usb(port, 1 if root else 2 * len(self._hubs), (0x1D6B, 3)))


def _hung_up(link):
    poller = select.poll()
    poller.register(link, select.POLLRDHUP)
    return bool(poller.poll(0))


def serve(bed):
    """Until standard input closes, as it does when the test ends in any way."""
    bus, selector = Bus(bed), selectors.DefaultSelector()
    listener = socket.create_server(str(bed.root / "control"), family=socket.AF_UNIX)
    selector.register(listener, selectors.EVENT_READ)
    selector.register(sys.stdin, selectors.EVENT_READ)
    print(bed.root, flush=True)
    while True:
        for key, _ in selector.select():
            link = key.fileobj
            if link is sys.stdin:
                return
            if link is listener:
                selector.register(listener.accept()[0], selectors.EVENT_READ)
                continue
            with contextlib.suppress(ConnectionError):
                if (line := link.recv(65536)) and not _hung_up(link):
                    verb, *arguments = json.loads(line)
                    link.sendall(json.dumps(getattr(bus, verb)(link, *arguments)).encode() + b"\n")
                    continue
            bus.drop(link)
            selector.unregister(link)
            link.close()


if __name__ == "__main__":
    testbed = Testbed()
    try:
        serve(testbed)
    finally:
        shutil.rmtree(testbed.root, ignore_errors=True)
    os._exit(0)  # GLib's threads need no farewell
