"""The table in `inferd/stores/__init__.py`, row by row, for each store."""

import asyncio
import json
import shutil
import sqlite3
import time
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferd.evidence.file import EVENT, Record
from inferd.evidence.store import EvidenceStore
from inferd.mqtt.connection import Delivery
from inferd.stores.journal import Journal
from inferd.streams.baseline_store import BaselineStore
from inferd.streams.baselines import Learnt
from inferd.streams.checkpoints import CheckpointStore
from inferd.streams.events import Origin
from inferd.streams.outbox.outbox import BrokerCarrier, Outbox
from inferd.streams.store import StreamStore
from tests.support.node import soon

DOOR = Origin("door", "camera")


class Rig:
    """One run of a store. `put` gives it a number, and `content` is all the numbers that it has."""

    def __init__(self, folder):
        self.folder, self.reports = folder, {}
        self.path = folder / self.file

    def report(self, key, problem, degrades):
        self.reports[key] = problem and (problem, degrades)

    def said(self, words, degrades):
        return any(found and words in found[0] and found[1] == degrades for found in self.reports.values())

    async def start(self):
        await self.store.start()
        return self

    async def written(self):
        while [*self.store._held()] and not self.store.failing:
            await self.store.flush()
            await asyncio.sleep(0.01)

    async def kill(self):
        """Nothing more is written, as after SIGKILL."""
        self.store._task.cancel()
        await asyncio.wait([self.store._task])
        await self.store._on_disk(self.store._close)

    def make_newer(self):
        if self.path.suffix == ".json":
            self.path.write_text(json.dumps({"version": 2, "unheard of": []}))
        else:
            with sqlite3.connect(self.path) as db:
                db.execute("PRAGMA user_version = 2")
            db.close()


class OutboxRig(Rig):
    file = "outbox.sqlite"

    def __init__(self, folder):
        super().__init__(folder)
        self.sent = []
        self.broker = SimpleNamespace(connected=False, watch=lambda _: None, publish=self._publish)
        self.store = Outbox(folder, 1, BrokerCarrier(self.broker, "streams"), self.report)

    def _publish(self, topic, payload, qos, done, keep):
        self.sent.append(json.loads(payload)["seq"])
        asyncio.get_running_loop().call_soon(done, Delivery.ACCEPTED)

    def put(self, number):
        self.store.add("door", b'{"seq":%d}' % number)

    async def content(self):
        self.broker.connected = True
        await self.store.flush()
        await soon(lambda: not self.store.depth)
        return self.sent


class EvidenceRig(Rig):
    file = "evidence.sqlite"

    def __init__(self, folder):
        super().__init__(folder)
        self.store = EvidenceStore(folder, 1, self.report)

    def put(self, number):
        self.store.add(Record(EVENT, "door", None, "person", time.time(), b"", b"%d" % number))

    async def content(self):
        return [int(record.data) for record in await self.store.read(lambda file: file.events({}, 100), [])][::-1]


class TotalsRig(Rig):
    file = "streams.json"

    def __init__(self, folder):
        super().__init__(folder)
        self.store = StreamStore(folder, self.report, lambda: ["door"], lambda: None)

    def put(self, number):
        self.store.count(DOOR, "gate", str(number), "in")

    async def content(self):
        labels = self.store.totals(DOOR).get("gate", {})
        return [int(label) for label, ways in labels.items() for _ in range(ways["in"])]


class BaselinesRig(Rig):
    file = "baselines/door-e3b0c44298fc1c14.json"

    def __init__(self, folder):
        super().__init__(folder)
        self.store = BaselineStore(folder, self.report)
        self.name, self.waiting = self.store.open(DOOR), []

    def put(self, number=None):
        """As a stream does, it learns nothing until it knows what it had learnt."""
        self.waiting += [] if number is None else [number]
        if self.waiting and (learnt := self.store.learnt(self.name, "same")):
            self.store.save(self.name, Learnt(identity="same", scores=[*learnt.scores, *self.waiting]))
            self.waiting = []

    async def written(self):
        self.put()
        await super().written()

    async def content(self):
        return self.store.learnt(self.name, "same").scores


class CheckpointsRig(Rig):
    file = "checkpoints.sqlite"

    def __init__(self, folder):
        super().__init__(folder)
        self.store = CheckpointStore(folder, self.report, lambda: None)

    def put(self, number):
        self.store.change({("door", "sender", str(number)): b"%d" % number}, urgent=True)

    async def content(self):
        return sorted(map(int, self.store.of("door", "sender").values()))


@pytest.fixture(params=[OutboxRig, EvidenceRig, TotalsRig, BaselinesRig, CheckpointsRig])
def run(request, tmp_path, monkeypatch):
    """Runs a scenario with a way to start the store, after a run that stored 1 and 2."""
    for module in ("stores.store", "streams.outbox.outbox", "streams.baseline_store"):
        monkeypatch.setattr(f"inferd.{module}.POLL_S", 0.02)

    def start():
        return request.param(tmp_path).start()

    async def whole(scenario):
        async with asyncio.timeout(60):
            first = await start()
            first.put(1)
            first.put(2)
            await first.store.stop()
            await scenario(start, first)
            last = await start()
            content = await last.content()
            await last.store.stop()
            return content

    return lambda scenario: asyncio.run(whole(scenario))


