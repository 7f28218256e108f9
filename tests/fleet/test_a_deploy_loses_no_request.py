"""The commands against real daemons, when all goes well."""

import contextlib
import json
import signal

from inferd.fleet.release import CHUNK_BYTES
from inferd.mqtt.link import Link
from tests.doubles.traffic import Traffic
from tests.fleet import models
from tests.fleet.desk import GROUP, PASSWORD, Desk, history, sha256, status, stored
from tests.fleet.models import X, answer
from tests.support import tflite
from tests.support.bus import Bus
from tests.support.waiting import until


def test_three_nodes_under_load_change_models_and_each_reply_names_its_release(nodes, desk, add, tmp_path):
    daemons = nodes("a", "b", "c")
    with contextlib.ExitStack() as stack:
        loads = [stack.enter_context(Traffic(daemon, "m", X, clients=2, pause_s=0.004)) for daemon in daemons]
        until(lambda: all(load.heard for load in loads))
        desk.deploy(add(10, 3 * CHUNK_BYTES))
        result = desk.deploy(add(20, 4 << 20) | models.seeing(tmp_path, max_latency_ms=5000), "--waves", "1,50%,100%")
        assert desk.rollback("--json").json["release"] == 3
        until(lambda: all(load.heard[-1][1]["release"] == 3 for load in loads))
    for load in loads:
        assert load.statuses() == {("ok",)}
        assert {(reply["release"], answer(reply)) for _, reply in load.heard} == {(0, 0), (1, 10), (2, 20), (3, 10)}
    for line in ("+ model colours", "~ model m: file add10.tflite", "Wave 2 of 3: 2 nodes", "  c: active"):
        assert line in result.stderr
    assert result.stdout.endswith("Release 2 is rolled out: 3 done.\n")
    assert history(daemons[0])[1:5] == [(state, 1) for state in ("fetching", "checking", "probation", "active")]
    # No node began before the one of the wave ahead had passed its probation.
    reports = sorted(
        (m.timestamp, daemon.name, m.payload)
        for daemon in daemons
        for m in daemon.bus.messages[f"{daemon.root}/release/status"]
    )
    trying = [name for _, name, payload in reports if b'"wanted":2' in payload and b'"active"' not in payload]
    assert trying == sorted(trying)

    daemons[2].stop()
    fleet = desk.run("fleet", "status", "--json").json
    assert fleet["targets"] == [
        {"target": GROUP, "release": 3, "stage": "complete", "admitted": None, "earlier": [1, 2]}
    ]
    assert [(node["node"], node["status"], node["running"]) for node in fleet["nodes"]] == [
        ("a", "online", 3),
        ("b", "online", 3),
        ("c", "offline", 3),
    ]
    assert "a online cameras 3 3 active" in " ".join(desk.run("fleet", "status", "--group", "cameras").stdout.split())
    assert "b online ok cameras 3" in " ".join(desk.run("status").stdout.split())
    assert [node["status"] for node in desk.run("status", "--json").json] == ["online", "online", "offline"]


def test_an_interrupted_deploy_admits_nobody_else_and_resumes(nodes, desk, add):
    (a,), (b,) = nodes("a"), nodes("b")
    (worker,) = a.workers()
    worker.suspend()  # which holds the first wave in its checks
    with desk.start_deploy(add(1), "--waves", "1,100%") as deploy:
        status(a, state="checking")
        deploy.send_signal(signal.SIGINT)
        assert "The same command resumes" in deploy.communicate()[1] and deploy.returncode == 130
    worker.resume()
    status(a, state="active", running=1)
    assert desk.current().admitted_nodes == ("a",) and history(b) == [("active", 0)]
    assert "Resuming" in desk.deploy(add(1), "--waves", "1,100%").stderr
    assert [(reply["release"], answer(reply)) for reply in (a.ask("m", X), b.ask("m", X))] == [(1, 1)] * 2
    assert history(a).count(("checking", 1)) == 1


def test_a_node_of_its_own_mind_ignores_its_group_until_sent_back(nodes, desk, add):
    a, b = nodes("a", "b")
    desk.deploy(add(7), "--node", "a")
    assert "no group with a release" in desk.rollback("--node", "a", "--to-group", exit_code=1).stderr
    results = {node["node"]: node["result"] for node in desk.deploy(add(1), "--json").json["nodes"]}
    assert results == {"a": "overridden", "b": "done"}
    assert "--to-group" in desk.rollback("--node", "a", exit_code=1).stderr
    # Clearing the topic takes no key, so it ends nothing, even across a restart.
    desk.retain(f"{a.root}/release", b"")
    a.stop()
    a.start()
    desk.deploy(add(2))
    assert (answer(a.ask("m", X)), answer(b.ask("m", X))) == (7, 2)
    desk.rollback("--node", "a", "--to-group")
    assert answer(a.ask("m", X)) == 2
    desk.deploy(add(3))
    assert answer(a.ask("m", X)) == 3


def test_rollback_needs_only_the_key_and_pruning_spares_what_is_needed(nodes, desk, add, tmp_path):
    (a,) = nodes("a")
    hashes = {n: sha256(add(n)) for n in range(1, 6)}
    desk.publish(desk.order(1, add(1), target="group:others"))
    for n in hashes:
        desk.deploy(add(n))
    assert desk.files() == {hashes[n] for n in (1, 3, 4, 5)}  # another group's, two to go back to, and the newest
    assert stored(a) == {hashes[4], hashes[5]}
    for path in tmp_path.glob("add[1-5].tflite"):
        path.unlink()
    assert "add5.tflite" in desk.rollback().stderr and answer(a.ask("m", X)) == 4
    desk.rollback()
    assert (a.ask("m", X)["release"], answer(a.ask("m", X))) == (7, 3)
    assert desk.files() == {hashes[n] for n in (1, 3, 4, 5)}  # so that `--to` can undo it
    assert "no good release before 7" in desk.rollback(exit_code=1).stderr


