"""What a running worker may still do. A hook inside it tries each thing, on the test's own files and sockets."""

import json
import os
import re
import socket
import tempfile

import pytest
from msgspec.structs import replace

from inferd.core.devices import Device
from inferd.manifest.local import Accelerators, DelegateSpec
from inferd.node import worker_rules
from inferd.util.memory_file import lend, memory_file
from tests.support import tflite
from tests.support.cameras import MjpegCamera
from tests.support.node import manifest_of

_HOOK = """
import json, os, socket, subprocess, sys

def attempt(action):
    try:
        action()
    except (OSError, subprocess.CalledProcessError):
        return False
    return True

def role_of(path):
    if "/fd/" in path and "inferd.worker.serving" in sys.modules:
        return "worker"
    if "inferd.capture" in sys.orig_argv and "/capture/" in path:
        return "camera" if "player" in path else "stills" if "stills" in path else None

def hook(event, arguments, done=[]):
    if event == "open" and not done and (role := role_of(str(arguments[0]))):
        done.append(1)
        child = [sys.executable, "-I", "-c", "import socket; socket.socket()"]
        actions = {
            "ip": socket.socket,
            "ip6": lambda: socket.socket(socket.AF_INET6, socket.SOCK_DGRAM),
            "ip in a child": lambda: subprocess.run(child, check=True, capture_output=True),
            "write": lambda: open(FOLDER + "/stray", "w"),
            "write state": lambda: open(FOLDER + "/state/stray", "w"),
            "write cache": lambda: open(FOLDER + "/state/optimized/entry", "w"),
            "read": lambda: open(__file__),
            "read secret": lambda: open(FOLDER + "/password"),
            "read manifest": lambda: open(FOLDER + "/porch/inferd.yaml"),
            "read evidence": lambda: open(FOLDER + "/state/evidence.sqlite"),
            "variable": lambda: os.environ.get("SITE_PASSPHRASE") or open(""),
        }
        print(role, "allowed:", json.dumps([name for name, action in actions.items() if attempt(action)]), flush=True)

sys.addaudithook(hook)
"""
_NO_LIBSECCOMP = """
import sys

def hook(event, arguments):
    if event == "ctypes.dlopen" and "seccomp" in str(arguments[0]):
        raise OSError("no such library")

sys.addaudithook(hook)
"""


def with_hook(tmp_path, source):
    (tmp_path / "hook").mkdir()
    (tmp_path / "hook/sitecustomize.py").write_text(f"FOLDER = {str(tmp_path)!r}\n{source}")
    return {"PYTHONPATH": str(tmp_path / "hook"), "SITE_PASSPHRASE": "sesame"}


def test_a_worker_has_no_network_no_secrets_and_only_its_cache_to_write(serve, tmp_path):
    (tmp_path / "password").write_text("sesame")
    (tmp_path / "state").mkdir()
    (tmp_path / "state/evidence.sqlite").touch()
    daemon = serve(
        {"add": {"file": tflite.adder(tmp_path / "add.tflite")}},
        env=with_hook(tmp_path, _HOOK),
        node={"name": "porch", "state_dir": tmp_path / "state"},
        mqtt={"username": "node", "password_file": tmp_path / "password"},
    )
    assert daemon.ask("add", [0] * 4)["status"] == "ok"
    if "Landlock" in str(daemon.info()["problems"]):
        pytest.skip("needs a kernel with Landlock")
    assert json.loads(daemon.log.partition("allowed:")[2].splitlines()[0]) == ["write cache", "read"]
    assert "sesame" not in str(daemon.workers()[0].environ())


def test_pictures_are_decoded_without_the_files_and_only_cameras_have_the_network(serve, tmp_path):
    (tmp_path / "password").write_text("sesame")
    with MjpegCamera(tflite.picture("red")) as camera:
        streams = {name: {"source": source, "model": "m"} for name, source in (("a", camera.url), ("b", "mqtt:b"))}
        models = {"m": {"file": tflite.colour_detector(tmp_path / "m.tflite")}}
        daemon = serve(models, env=with_hook(tmp_path, _HOOK), streams=streams, node={"name": "porch"})
        daemon.bus.publish("b", tflite.picture("red"))
        daemon.info(lambda info: {stream["health"] for stream in info["streams"].values()} == {"ok"})
    if "Landlock" in str(daemon.info()["problems"]):
        pytest.skip("needs a kernel with Landlock")
    allowed = {role: json.loads(names) for role, names in re.findall(r"(\w+) allowed: (\[.*?\])", daemon.log)}
    assert (allowed["stills"], allowed["camera"]) == (["read"], ["ip", "ip6", "ip in a child", "read"])


def test_a_machine_that_cannot_confine_them_serves_with_a_notice(serve, tmp_path):
    daemon = serve({"add": {"file": tflite.adder(tmp_path / "add.tflite")}}, env=with_hook(tmp_path, _NO_LIBSECCOMP))
    info = daemon.info(lambda info: info["health"] == "ok")
    assert "workers can reach the network" in info["problems"][0]
    assert daemon.ask("add", [0] * 4)["status"] == "ok"


def test_an_external_delegate_keeps_its_environment_and_gets_the_paths_that_it_names(monkeypatch):
    monkeypatch.setenv("VIV_VX_CACHE_BINARY_GRAPH_DIR", "/var/cache/npu")
    delegate, coral = Device(id="delegate:npu", kind="delegate"), Device(id="edgetpu:usb/2-1", kind="edgetpu")
    kept = ["VIV_VX_CACHE_BINARY_GRAPH_DIR" in worker_rules.environment(device) for device in (delegate, coral)]
    assert kept == [True, False]
    npu = DelegateSpec(library="libnpu.so", options={"cache": "/var/cache/npu", "mode": "fast"}, paths=("/opt/npu",))
    rules = worker_rules.confinement(
        delegate, replace(manifest_of({}), accelerators=Accelerators(delegates={"npu": npu}))
    )
    assert rules.writable == ("/dev", "/sys", "/opt/npu", "/var/cache/npu")


@pytest.mark.parametrize("kind", ["model", "frame", "secret"])
def test_the_daemon_lends_its_memory_files_and_nothing_else(tmp_path, kind):
    opener = {
        "model": lambda: os.fdopen(memory_file("inferd-model")),
        "frame": lambda: tempfile.TemporaryFile(dir="/dev/shm"),  # noqa: SIM115
        "secret": lambda: (tmp_path / "key").open("w"),
    }
    daemon, worker = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with daemon, worker, opener[kind]() as file:
        for path, lent in ((f"/proc/{os.getpid()}/fd/{file.fileno()}", kind != "secret"), (str(tmp_path / "key"), 0)):
            worker.send(path.encode())
            assert lend(daemon)
            assert len(socket.recv_fds(worker, 16, 1)[1]) == lent
