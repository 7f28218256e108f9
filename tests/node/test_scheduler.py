"""The scheduler's rules, with a clock that the test holds."""

import random
from collections import Counter

import pytest

from inferd.core.devices import Device
from inferd.core.jobs import Form, Job, Outcome, Pin, Urgency
from inferd.errors import Status
from inferd.node.loaded_model import assign_files
from inferd.node.scheduler import Placement, Scheduler
from inferd.node.worker_state import WorkerState


class Bench:
    def __init__(self, length=64, size=1 << 30):
        self.scheduler = Scheduler(
            length, size, lambda worker, job: self.started.append((job.payload, worker.device.id))
        )
        self.started, self.ended, self.now = [], [], 0.0

    def worker(self, name="cpu", depth=1):
        kind = "edgetpu" if "tpu" in name else "cpu" if depth is None else "delegate"
        worker = WorkerState(Device(id=name, kind=kind))
        worker.start(self.now)
        worker.opened(depth, self.now)
        return worker

    def lose(self, worker, hung=False):
        worker.overdue(1e9 if hung else 0)
        worker.closed(self.now)
        self.scheduler.lose(worker.exited(1, self.now), worker.device.id, self.now)

    def place(self, model, *tiers, **keys):
        self.scheduler.placements[model] = Placement(list(tiers), **{"token": model} | keys)

    def submit(self, model, tag, wait_s=1e6, **keys):
        done = lambda outcome: self.ended.append((tag, outcome.status))  # noqa: E731
        self.scheduler.submit(Job(model, Form.RAW, tag, done, self.now + wait_s, "", **keys), self.now)

    def finish(self, worker, cost_ms=lambda job: 5):
        took_ms = cost_ms(worker.jobs[0])
        self.now += took_ms / 1000
        self.scheduler.finish(worker.answered(worker.jobs[0].number, self.now), Outcome(Status.OK, infer_ms=took_ms))
        self.scheduler.dispatch(self.now)

    def drain(self, worker, **keys):
        while worker.jobs:
            self.finish(worker, **keys)
        return b"".join(tag for tag, _ in self.started)


def test_a_higher_priority_goes_first():
    bench = Bench()
    worker = bench.worker()
    bench.place("low", [worker])
    bench.place("high", [worker])
    for model, tag, priority in (("low", b"a", 0), ("low", b"b", 0), ("high", b"C", 1), ("high", b"D", 1)):
        bench.submit(model, tag, priority=priority)
    assert bench.drain(worker) == b"aCDb"


def test_the_least_loaded_worker_of_the_first_tier_gets_the_job():
    bench = Bench()
    one, two, cpu = bench.worker("tpu1", 2), bench.worker("tpu2", 2), bench.worker()
    bench.place("m", [one, two], [cpu])
    for _ in range(5):
        bench.submit("m", b".")
    assert [name for _, name in bench.started] == ["tpu1", "tpu2", "tpu1", "tpu2"]


def test_an_expired_job_never_starts():
    bench = Bench()
    worker = bench.worker()
    bench.place("m", [worker])
    for tag, wait_s in ((b"a", 1), (b"b", 0.001), (b"c", 1), (b"d", 0.5), (b"e", 0)):
        bench.submit("m", tag, wait_s)
    bench.finish(worker)
    bench.scheduler.expire(0.6)
    assert bench.drain(worker) == b"ac"
    assert [tag for tag, status in bench.ended if status == "deadline_exceeded"] == [b"e", b"b", b"d"]


def test_a_flood_sheds_its_own_jobs_and_shares_time_equally():
    bench = Bench(length=20)
    worker = bench.worker()
    bench.place("flood", [worker], cost_ms=20)
    bench.place("quiet", [worker], cost_ms=5)
    for _ in range(100):
        bench.submit("flood", b"F")
    for _ in range(8):
        bench.submit("quiet", b"q")
    assert Counter(bench.ended) == {(b"F", "overloaded"): 87}
    order = bench.drain(worker, cost_ms=lambda job: 20 if job.model == "flood" else 5)
    assert order[: order.rindex(b"q")].count(b"F") in (2, 3)


