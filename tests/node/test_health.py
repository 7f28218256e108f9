"""A node that is not serving says so, and nothing that it needs dies or sticks unnoticed."""

import asyncio
import os
import resource
import signal
import time

import psutil
import pytest

from inferd.node.daemon import Daemon
from inferd.util.futures import background, is_set_within
from tests.support.node import ask, manifest_of, running_node, soon
from tests.support.tensor_models import table
from tests.support.tripwire import Tripwire
from tests.support.waiting import until

X = [[1, 2, 3, 4]]


def test_a_notice_is_listed_after_the_faults_and_leaves_health_ok(add):
    async def scenario():
        async with running_node(add) as node:
            node.report("a", "a notice", degrades=False)
            assert (node.info()["health"], node.notices()) == ("ok", ["a notice"])
            node.report("b", "a fault")
            assert (node.info()["health"], node.info()["problems"]) == ("degraded", ["a fault", "a notice"])

    asyncio.run(scenario())


def test_requests_that_no_worker_answers_degrade_the_node_until_one_does(add, monkeypatch):
    async def scenario():
        async with running_node(add) as node:
            pid = node.supervisor.workers[0].process.pid
            os.kill(pid, signal.SIGSTOP)
            answer = ask(node, "add", X)
            assert node.info()["health"] == "ok"
            with monkeypatch.context() as patch:
                patch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 9.5)
                assert "no worker has answered" in node.info()["problems"][0]
            os.kill(pid, signal.SIGCONT)
            assert (await answer).ok and node.info()["health"] == "ok"

    asyncio.run(scenario())


def test_a_model_that_stays_without_a_worker_degrades_an_idle_node(serve, add, tmp_path):
    wire = Tripwire(tmp_path)
    daemon = serve({"add": add["add"] | {"timeout_ms": 1000}}, env=wire.env)
    wire.set("stall", add["add"]["file"])
    daemon.workers()[0].kill()
    assert "waiting for a worker" in daemon.info(lambda info: info["health"] == "degraded")["problems"][0]
    wire.clear()
    daemon.info(lambda info: info["health"] == "ok")


def test_a_head_of_the_wrong_shape_fails_at_load(add, tmp_path):
    words = {"file": table([[128] * 5], [1]).save(tmp_path / "table.tflite"), "head": "add"}

    async def scenario():
        async with running_node(add | {"words": words}) as node:
            return node.info(), await ask(node, "words", [0])

    info, outcome = asyncio.run(scenario())
    assert (info["health"], info["models"]["words"]["usable"], outcome.status) == ("degraded", False, "model_error")
    assert "its `head`, add, does not take its vector" in outcome.error


def test_a_cancellation_is_not_lost_to_an_event_that_is_set_with_it():
    async def scenario():
        event = asyncio.Event()
        waiting = asyncio.create_task(is_set_within(event, 60))
        await asyncio.sleep(0)
        event.set()
        waiting.cancel()
        await asyncio.wait([waiting])
        return waiting.cancelled()

    assert asyncio.run(scenario())


def test_sigterm_ends_a_daemon_in_the_middle_of_a_long_reload(serve, add):
    daemon = serve(add)
    daemon.write(models={f"add{number}": add["add"] for number in range(100)})
    held = psutil.Process(daemon.process.pid).num_fds
    before = held()
    daemon.process.send_signal(signal.SIGHUP)
    until(lambda: held() >= before + 200)
    assert daemon.stop() == 0


def test_a_reload_that_runs_out_of_descriptors_is_refused_and_the_next_is_taken(serve, add):
    daemon = serve(add)
    process = psutil.Process(daemon.process.pid)
    process.rlimit(resource.RLIMIT_NOFILE, (process.num_fds() + 20,) * 2)
    assert not daemon.reload(models={f"add{number}": add["add"] for number in range(30)})
    assert "open files" in daemon.info(lambda info: "reload" in str(info["problems"]))["problems"][-1]
    assert daemon.reload(models=add | {"more": add["add"]})
    assert daemon.ask("more", X)["status"] == "ok"


@pytest.mark.parametrize("event", ["death", "restart"])
def test_the_daemon_ends_when_a_background_task_dies_or_a_restart_is_asked(add, broker, tmp_path, event):
    async def faulty():
        raise ZeroDivisionError

    async def scenario():
        manifest = manifest_of(add, node={"name": "n", "state_dir": tmp_path}, mqtt={"url": broker.url})
        daemon = Daemon(manifest, tmp_path / "inferd.yaml")
        running = asyncio.create_task(daemon.run())
        await soon(lambda: daemon._node.catalog.started)
        kept = background(faulty(), "faulty") if event == "death" else daemon._node.restart()
        async with asyncio.timeout(60):
            return (await asyncio.gather(running, return_exceptions=True))[0], kept

    ended, _ = asyncio.run(scenario())
    assert ended is True if event == "restart" else "a background task has died of ZeroDivisionError" in str(ended)
