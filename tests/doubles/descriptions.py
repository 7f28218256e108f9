"""Devices in umockdev's text format. The ids are the vendors'; the rest is the least that libusb will list."""

import struct

CONTROLLER = "/devices/platform/xhci"
CORAL_BOOTLOADER, CORAL_RUNNING = (0x1A6E, 0x089A), (0x18D1, 0x9302)
KNERON = {"KL520": (0x3231, 0x0100), "KL720": (0x3231, 0x0720), "KL720 in DFU": (0x3231, 0x0101)}
KNERON_BCD = {"usb": 0x0400, "flash": 0x0401, "loader": 0x0403, "dfu": 0x0101, "outdated": 0x0001}


def _entry(path, properties, attributes, extra=()):
    lines = [f"P: {path}", *extra]
    lines += [f"E: {key}={value}" for key, value in properties.items()]
    lines += [rf"A: {key}={value}\n" for key, value in attributes.items()]
    return "\n".join(lines) + "\n"


def usb_path(port):
    """A port is `2-1.3`, or `usb2` for a root hub."""
    if port.startswith("usb"):
        return f"{CONTROLLER}/{port}"
    return f"{usb_path(parent_port(port))}/{port}"


def parent_port(port):
    return port.rpartition(".")[0] or f"usb{bus_of(port)}"


def bus_of(port):
    return int(port.removeprefix("usb").partition("-")[0])


def usb_node(port, address):
    return f"bus/usb/{bus_of(port):03}/{address:03}"


def usb(port, address, ids, bcd=0x0100, speed=5000):
    bus, node = bus_of(port), usb_node(port, address)
    device = struct.pack("<BBH4BHHH4B", 18, 1, 0x0200, 0, 0, 0, 64, *ids, bcd, 0, 0, 0, 1)
    one_bare_interface = bytes([9, 2, 18, 0, 1, 1, 0, 0x80, 250]) + bytes([9, 4, 0, 0, 0, 0xFF, 0, 0, 0])
    descriptors = (device + one_bare_interface).hex().upper()
    properties = {"SUBSYSTEM": "usb", "DEVTYPE": "usb_device", "DEVNAME": f"/dev/{node}"}
    attributes = {"busnum": bus, "devnum": address, "speed": speed, "bConfigurationValue": 1}
    attributes |= {"idVendor": f"{ids[0]:04x}", "idProduct": f"{ids[1]:04x}", "bcdDevice": f"{bcd:04x}"}
    return _entry(usb_path(port), properties, attributes, [f"N: {node}={descriptors}", f"H: descriptors={descriptors}"])


def pci_path(name):
    return f"/devices/pci0000:00/0000:0{int(name.removeprefix('apex_')) + 1}:00.0"


def pci(name):
    return _entry(pci_path(name), {"SUBSYSTEM": "pci"}, {"vendor": "0x1ac1", "device": "0x089a"})


def apex_path(name):
    return f"{pci_path(name)}/apex/{name}"


def apex(name):
    attributes = {"temp": 51550, "trip_point0_temp": 84800, "trip_point2_temp": 94800, "status": "ALIVE"}
    attributes |= {"is_device_owned": 0, "device_owner": 0}
    return _entry(apex_path(name), {"SUBSYSTEM": "apex", "DEVNAME": f"/dev/{name}"}, attributes, [f"N: {name}=00"])


def hailo(address, chip, number):
    """The card, and its driver's entry."""
    card = {"vendor": "0x1e60", "device": "0x45c4" if chip == "hailo10h" else "0x2864"}
    properties = {"SUBSYSTEM": "hailo_chardev", "DEVNAME": f"/dev/hailo{number}"}
    node = _entry(hailo_path(number), properties, {"board_location": address}, [f"N: hailo{number}=00"])
    return _entry(f"/devices/pci0000:00/{address}", {"SUBSYSTEM": "pci"}, card), node


def hailo_path(number):
    return f"/devices/virtual/hailo_chardev/hailo{number}"
