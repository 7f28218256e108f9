"""What a node will not take. It says why, and goes on serving what it had."""

import base64
import json

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from inferd.fleet.release import CHUNK_BYTES, seal
from tests.fleet.desk import history, sha256, status, stored
from tests.fleet.models import X, answer

TOPIC = "inferd/groups/cameras/release"


def signed_as_it_is(desk, order, change):
    """Sign an order after a change that its types would not allow."""
    envelope, body = json.loads(seal(order, desk.key)), json.loads(msgspec.json.encode(order))
    change(body)
    signature = desk.key.sign(b"inferd release 1\n" + json.dumps(body).encode())
    return json.dumps(envelope | {"signature": base64.b64encode(signature).decode(), "order": body}).encode()


def test_each_refusal_is_explained_and_changes_nothing(nodes, desk, add):
    (a,) = nodes("a")
    old = desk.publish(desk.order(1, add(1)))
    status(a, state="active", running=1)
    running = desk.publish(desk.order(2, add(2), revision=5))
    status(a, state="active", running=2)
    a.kill()  # what it has seen must outlast it
    a.start()
    fresh = desk.order(3, add(3))
    sealed = seal(fresh, desk.key)

    def with_release(number, **fields):
        return seal(replace(fresh, release=replace(fresh.release, number=number, **fields)), desk.key)

    def watching(source):
        return {"s": {"source": source, "model": "m"}}

    refusals = [
        ("not a signed release", b"\xff\xfe garbage"),
        ("unsigned", msgspec.json.encode({"format": 1, "order": fresh})),
        ("not a signed release", b"[" * 100_000),
        ("over the limit", b" " * (CHUNK_BYTES + 1)),
        ("unknown key", seal(fresh, Ed25519PrivateKey.generate())),
        ("altered", sealed.replace(b'"number":3', b'"number":4')),
        ("in a format", sealed.replace(b'"format":1', b'"format":2')),
        ("altered", seal(replace(fresh, admitted=("b",)), desk.key).replace(b'["b"]', b'["a"]')),
        ("another target, 'group:others'", seal(replace(fresh, target="group:others"), desk.key)),
        ("another target, 'node:a'", seal(replace(fresh, target="node:a"), desk.key)),
        ("not newer than release 2", seal(replace(old, revision=99), desk.key)),
        ("not newer than a later step", seal(replace(running, revision=4), desk.key)),
        ("not newer than release 2", seal(old, desk.key)),
        ("not newer", seal(desk.order(2, add(3), revision=5), desk.key)),
        ("local section `mqtt`", signed_as_it_is(desk, fresh, lambda body: body["release"].update(mqtt={}))),
        ("local section `fleet`", signed_as_it_is(desk, fresh, lambda body: body.update(fleet={}))),
        (
            "cannot read it",
            signed_as_it_is(
                desk, fresh, lambda body: body["release"]["files"]["add3.tflite"].update(sha256="../ledger.json")
            ),
        ),
        ("outside its store", with_release(4, models={"m": {"file": str(add(9)["m"]["file"])}})),
        ("outside its store", with_release(5, models={"m": {"file": "add3.tflite", "labels": "../ledger.json"}})),
        ("outside its store", with_release(6, models={"m": {"file": "add3.tflite", "checks": [{"input": "x"}]}})),
        ("an address or a path", with_release(7, streams=watching("rtsp://u:s3cret@127.0.0.1/live"))),
        ("an address or a path", with_release(8, streams=watching("../clip.mp4"))),
        ("not an HTTPS address", with_release(9, files_url="file:///tmp")),
        ("Upgrade inferd", with_release(10, models={"m": {"file": "add3.tflite", "from_the_future": 1}})),
        ("cannot be used in a topic", with_release(11, models={"m/#": {"file": "add3.tflite"}})),
    ]
    for says, payload in refusals:
        before = status(a)
        desk.retain(TOPIC, payload)
        report = status(
            a, lambda now, before=before, says=says: now != before and says in (now["error"] or ""), state="refused"
        )
        assert (report["running"], report["retrying"], answer(a.ask("m", X))) == (2, False, 2)
    assert "release 11 refused" in a.info(lambda info: "11" in str(info["problems"]))["problems"][0]
    assert "s3cret" not in a.log and sha256(add(3)) not in stored(a)
    desk.retain(TOPIC, with_release(12))
    status(a, state="active", running=12, error=None)
    assert a.info(lambda info: not info["problems"])["release"] == 12


def test_a_node_with_no_trusted_keys_takes_nothing(nodes, desk, add):
    (a,) = nodes("a", fleet={})
    assert "trusts no key" in desk.deploy(add(1), exit_code=1).stdout
    assert (status(a)["state"], answer(a.ask("m", X))) == ("refused", 0)


def test_a_swapped_chunk_is_refused_as_it_arrives_and_a_second_deploy_mends_it(nodes, desk, add):
    (a,) = nodes("a")
    model = add(1, 3 * CHUNK_BYTES)
    order, topic = desk.order(1, model), f"inferd/files/{sha256(model)}"
    chunks = desk.retained(f"{topic}/#")
    desk.retain(f"{topic}/1", chunks[f"{topic}/2"])
    desk.retain(f"{topic}/2", chunks[f"{topic}/1"])
    desk.publish(order)
    assert "chunk 1 of add1.tflite is not the one" in status(a, state="refused", retrying=True)["error"]
    assert answer(a.ask("m", X)) == 0 and ("checking", 1) not in history(a)
    assert desk.deploy(model, "--json").json["release"] == 1
    assert answer(a.ask("m", X)) == 1


def test_code_in_a_release_runs_only_where_it_is_allowed(nodes, desk, add, tmp_path):
    (a,) = nodes("a")
    (code := tmp_path / "total.py").write_text("def decode(outputs):\n    return float(outputs[0].size)\n")
    models = {"m": add(1)["m"] | {"task": "regress", "code": str(code)}}
    desk.deploy(models, exit_code=1)
    assert "Set its `fleet.allow_code`" in status(a, state="refused")["error"]
    a.reload(fleet=a.manifest["fleet"] | {"allow_code": True})
    desk.deploy(models)
    assert a.ask("m", X)["value"] == 4
