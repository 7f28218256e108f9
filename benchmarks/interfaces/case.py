"""One comparison, and how it is timed."""

import resource
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

ROUNDS, SECONDS = 5, 0.25


class Side(NamedTuple):
    run: Callable[[], object]  # does the work once. If it gives a whole number, so many times
    servers: Sequence[int] = ()  # whose CPU time counts, with their children's
    caller: bool = True  # whether this process's does


class Case(NamedTuple):
    name: str
    script: Side
    inferd: Side
    wall: bool = False  # compare the time that passes instead


def _cpu_s(side):
    roots = [psutil.Process(pid) for pid in side.servers]
    pids = [each.pid for root in roots for each in (root, *root.children(recursive=True))]
    threads = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def _own_s():
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _milliseconds(side, wall):
    served, own, started, count = _cpu_s(side), _own_s(), time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS:
        count += done if type(done := side.run()) is int else 1
    passed, own = time.perf_counter() - started, _own_s() - own
    return (passed if wall else own * side.caller + _cpu_s(side) - served) / count * 1000


def measure(case):
    """The script's milliseconds, inferd's, and their ratio: medians of alternating rounds, after one to warm up."""
    rounds = [[_milliseconds(side, case.wall) for side in (case.script, case.inferd)] for _ in range(1 + ROUNDS)][1:]
    return tuple(map(median, zip(*((theirs, ours, theirs / ours) for theirs, ours in rounds), strict=True)))