def test_qos_1_is_bounded_by_bytes_alone():
    bench = Bench(length=2, size=100 * 2048)
    bench.place("m")
    for _ in range(150):
        bench.submit("m", bytes(1024), bytes_bound_only=True)
    assert (bench.scheduler.queue.depth, len(bench.ended)) == (100, 50)


def test_suspects_run_once_more_alone_and_only_the_culprit_fails():
    bench = Bench()
    first = bench.worker(depth=3)
    bench.place("m", [first])
    for tag in (b"a", b"X", b"c", b"d"):
        bench.submit("m", tag)
    for _ in range(2):
        second = bench.worker(depth=3)
        bench.place("m", [second])
        bench.lose(first)
        bench.scheduler.review(0)
        assert len(second.jobs) == 1
        bench.finish(second)
        first = second
    bench.drain(second)
    assert bench.ended == [(b"a", "ok"), (b"X", "worker_failed"), (b"c", "ok"), (b"d", "ok")]


def test_a_suspect_spares_the_other_accelerators():
    bench = Bench()
    one, two, cpu = bench.worker("tpu1"), bench.worker("tpu2"), bench.worker()
    bench.place("m", [one, two], [cpu])
    bench.submit("m", b"a")
    bench.place("m", [two], [cpu])
    bench.lose(one)
    bench.scheduler.review(0)
    assert bench.started == [(b"a", "tpu1"), (b"a", "cpu")]


def test_pinned_jobs_stay_with_their_worker_and_are_never_retried():
    bench = Bench()
    one, two, pin = bench.worker("one"), bench.worker("two"), Pin(1)
    bench.place("m", [one, two])
    bench.submit("m", b"a", pin=pin)
    bench.submit("m", b"b", pin=pin)
    bench.place("m", [two])
    bench.lose(one)
    bench.scheduler.review(0)
    assert (bench.started, bench.ended) == ([(b"a", "one")], [(b"a", "unknown_session"), (b"b", "unknown_session")])


@pytest.mark.parametrize(
    ("token", "wait_s", "order"),
    [("b", 9, b"a" * 16 + b"b" * 16), ("a", 9, b"ab" * 4), ("b", 0.03, b"ab")],
    ids=["grouped", "co-compiled", "urgent"],
)
def test_a_tpu_keeps_its_cache_for_a_bounded_streak_and_within_deadlines(token, wait_s, order):
    bench = Bench()
    worker = bench.worker("tpu")
    bench.place("a", [worker], cost_ms=5)
    bench.place("b", [worker], token=token, cost_ms=5)
    for _ in range(20):
        bench.submit("a", b"a")
        bench.submit("b", b"b", wait_s)
    assert bench.drain(worker).startswith(order)


@pytest.mark.parametrize("seed", range(20))
def test_every_job_ends_exactly_once_whatever_happens(seed):
    rng, bench = random.Random(seed), Bench(length=10)
    workers = [bench.worker("tpu", 3), bench.worker("cpu", None)]
    pins = [None, None, Pin(1), Pin(2)]

    def place():
        bench.place("a", workers[:1], workers[1:])
        bench.place("b", workers[1:])

    place()
    for number in range(300):
        model, keys = rng.choice("ab"), {"priority": rng.randrange(2), "bytes_bound_only": rng.random() < 0.2}
        bench.submit(
            model, b"%d" % number, rng.choice([0.01, 10]), pin=rng.choice(pins) if model == "a" else None, **keys
        )
        at = rng.randrange(2)
        if rng.random() < 0.05:
            lost, workers[at] = workers[at], bench.worker(workers[at].device.id, workers[at].depth)
            place()
            bench.lose(lost, hung=rng.random() < 0.5)
            bench.scheduler.review(bench.now)
        elif workers[at].jobs:
            bench.finish(workers[at])
        if rng.random() < 0.1:
            bench.scheduler.expire(bench.now)
    while busy := [worker for worker in workers if worker.jobs]:
        bench.finish(busy[0])
    assert sorted(int(tag) for tag, _ in bench.ended) == list(range(300))


