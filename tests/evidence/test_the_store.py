"""The file's bounds, and its queries."""

import asyncio
import json
import random
import subprocess
import sys
from types import SimpleNamespace

from inferd.evidence.feature import create
from inferd.evidence.file import EVIDENCE, NAME, Record, RecordFile
from inferd.manifest.local import Limits
from inferd.protocol.replies import timestamp
from tests.support.small_disk import SmallDisk


def picture(number, size):
    return Record(EVIDENCE, "door", f"id{number}", "image/jpeg", 0.0, b"", bytes([number % 256]) * size)


def test_the_oldest_make_room_and_each_unsent_one_is_counted(tmp_path):
    rng, file, lost = random.Random(0), RecordFile(tmp_path, 1), 0
    for number in range(200):
        lost += file.write([picture(number, rng.randrange(1, 100_000))], ())
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 2**20
    assert [number for number in range(200) if file.evidence(f"id{number}")] == [*range(lost, 200)]
    assert file.unsent == 200 - lost and file.size_mb > 0.9
    file.close()
    RecordFile(tmp_path, 0.25).check()
    assert (tmp_path / NAME).stat().st_size <= 2**18


def test_a_better_picture_takes_the_place_of_the_first_and_is_sent_too(tmp_path):
    file = RecordFile(tmp_path, 1)
    file.write([picture(1, 10)], ())
    first = file.next_unsent(0, ())
    file.write([picture(1, 20)], ())
    file.write((), [first.number])
    assert file.unsent == 1 and file.next_unsent(first.number, ()).data == file.evidence("id1").data == b"\1" * 20


def test_it_leaves_a_part_of_a_small_disk_for_events(tmp_path):
    script = """
import pathlib, shutil, sys
from inferd.evidence.file import EVIDENCE, Record, RecordFile
file = RecordFile(pathlib.Path(sys.argv[1]), 256)
for n in range(100):
    file.write([Record(EVIDENCE, "door", str(n), "image/jpeg", 0.0, b"", bytes(50_000))], ())
print(shutil.disk_usage(sys.argv[1]).free, file.unsent)
"""
    with SmallDisk(tmp_path) as disk:
        free, kept = map(int, subprocess.check_output([*disk.wrapper, sys.executable, "-c", script, tmp_path]).split())
    assert free >= 2**18 and kept >= 10


def test_events_are_found_by_stream_label_and_time_in_pages(tmp_path):
    manifest = SimpleNamespace(node=SimpleNamespace(state_dir=tmp_path, timezone=None), limits=Limits(), http=None)
    workload = SimpleNamespace(models={}, streams={})
    host = SimpleNamespace(manifest=manifest, workload=workload, watch=lambda _: None, report=lambda *_: None)

    async def check():
        async def found(**keys):
            page = await feature.events(**keys)
            return [json.loads(event)["seq"] for event in page.events], page.next

        feature = create(host, None)
        await feature.start()
        for n in range(10):
            event = {"seq": n, "label": "cat" if n % 2 else "o'; --", "time": timestamp(1000 + n)}
            feature.keep_event("door" if n < 6 else "gate", json.dumps(event).encode())
        assert await found(stream="gate") == ([9, 8, 7, 6], None)
        assert await found(label="o'; --", since=1002, until=1006) == ([6, 4, 2], None)
        first, before = await found(limit=5)
        assert (first, await found(limit=5, before=before)) == ([9, 8, 7, 6, 5], ([4, 3, 2, 1, 0], None))
        assert await feature.evidence("absent") is None
        await feature.stop()

    asyncio.run(check())
