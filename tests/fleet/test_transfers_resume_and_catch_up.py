"""Files reach a node through lost chunks, restarts, long absences and HTTPS."""

import pytest

from inferd.fleet.release import CHUNK_BYTES
from tests.fleet.desk import Desk, sha256, status, store, with_logins
from tests.fleet.models import X, answer
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.waiting import until


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path, f"log_type subscribe\n{with_logins(tmp_path)}", persistent=True) as running:
        yield running


def asked_for(broker):
    """The file topics that nodes have subscribed to, in order."""
    lines = map(str.split, broker.log.read_text().splitlines())
    return [
        words[-1].removeprefix("inferd/files/")
        for words in lines
        if words[1].endswith("-control") and "/files/" in words[-1]
    ]


def restart(broker, bus):
    broker.stop()
    until(lambda: not bus.subscribed.is_set())
    broker.start()
    assert bus.subscribed.wait(30)


def test_a_transfer_takes_exact_topics_resumes_after_a_kill_and_skips_what_is_there(nodes, desk, add, broker):
    (a,) = nodes("a")
    model = add(1, 4 * CHUNK_BYTES)
    order, name = desk.order(1, model), sha256(model)
    desk.retain(f"inferd/files/{name}/3", b"")
    desk.publish(order)
    until(lambda: f"{name}/3" in asked_for(broker))
    assert answer(a.ask("m", X)) == 0
    a.kill()
    with (store(a) / "files" / f"{name}.part").open("r+b") as part:  # as a power cut leaves what was never synced
        part.seek(2 * CHUNK_BYTES + 5)
        part.write(bytes(100))
    a.start()
    assert "chunk 3 of add1.tflite has not come" in status(a, state="fetching", retrying=True)["error"]
    assert desk.deploy(model, "--json").json["release"] == 1
    assert desk.deploy({"renamed": model["m"] | {"priority": 1}}, "--json").json["release"] == 2
    asked = [topic for topic in asked_for(broker) if topic != f"{name}/5"]  # past the end: only a round trip
    assert asked == [f"{name}/{index}" for index in (0, 1, 2, 3, 2, 3, 4)]


def test_a_node_that_was_away_catches_up_and_its_release_outlasts_the_broker(nodes, desk, add, broker, bus, tmp_path):
    (a,) = nodes("a")
    a.stop()
    assert "no node was online" in desk.deploy(add(1), exit_code=1).stderr
    assert "nothing was published" in desk.deploy(add(2), "--waves", "1,100%", exit_code=1).stderr
    desk.deploy(add(2), exit_code=1)
    restart(broker, bus)
    a.start()
    status(a, state="active", running=2)
    assert asked_for(broker) == [f"{sha256(add(2))}/0"]

    a.kill()
    with Broker(tmp_path) as empty, Bus(empty) as a.bus:
        empty.stop()
        a.manifest["mqtt"]["url"] = empty.url
        ready = a.log.count("is ready")
        a.start(wait=False)
        until(lambda: a.log.count("is ready") > ready)
        empty.start()
        a.wait_online()
        assert (a.ask("m", X)["release"], answer(a.ask("m", X))) == (2, 2)
        # This broker knows no number, but the node does.
        elsewhere = Desk(tmp_path, empty, a.bus, "unused")
        elsewhere.private = desk.private
        assert elsewhere.deploy(add(3), "--json").json["release"] == 3
        a.stop()


def test_a_deploy_outlasts_a_broker_that_forgets_everything(nodes, desk, add, broker, bus):
    a, b = nodes("a", "b")
    (worker,) = a.workers()
    worker.suspend()
    with desk.start_deploy(add(1), "--waves", "1,100%") as deploy:
        status(a, state="checking")
        broker.process.kill()
        restart(broker, bus)
        worker.resume()
        assert "rolled out: 2 done" in deploy.communicate()[0] and deploy.returncode == 0
    assert answer(b.ask("m", X)) == 1


def test_a_damaged_store_falls_back_and_mends_itself(nodes, desk, add):
    (a,) = nodes("a")
    for number in (1, 2):
        desk.publish(desk.order(number, add(number)))
        status(a, state="active", running=number)
    for damaged, falls_back_to in ((store(a) / "files" / sha256(add(2)), 1), (store(a) / "ledger.json", 0)):
        a.stop()
        damaged.write_bytes(bytes(100))
        (reports := a.bus.messages[f"{a.root}/release/status"]).clear()
        a.start()
        status(a, state="active", running=2)
        assert f'"running":{falls_back_to}'.encode() in reports[0].payload and answer(a.ask("m", X)) == 2


@pytest.mark.parametrize("ranges", [True, False])
def test_files_come_over_https_verified_and_resumed(file_server, nodes, desk, add, ranges):
    (a,) = nodes("a")
    model = add(1, 3 * CHUNK_BYTES)
    path, data, file_server.ranges = f"/models/{sha256(model)}", model["m"]["file"].read_bytes(), ranges
    options = ("--files-url", file_server.url)
    assert f"add1.tflite as {file_server.url}{sha256(model)}" in desk.deploy(model, *options, exit_code=1).stderr
    assert desk.current() is None

    if ranges:
        file_server.files[path], file_server.cut, says = data, 2 * CHUNK_BYTES + 9, "ended early"
    else:
        file_server.files[path], says = data[: 2 * CHUNK_BYTES] + bytes(9 * CHUNK_BYTES), "is not the add1.tflite"
    result = desk.deploy(model, *options, "--timeout-s", "0.3", "--json", exit_code=1).json
    assert (result["outcome"], desk.current().stage) == ("stalled", "rolling")
    assert says in status(a, retrying=True, state="fetching" if ranges else "refused")["error"]
    file_server.files[path], file_server.cut = data + b"and more than was signed", None
    status(a, state="active", running=1)
    assert (file_server.starts[-1], answer(a.ask("m", X)), desk.files()) == (2 * CHUNK_BYTES, 1, set())