def test_keys_rotate_and_rollback_believes_only_those_it_is_given(serve, desk, add, broker, bus, tmp_path):
    new = Desk(tmp_path, broker, bus, "new")
    sections = desk.node("a")
    sections["fleet"]["trusted_keys"].append(new.public)
    a = serve(add(0), **sections)
    desk.deploy(add(1))
    desk.deploy(add(2))
    assert "--trust OLD.pub" in new.rollback(exit_code=1).stderr and desk.current().release.number == 2
    assert "Resuming" in new.deploy(add(2), "--trust", desk.public).stderr
    # A thief with the old key takes the highest number there is. Withdrawing that key undoes it.
    good = new.retained("inferd/groups/cameras/release")
    desk.publish(desk.order(2**53 - 1, add(13)))
    status(a, state="active", running=2**53 - 1)
    desk.public.unlink()
    new.retain(*good.popitem())
    new.rollback()
    assert (a.ask("m", X)["release"], answer(a.ask("m", X))) == (3, 1)
    assert "unknown key" in desk.deploy(add(4), exit_code=1).stdout
    assert "put back" in desk.deploy(add(4), exit_code=1).stderr
    assert (new.current().release.number, sha256(add(4)) in desk.files()) == (3, False)


def test_named_nodes_are_found_where_wildcards_get_nothing_retained(nodes, desk, add, tmp_path, monkeypatch):
    (a,) = nodes("a")
    subscribe = Link.subscribe

    def as_on_aws(link, topic_filter, qos, retained, done):
        subscribe(link, topic_filter, qos, retained and "+" not in topic_filter, done)

    monkeypatch.setattr(Link, "subscribe", as_on_aws)
    assert "--nodes FILE" in desk.deploy(add(1), exit_code=1).stderr and desk.current() is None
    assert "--nodes FILE" in desk.run("status", exit_code=1).stderr
    (names := tmp_path / "nodes.txt").write_bytes(b"\xef\xbb\xbfa\r\n\r\ntypo\r\n")
    desk.deploy(add(1), "--nodes", names)
    result = desk.deploy(add(2), "--nodes", names, "--waves", "1,100%")
    assert answer(a.ask("m", X)) == 2 and "no such node" in result.stdout
    # Another group may need the file that this drops, and there is no way to see.
    desk.deploy(add(3), "--nodes", names)
    assert "old files stay" in desk.deploy(add(4), "--nodes", names).stderr and sha256(add(1)) in desk.files()
    assert desk.run("fleet", "status", "--nodes", names, "--json").json["targets"][0]["release"] == 4


def test_a_release_brings_streams_that_use_the_nodes_own_sources(nodes, desk, add, tmp_path):
    local = {"old": {"source": "front", "model": "m"}}
    (a,) = nodes("a", sources={"front": {"url": "mqtt:cameras/front"}}, streams=local)
    colours = {"colours": {"file": tflite.colour_detector(tmp_path / "d.tflite", labels=tflite.COLOURS)}}
    assert "this node's stream old uses" in desk.deploy(colours, exit_code=1).stdout
    for source in ("rtsp://admin:s3cret@camera/live", "/dev/video0", "clip.mp4"):
        said = desk.deploy(colours, streams={"door": {"source": source, "model": "colours"}}, exit_code=2).stderr
        assert "streams.door.source" in said and "s3cret" not in said
    streams = {"door": {"source": "front", "model": "colours", "motion": False}}
    desk.deploy(colours, streams=streams, mqtt={"username": "u", "password_file": "/not/on/this/machine"})
    a.info(lambda info: list(info["streams"]) == ["door"])
    results = a.bus.messages[f"{a.root}/streams/door"]
    until(lambda: a.bus.publish("cameras/front", tflite.picture("red")).wait_for_publish(5) or results)
    assert a.bus.latest(f"{a.root}/streams/door")["detections"][0]["label"] == "red"


def test_the_shipped_acl_allows_the_documented_work_and_no_forgery(nodes, desk, add, broker, tmp_path):
    (porch,) = nodes("porch")
    login = lambda client: client.username_pw_set("app", PASSWORD)  # noqa: E731
    with Bus(broker, ["#"], prepare=login) as app:
        desk.deploy(add(1, 2 * CHUNK_BYTES))
        desk.deploy(add(2))
        assert "stay" not in desk.rollback().stderr
        desk.deploy(add(3), "--node", "porch")
        desk.rollback("--node", "porch", "--to-group")
        assert len(desk.run("fleet", "status", "--json").json["targets"]) == 2
        (request := tmp_path / "x.json").write_text(str(X))
        assert answer(json.loads(desk.run("send", "m", request, "--node", "porch").stdout)) == 1
        for user in ("porch", "app"):
            desk.log_in(user)
            assert "the broker refused" in desk.deploy(add(4), "--node", "porch", exit_code=1).stderr
        assert answer(app.latest(app.send(porch.root, "m", X))) == 1 and "ACL" not in porch.log
        assert app.wait(f"{porch.root}/metrics")
        assert not [topic for topic in app.messages.copy() if "/files/" in topic or topic.endswith("/release")]
