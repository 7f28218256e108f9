"""From nothing to nodes on a TLS listener, with the shipped files, and back to nothing."""

import contextlib
import os
import re
import shlex
import shutil
import stat
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from inferd.cli import inferd
from tests.fleet.desk import PASSWORD, SHIPPED_ACL
from tests.support.broker import Broker, free_port
from tests.support.bus import Bus
from tests.support.docs import examples
from tests.support.waiting import until


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(line, exit_code=0):
        result = CliRunner().invoke(inferd, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    command("fleet keygen --out fleet")
    return command


@contextlib.contextmanager
def running(folder):
    manifest = yaml.safe_load((folder / "inferd.yaml").read_text())
    manifest["fleet"]["probation_s"] = 0.1
    (folder / "quick.yaml").write_text(yaml.safe_dump(manifest | {"accelerators": {"cpu": {"workers": 1}}}))
    with subprocess.Popen([sys.executable, "-m", "inferd", "run", folder / "quick.yaml"]) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_an_enrolled_node_works_over_tls_and_leaves_nothing_when_retired(run, add, tmp_path):
    certificates = next(block for block in examples("guides/fleet.md", "sh") if "openssl req" in block)
    subprocess.run(["sh", "-ec", certificates.replace("broker.example", "localhost")], check=True, capture_output=True)
    port, acl = free_port(), tmp_path / "inferd.acl"
    acl.write_text(f"topic readwrite #\n{SHIPPED_ACL.read_text()}")  # the first line is for the test's own client
    subprocess.run(["mosquitto_passwd", "-b", "-c", "passwords", "operator", "s3cret"], check=True)
    (tmp_path / "operator.password").write_text("s3cret")
    login = next(block for block in examples("guides/fleet.md", "yaml") if "username: operator" in block)
    (tmp_path / "operator.yaml").write_text(login.replace("broker.example:8883", f"localhost:{port}"))
    before = acl.read_text()
    run("fleet enroll gw-05 --trust fleet.pub --group cameras --home-assistant --config operator.yaml")
    tls = SHIPPED_ACL.with_name("tls.conf").read_text().replace("/etc/mosquitto/inferd", str(tmp_path))
    tls = re.sub("allow_anonymous.*", "", tls.replace("listener 8883", f"listener {port} 127.0.0.1"))
    (tmp_path / "release.yaml").write_text(f"version: 1\nmodels: {{m: {{file: {add(1)['m']['file']}}}}}")
    with Broker(tmp_path, tls) as broker, Bus(broker, ["#"]) as bus:
        with running(tmp_path / "gw-05"):
            bus.wait("inferd/nodes/gw-05/status", lambda message: message.payload == b"online")
            run("fleet deploy release.yaml --key fleet.key --node gw-05 --config operator.yaml")
            bus.wait("homeassistant/device/inferd-gw_2d_05/config")
            bus.latest("inferd/nodes/gw-05/info", lambda info: (info["health"], info["problems"]) == ("ok", []))
            assert "is ready" in run("fleet ask gw-05 logs --key fleet.key --config operator.yaml")
            assert "Stop it first" in run("fleet retire gw-05 --config operator.yaml", 1)
        run("fleet retire gw-05 --out . --config operator.yaml")
        until(
            lambda: (
                not [topic for topic, heard in bus.messages.copy().items() if _retained(topic) and heard[-1].payload]
            )
        )
        assert "has nothing of gw-05" in run("fleet retire gw-05 --config operator.yaml", 1)
    assert acl.read_text() == before and "gw-05" not in (tmp_path / "passwords").read_text()


def _retained(topic):
    return not re.search("/metrics$|/command", topic)


def test_enroll_keeps_secrets_apart_and_overwrites_nothing(run, tmp_path):
    line = "fleet enroll a --trust fleet.pub --source front=rtsp://admin:s3%40cret@camera/live --source t=mqtt:plant/+"
    run(line)
    files = {path.name: path for path in (tmp_path / "a").iterdir()}
    assert files["source-front.password"].read_text() == "s3@cret\n" and "cret" not in files["inferd.yaml"].read_text()
    for secret in ("mqtt.password", "source-front.password", "cloud-init.yaml"):
        assert stat.S_IMODE(files[secret].stat().st_mode) == 0o600
    written = yaml.safe_load(files.pop("cloud-init.yaml").read_text())["write_files"]
    assert {each["path"]: each["content"] for each in written} == {
        f"/etc/inferd/{name}": path.read_text() for name, path in files.items()
    }
    assert "topic read plant/+\n" in (tmp_path / "inferd.acl").read_text()
    run("check a/inferd.yaml")
    shutil.rmtree("a")
    assert "has the user a" in run(line, 1)
    assert "is a private key" in run("fleet enroll b --trust fleet.key", 1)
    run("fleet enroll b --trust fleet.pub --source 'x=mqtt:a\nuser operator'", 2)
    run("fleet enroll ../b --trust fleet.pub", 2)
    assert sorted(os.listdir()) == ["fleet.key", "fleet.pub", "inferd.acl", "passwords"]  # noqa: PTH208


@pytest.mark.parametrize("user", ["homeassistant", "app"])
def test_the_shipped_acl_lets_a_dashboard_read_a_node_and_switch_its_streams(broker, bus, user):
    login = lambda client: client.username_pw_set(user, PASSWORD)  # noqa: E731
    with Bus(broker, ["#"], prepare=login) as dashboard:
        for topic in ("status", "info", "metrics", "release/status", "streams/s/events", "streams/s/evidence/1"):
            bus.publish(f"inferd/nodes/a/{topic}", b"{}")
            dashboard.wait(f"inferd/nodes/a/{topic}")
        dashboard.publish("inferd/nodes/a/streams/s/set", b"OFF")
        bus.wait("inferd/nodes/a/streams/s/set")