def test_an_io_error_is_reported_and_costs_nothing(run):
    async def scenario(start, before):
        safe = before.path.rename(before.folder / "elsewhere")
        before.path.symlink_to(before.path)  # every use of it now fails
        rig = await start()
        rig.put(3)
        assert rig.said(f"{rig.path} cannot be used", degrades=True)
        safe.replace(rig.path)
        await soon(lambda: not any(rig.reports.values()))
        await rig.written()
        await rig.store.stop()
        assert not [*rig.folder.rglob("*.damaged")]

    assert run(scenario) == [1, 2, 3]


@pytest.mark.parametrize("how", ["deleted", "emptied", "folder deleted"])
def test_a_file_that_goes_is_begun_anew_with_what_the_store_holds(run, how):
    async def scenario(start, before):
        rig = await start()
        rig.put(3)
        {"deleted": rig.path.unlink, "emptied": lambda: rig.path.write_bytes(b"")}.get(
            how, lambda: shutil.rmtree(rig.folder)
        )()
        rig.put(4)
        await rig.written()
        assert rig.path.stat().st_size and not rig.store.failing
        await rig.kill()

    assert run(scenario) in ([3, 4], [1, 2, 3, 4])  # the first two, if it had them in memory


@pytest.mark.parametrize("running", [False, True])
def test_a_damaged_file_is_set_aside(run, running):
    async def scenario(start, before):
        rig = await start() if running else None
        before.path.write_bytes(rubbish := b"not what was written, " * 500)
        rig = rig or await start()
        await soon(lambda: rig.said("it was damaged", degrades=False))
        rig.put(3)
        await rig.written()
        await rig.store.stop()
        aside = rig.path.with_suffix(".damaged").read_bytes()
        assert (running or aside == rubbish) and rubbish[-100:] in aside and not rig.store.failing

    assert run(scenario) in ([3], *[[1, 2, 3]] * running)


def test_a_file_from_a_later_inferd_is_left_alone(run):
    async def scenario(start, before):
        known = before.path.read_bytes()
        before.make_newer()
        newer, rig = before.path.read_bytes(), await start()
        rig.put(3)
        await rig.store.stop()
        assert rig.said("is from a later inferd", degrades=True) and rig.path.read_bytes() == newer
        rig.path.write_bytes(known)

    assert run(scenario)[:2] == [1, 2]


def test_a_kill_loses_nothing_that_the_store_was_given(run):
    async def scenario(start, before):
        for number in (3, 4):
            rig = await start()
            rig.put(number)
            await rig.kill()

    assert run(scenario) == [1, 2, 3, 4]


def test_a_kill_just_after_a_write_counts_nothing_twice(run):
    async def scenario(start, before):
        rig = await start()
        rig.put(3)
        journal = next(rig.folder.glob("*.pending"))
        unemptied = journal.read_bytes()
        await rig.written()
        await rig.kill()
        journal.write_bytes(unemptied)

    assert run(scenario) == [1, 2, 3]


def test_events_in_memory_outlast_a_kill_when_their_file_went_and_cannot_be_made_again(tmp_path):
    async def scenario():
        rig = await OutboxRig(tmp_path).start()
        rig.put(1)
        await rig.written()
        rig.path.unlink()
        rig.path.with_name("outbox.sqlite-wal").unlink()
        (blocked := rig.path.with_name("outbox.sqlite-journal")).mkdir()
        rig.put(2)
        await rig.store.flush()
        assert rig.store.failing
        await rig.kill()
        blocked.rmdir()
        rig = await OutboxRig(tmp_path).start()
        assert await rig.content() == [1, 2]
        await rig.store.stop()

    asyncio.run(scenario())


def test_switches_are_off_while_they_are_unknown_and_after_damage(tmp_path):
    async def scenario():
        (path := tmp_path / "streams.json").symlink_to(path)
        rig = await TotalsRig(tmp_path).start()
        assert rig.store.is_off("door") and rig.store.totals(DOOR) is None
        await rig.store.stop()
        path.unlink()
        path.write_text("{")
        for _ in range(2):
            rig = await TotalsRig(tmp_path).start()
            assert rig.store.is_off("door") and not rig.store.is_off("added later")
            await rig.kill()

    asyncio.run(scenario())


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.binary(max_size=40), min_size=1, max_size=6), st.data())
def test_a_torn_or_damaged_journal_gives_only_a_start_of_its_entries(tmp_path_factory, entries, data):
    journal = Journal(tmp_path_factory.mktemp("journal") / "pending", bytes)
    journal.is_read = True
    journal.rewrite(entries)
    journal.close()
    assert Journal(journal.path, bytes).read() == entries
    whole = journal.path.read_bytes()
    at = data.draw(st.integers(whole.index(b"\n"), len(whole) - 1))
    journal.path.write_bytes(whole[:at] + data.draw(st.sampled_from([b"", bytes([whole[at] ^ 4]) + whole[at + 1 :]])))
    found = Journal(journal.path, bytes).read()
    assert found == entries[: len(found)] and len(found) < len(entries)
