"""Each job ends once, with its own answer and within its own deadline."""

import asyncio
import json
import os
import signal
from functools import partial

from inferd.core.jobs import Form, Outcome, Submission
from inferd.errors import Status
from inferd.protocol.replies import encode_brief
from inferd.util.futures import called_back
from tests.support import tflite
from tests.support.node import ask, running_node
from tests.support.tensor_models import table


def test_a_callback_that_raises_costs_no_other_job_its_answer(add, caplog):
    async def scenario():
        async with running_node(add) as node:
            for _ in range(30):  # until it is known to be small, and goes in batches
                await ask(node, "add", [[0] * 4])
            node.requests.observe(lambda *heard: 1 / 0)
            answers = []
            for number in range(20):
                node.requests.submit(Submission("add", Form.JSON, b"[[-9, 0, 0, 0]]", lambda outcome: 1 / 0))
                answers.append(ask(node, "add", [[number] * 4]))
            return [outcome.result()["outputs"]["y"]["data"][0] for outcome in await asyncio.gather(*answers)]

    assert asyncio.run(scenario()) == list(range(1, 21))
    assert "ZeroDivisionError" in caplog.text


def test_a_job_that_comes_just_after_a_worker_has_gone_is_no_crash(add):
    async def scenario():
        async with running_node(add) as node:
            process = node.supervisor.workers[0].process
            os.kill(process.pid, signal.SIGKILL)
            while process.alive:
                await asyncio.sleep(0)
            return (await ask(node, "add", [[0] * 4])).status, node.crashes

    assert asyncio.run(scenario()) == ("ok", 0)


def test_the_hop_to_a_head_keeps_the_callers_deadline(add, tmp_path):
    words = {"file": table([[128] * 4], [1]).save(tmp_path / "table.tflite"), "head": "add"}

    async def scenario():
        async with running_node(add | {"words": words}) as node:
            pid = node.supervisor.workers[0].process.pid
            os.kill(pid, signal.SIGSTOP)
            late = ask(node, "words", [0], deadline_ms=20)
            await asyncio.sleep(0.03)
            os.kill(pid, signal.SIGCONT)
            return (await late).status, (await ask(node, "words", [0])).status

    assert asyncio.run(scenario()) == ("deadline_exceeded", "ok")


def test_a_job_passed_to_its_models_successor_keeps_the_callers_deadline(add, tmp_path, monkeypatch):
    other = {"other": {"file": tflite.adder(tmp_path / "other.tflite", 2)}}

    async def scenario():
        async with running_node(add | other) as node:
            jobs = []
            monkeypatch.setattr(node.supervisor.scheduler, "submit", lambda job, now: jobs.append(job))
            ask(node, "add", [[0] * 4], deadline_ms=500)
            node.requests.swap({"add": node.requests.routes["other"]}, 0)
            jobs[0].done(Outcome(Status.UNAVAILABLE))
            return jobs

    first, second = asyncio.run(scenario())
    assert second.model != first.model and abs(second.deadline - first.deadline) < 1


def test_a_brief_reply_is_made_without_decoding_the_result(tmp_path):
    async def scenario():
        async with running_node({"colours": {"file": tflite.colour_classifier(tmp_path / "c.tflite")}}) as node:
            return await called_back(partial(node.requests.request, "colours", tflite.picture("red")))

    outcome = asyncio.run(scenario())
    best, outcome.body = outcome.result()["classes"][0], b"not to be read"
    assert json.loads(encode_brief(outcome))["score"] == round(best["score"], 4) > 0
