import os
import threading

import pytest

from inferd.manifest.document import Manifest
from inferd.manifest.models import ModelSpec
from inferd.offline.models import on_every_core


@pytest.fixture
def manifest(add, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})
    return Manifest(version=1, models={"add": ModelSpec(file=str(add["add"]["file"]))})


def test_each_core_has_a_chain_of_its_own_and_results_keep_their_order(manifest):
    all_there, chains = threading.Barrier(3, timeout=30), set()

    def work(chain, number):
        if number < 3:
            all_there.wait()
        chains.add(chain)
        return chain.run(b"[[%d, 0, 0, 0]]" % number).result()["outputs"].popitem()[1]["data"][0]

    with on_every_core(manifest, "add", work, range(100)) as found:
        first, *rest = found
    assert rest == [first + number for number in range(1, 100)] and len(chains) == 3


def test_a_failure_ends_the_work(manifest):
    begun = []
    with (
        pytest.raises(ZeroDivisionError),
        on_every_core(manifest, "add", lambda _, n: begun.append(n) or 1 / n, range(999)) as found,
    ):
        next(found)
    assert len(begun) <= 12
