"""Numbered QoS 1 requests through a proxy, while seeded faults strike."""

import contextlib
import random
import resource
import signal
from collections import Counter
from pathlib import Path

import psutil

from tests.soak.ledger import Ledger
from tests.support import tflite
from tests.support.broker import MOSQUITTO, SHIPPED_SETTINGS, Broker
from tests.support.daemon import Daemon
from tests.support.data import need
from tests.support.proxy import Proxy
from tests.support.waiting import until


class Rig:
    """Each `fault_` method strikes once."""

    def __init__(self, folder, stack, seed, version, program):
        self.folder, self.rng = folder, random.Random(seed)
        self.broker = stack.enter_context(Broker(folder, SHIPPED_SETTINGS, persistent=True, program=program))
        self.proxy = stack.enter_context(Proxy(self.broker))
        self.ledger = stack.enter_context(Ledger(self.broker, "soak"))
        faketime = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
        need(faketime, "libfaketime: apt install faketime")
        self.clock = folder / "clock"
        self.clock.write_text("+0")
        env = {"LD_PRELOAD": str(faketime), "FAKETIME_TIMESTAMP_FILE": str(self.clock), "FAKETIME_CACHE_DURATION": "1"}
        env |= {"FAKETIME_DONT_FAKE_MONOTONIC": "1", "FAKETIME_FORCE_MONOTONIC_FIX": "0"}
        sections = {
            "node": {"name": "soak"},
            "mqtt": {"version": version, "keepalive_s": 2},
            "accelerators": {"cpu": {"workers": 2}},
        }
        self.daemon = stack.enter_context(Daemon(folder, self.proxy, self.ledger, self.models(1), env, **sections))

    def models(self, constant):
        file = tflite.adder(self.folder / f"add{constant}.tflite", constant)
        return {"m": {"file": file, "timeout_ms": 1500, "deadline_ms": 120_000}}

    def strike_worker(self, number):
        """Not a request that has been struck before: two in a row rightly make it `worker_failed`."""
        self.ledger.settle()
        self.ledger.run(100)
        with contextlib.suppress(psutil.NoSuchProcess):
            running = until(lambda: [w for w in self.daemon.workers() if w.status() != psutil.STATUS_STOPPED])
            self.rng.choice(running).send_signal(number)

    def fault_worker_killed(self):
        self.strike_worker(signal.SIGKILL)

    def fault_worker_stopped(self):
        self.strike_worker(signal.SIGSTOP)

    def fault_daemon_killed(self):
        self.daemon.kill()
        self.ledger.run(10, window=10**6)
        self.daemon.start()

    def fault_daemon_stopped(self):
        assert self.daemon.stop() == 0, self.daemon.log[-3000:]
        self.daemon.start()

    def fault_broker_restarted(self):
        self.broker.restart()

    def fault_link_cut(self):
        self.proxy.tear()

    def fault_link_black_holed(self):
        self.proxy.tear(black_hole=True)

    def fault_reload(self):
        self.daemon.write(models=self.models(self.rng.choice([1, 2])))
        self.daemon.process.send_signal(signal.SIGHUP)

    def fault_disk_full(self):
        """Until its next restart no file can grow past 4 KB, its log included."""
        for pid in [self.daemon.process.pid, *(worker.pid for worker in self.daemon.workers())]:
            with contextlib.suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))

    def fault_clock_jumps(self):
        (self.folder / "next").write_text(f"{self.rng.randint(-3000, 3000):+}d")
        (self.folder / "next").replace(self.clock)


FAULTS = [name for name in vars(Rig) if name.startswith("fault_")]


def soak_faults(folder, requests, faults, seed, version="5", program=MOSQUITTO):
    """Gives the replies by verdict, and the faults by kind."""
    struck = Counter()
    with contextlib.ExitStack() as stack:
        rig = Rig(folder, stack, seed, version, program)
        ledger, plan = rig.ledger, []
        while len(plan) < faults:
            plan += rig.rng.sample(FAULTS, len(FAULTS))
        for number, fault in enumerate(plan[:faults], 1):
            if not ledger.run(number * requests // (faults + 1) - ledger.sent):
                break
            getattr(rig, fault)()
            struck[fault.removeprefix("fault_")] += 1
        else:
            ledger.run(requests - ledger.sent)
            ledger.settle()
        ledger.tally["missing"] = len(ledger.open)
        ledger.tally["tracebacks"] = rig.daemon.log.count("Traceback")
    return +ledger.tally, struck
