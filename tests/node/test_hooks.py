"""What the features are offered: backlog jobs, spare jobs, samplers, and the hash of the model that answered."""

import asyncio
import hashlib
import math

import pytest

from inferd.core.host import Workload
from inferd.core.jobs import Form, spare
from inferd.util.futures import called_back
from tests.support import tflite
from tests.support.node import ask, manifest_of, running_node
from tests.support.tensor_models import table


@pytest.mark.parametrize(
    ("entry", "payload", "expiry_s", "left_s"),
    [
        ({}, b"[0]", None, math.inf),
        ({}, b"[0]", 100, 70),
        ({"deadline_ms": 50_000}, b"[0]", 100, 20),
        ({"deadline_ms": 50_000}, b'{"deadline_ms": 90000}', None, 60),
    ],
)
def test_a_backlog_has_only_the_deadline_that_was_stated(add, monkeypatch, entry, payload, expiry_s, left_s):
    async def scenario():
        async with running_node({"add": {"file": add["add"]["file"]} | entry}) as node:
            left = []
            monkeypatch.setattr(node.supervisor.scheduler, "submit", lambda job, now: left.append(job.deadline - now))
            node.requests.request("add", payload, print, expiry_s=expiry_s, backlog_s=30)
            return left

    assert asyncio.run(scenario()) == [pytest.approx(left_s)]


def test_a_sampler_sees_the_outer_job_with_the_final_outcome_and_its_models_hash(add, tmp_path):
    words = {"file": table([[128] * 4], [1]).save(tmp_path / "table.tflite"), "head": "add"}

    async def scenario():
        async with running_node(add | {"words": words}) as node:
            seen = []
            stop = node.requests.sample(lambda asked, it, began: seen.append((it.model, asked.payload, it.outcome)))
            outcome = await ask(node, "words", [0])
            assert (await ask(node, "nobody", [0])).model_sha is None
            stop()
            await ask(node, "words", [0])
            assert seen == [("words", b"[0]", outcome)]
            return outcome

    outcome = asyncio.run(scenario())
    assert "outputs" in outcome.result()
    assert outcome.model_sha == hashlib.sha256(words["file"].read_bytes()).hexdigest()[:8]


def test_a_spare_job_runs_on_a_staged_model_unheard_while_the_old_one_answers(add, tmp_path):
    new = manifest_of({"add": {"file": tflite.adder(tmp_path / "new.tflite", 5)}})

    async def scenario():
        async with running_node(add) as node, node.stage(Workload(new.models)) as staged:
            heard = []
            node.requests.observe(lambda *what: heard.append(what))
            tried = await called_back(lambda done: staged.submit(spare("add", Form.JSON, b"[0, 0, 0, 0]", done)))
            assert not heard
            return [outcome.result()["outputs"]["y"]["data"][0] for outcome in (tried, await ask(node, "add", [0] * 4))]

    assert asyncio.run(scenario()) == [5, 1]
