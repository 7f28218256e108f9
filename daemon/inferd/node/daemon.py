"""The daemon's life: start, serve, reload, drain."""

import asyncio
import contextlib
import importlib
import logging
import signal
from pathlib import Path
from typing import Any

from inferd.core.host import Workload
from inferd.errors import SetupError
from inferd.manifest.document import Manifest
from inferd.mqtt.announcer import Announcer
from inferd.mqtt.intake import Intake
from inferd.mqtt.link import address
from inferd.node import systemd
from inferd.node.discovery import follow_devices, scan_devices
from inferd.node.features import FEATURES
from inferd.node.file_watch import watch_files
from inferd.node.reload import reload
from inferd.node.state import Node
from inferd.util.free_memory import release
from inferd.util.futures import DIED, is_set_within, resolve

log = logging.getLogger(__name__)
_DRAIN_S = 20.0
_RETRY_S = 30.0
_SETTLE_S = 5.0  # the longest that another connection may keep the node from saying `online`


class Daemon:
    def __init__(self, manifest: Manifest, path: Path) -> None:
        self._path = path
        self._node = Node(manifest)
        self._announcer = Announcer(self._node)
        self._intake = Intake(self._node, self._node.tallies.dropped)
        self._stopping, self._hung_up, self._stirred = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._death: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._status, self._starting = "", asyncio.Lock()

    async def run(self) -> bool:
        """Gives whether to start afresh."""
        loop, node = asyncio.get_running_loop(), self._node
        loop.set_exception_handler(self._on_exception)
        loop.add_signal_handler(signal.SIGTERM, self._stopping.set)
        loop.add_signal_handler(signal.SIGINT, self._stopping.set)
        loop.add_signal_handler(signal.SIGHUP, self._hung_up.set)
        node.supervisor.reconcile()  # the workers import their runtime while the rest starts
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(node.supervisor.stop)
            if node.manifest.mqtt.url.lower().startswith("embedded:"):
                from inferd.mqtt.embedded import embedded_broker

                await stack.enter_async_context(embedded_broker(*address(node.manifest.mqtt)))
            stack.push_async_callback(self._drain)
            # None of these ends by itself. If one fails, so does the daemon, and systemd starts a sound one.
            works = (self._serve(), self._feed_watchdog(), self._die(), self._stopping.wait(), node.restarting.wait())
            ended, running = await asyncio.wait(map(asyncio.create_task, works), return_when=asyncio.FIRST_COMPLETED)
            for task in running:
                task.cancel()
            await asyncio.wait(running)
            for task in ended:
                task.result()
        return node.restarting.is_set() and not self._stopping.is_set()

    def _on_exception(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        loop.default_exception_handler(context)
        if context["message"] == DIED:
            resolve(self._death, context["exception"])

    async def _die(self) -> None:
        raise SetupError(f"{DIED} of {await self._death!r}. Start inferd again, and please report this with the log.")

    async def _serve(self) -> None:
        node = self._node
        node.watch(self._stirred.set)
        node.watch(self._tell_status)
        self._intake.connection.watch(self._tell_status)
        await scan_devices(node.manifest.accelerators, node.supervisor.devices_found)
        async with asyncio.TaskGroup() as group:
            group.create_task(follow_devices(node.manifest.accelerators, node.supervisor.devices_found))
            await self._start_features()
            if not node.catalog.started:
                async with node.stage(Workload(node.manifest.models)) as staged:
                    staged.commit()
            await self._start_features()
            self._announcer.start()
            self._intake.start()
            release()  # of what starting took
            systemd.notify("READY=1")
            log.info("node %s is ready", node.manifest.node.name)
            group.create_task(self._go_online())
            group.create_task(self._announcer.send_metrics())
            group.create_task(self._follow_hangups())
            group.create_task(node.catalog.retry_chains())
            group.create_task(node.watch_progress())
            group.create_task(watch_files(node))
            while True:
                await is_set_within(self._stirred, _RETRY_S)  # a feature that could not start is tried again
                self._stirred.clear()
                await self._start_features()

    async def _go_online(self) -> None:
        """Only requests wait at the broker. A reading or a command sent on hearing `online` needs a listener."""
        while True:
            await self._intake.reconnected.wait()
            self._intake.reconnected.clear()
            await self._settle()
            if not self._intake.reconnected.is_set():
                self._intake.go_online()

    async def _settle(self) -> None:
        await asyncio.sleep(0)  # in which the node's watchers hear of a change
        await self._start_features()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SETTLE_S):
                await self._announcer.connection.wait_settled()
                for feature in [*self._node.features.values()]:
                    await feature.settled()

    async def _start_features(self) -> None:
        async with self._starting:
            await self._start_wanted()

    async def _start_wanted(self) -> None:
        node = self._node
        for name, (module, wanted) in FEATURES.items():
            if name not in node.features and wanted(node):
                try:
                    feature = importlib.import_module(module).create(node, self._announcer.connection)
                    await feature.start()
                except (SetupError, OSError) as error:  # the rest of the node still serves, and says what is missing
                    node.report(name, f"{name}: {error}")
                else:
                    node.add_feature(name, feature)
                    node.report(name, None)

    async def _follow_hangups(self) -> None:
        while True:
            await self._hung_up.wait()
            self._hung_up.clear()
            systemd.notify("RELOADING=1")
            await reload(self._node, self._path, self._settle)
            systemd.notify("READY=1")

    async def _feed_watchdog(self) -> None:
        if (interval_s := systemd.watchdog_interval_s()) is None:
            interval_s = 30.0
        while True:
            if not self._node.catalog.started:
                systemd.notify(f"EXTEND_TIMEOUT_USEC={int(interval_s * 3e6)}")  # each load has its own time limit
            if all(connection.turning() for connection in (self._announcer.connection, *self._intake.connections)):
                systemd.notify("WATCHDOG=1")
            await asyncio.sleep(interval_s)

    def _tell_status(self) -> None:
        info, connection = self._node.info(), self._intake.connection
        usable = sum(model["usable"] for model in info["models"].values())
        parts = [f"{info['health']}: {usable} of {len(info['models'])} models, release {info['release']}"]
        parts.append(f"online at {connection.broker}" if connection.ready else connection.problem or "connecting")
        if (status := "; ".join(parts + info["problems"][:1])) != self._status:
            self._status = status
            systemd.notify(f"STATUS={status[:1000]}")

    async def _drain(self) -> None:
        systemd.notify("RELOADING=1" if self._node.restarting.is_set() else "STOPPING=1")
        log.info("stopping")
        node = self._node
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_S):
                await self._intake.stop_taking()
                for last in (False, True):
                    await asyncio.gather(*(it.stop() for it in node.features.values() if it.stops_last == last))
                while node.requests.dispatcher.open_jobs:
                    await asyncio.sleep(0.005)
        await node.supervisor.stop()
        await asyncio.gather(self._intake.stop(), self._announcer.connection.stop())


async def run_daemon(manifest: Manifest, path: Path) -> bool:
    """Gives whether to start afresh."""
    return await Daemon(manifest, path).run()
