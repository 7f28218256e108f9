"""Looks for accelerators when the kernel says that something changed, and every few seconds in case it did not."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from inferd import devices
from inferd.core.devices import Device
from inferd.manifest.local import Accelerators
from inferd.util.futures import is_set_within

log = logging.getLogger(__name__)
_RESCAN_S = 5.0
Found = Callable[[list[Device], float], None]  # with the time that the scan began


async def scan_devices(accelerators: Accelerators, found: Found) -> None:
    """On a thread, since a sick device can stall a read of sysfs."""
    began = asyncio.get_running_loop().time()
    try:
        attached = await asyncio.to_thread(devices.scan, accelerators)
    except OSError as error:  # which says nothing of the devices
        log.warning("cannot look for devices: %s", error.strerror)
    else:
        found(attached, began)


async def follow_devices(accelerators: Accelerators, found: Found) -> None:
    """Runs until cancelled."""
    loop, stirred = asyncio.get_running_loop(), asyncio.Event()
    with contextlib.ExitStack() as stack:
        try:
            hotplug = devices.Hotplug()
        except OSError as error:
            log.info("no hot-plug events (%s); looking for devices every %g s", error, _RESCAN_S)
        else:

            def heard() -> None:
                hotplug.drain()
                stirred.set()

            stack.callback(hotplug.close)
            loop.add_reader(hotplug.fileno(), heard)
            stack.callback(loop.remove_reader, hotplug.fileno())
        while True:
            stirred.clear()
            await scan_devices(accelerators, found)
            await is_set_within(stirred, _RESCAN_S)