def test_each_nef_gets_a_device_before_any_gets_two():
    both = ["x", "y"]
    assert assign_files({"a": both}, {"x": None, "y": None}) == {"x": "a", "y": "a"}
    assert assign_files({"a": both, "b": both}, {"x": "b", "y": "a"}) == {"x": "b", "y": "a"}
    assert assign_files({"new": both, "b": both}, {"x": "b", "y": "old"}) == {"x": "b", "y": "new"}
    assert assign_files({"a": ["x"], "b": ["x"]}, {"x": None}) == {"x": "a"}


@pytest.mark.parametrize("keys", [{"priority": -1}, {"urgency": Urgency.BACKLOG}])
@pytest.mark.parametrize("cost_ms", [1, 5, 200])
def test_a_flood_leaves_those_that_it_outranks_a_tenth_of_the_time(keys, cost_ms):
    bench = Bench(length=10_000)
    worker = bench.worker()
    bench.place("flood", [worker], cost_ms=5)
    bench.place("low", [worker], cost_ms=cost_ms)
    for _ in range(2000):
        bench.submit("flood", b"F")
        bench.submit("low", b"l", **keys)
    order = bench.drain(worker, cost_ms=lambda job: 5 if job.model == "flood" else cost_ms)
    low_ms = order[: order.rindex(b"F")].count(b"l") * cost_ms
    assert order.startswith(b"F" * 30) and 0.08 < low_ms / (low_ms + 10_000) < 0.12


def test_a_backlog_is_never_shed_and_leaves_the_queue_to_live_jobs():
    bench = Bench(length=2, size=8000)
    worker = bench.worker()
    bench.place("m", [worker], cost_ms=5)
    for _ in range(20):
        bench.submit("m", b"b" * 1000, urgency=Urgency.BACKLOG)
    for tag in (b"X", b"Y", b"Z"):
        bench.submit("m", tag)
    assert bench.ended == [(b"Z", "overloaded")]
    assert bench.drain(worker) == b"b" * 1000 + b"XY" + b"b" * 19_000


def test_a_sessions_steps_keep_their_order_from_the_backlog_on():
    bench, pin = Bench(), Pin(1)
    worker = bench.worker()
    bench.place("m", [worker])
    for tag, urgency in ((b"1", Urgency.BACKLOG), (b"2", Urgency.BACKLOG), (b"3", Urgency.LIVE)):
        bench.submit("m", tag, pin=pin, urgency=urgency)
    assert bench.drain(worker) == b"123"


def test_a_spare_job_takes_only_an_idle_worker_and_is_never_retried():
    bench = Bench()
    worker = bench.worker(depth=2)
    bench.place("m", [worker])
    bench.submit("m", b"a", urgency=Urgency.SPARE)
    bench.submit("m", b"b", urgency=Urgency.SPARE)
    bench.lose(worker)
    assert bench.ended == [(b"b", "overloaded"), (b"a", "worker_failed")]


@pytest.mark.parametrize(("cost_ms", "spread"), [(0.05, [16, 4]), (0.12, [9, 9])])
def test_jobs_of_microseconds_fill_one_worker_before_the_next(cost_ms, spread):
    bench = Bench()
    workers = [bench.worker(depth=None) for _ in range(2)]
    bench.place("m", workers, cost_ms=cost_ms)
    for _ in range(20):
        bench.submit("m", b".")
    assert [len(worker.jobs) for worker in workers] == spread


def test_no_job_is_sent_behind_one_that_seems_to_hang():
    bench = Bench()
    bench.place("m", [bench.worker(depth=None)], cost_ms=1)
    bench.submit("m", b"a")
    bench.now += 0.5
    bench.submit("m", b"b")
    assert bench.scheduler.queue.depth == 1
