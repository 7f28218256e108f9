"""The shipped bridge, between two real brokers and over a link that is cut."""

import re

from tests.fleet.desk import PASSWORD, sha256, status
from tests.fleet.models import X, answer
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.data import ROOT
from tests.support.proxy import Proxy
from tests.support.waiting import until


def bridge(port):
    text = (ROOT / "config/mosquitto/bridge.conf").read_text().replace("porch", "a").replace("CHANGE-ME", PASSWORD)
    text = text.replace("broker.example:8883", f"127.0.0.1:{port}").replace("restart_timeout 5 60", "restart_timeout 1")
    return re.sub(r"bridge_cafile .*", "", text)


def test_files_cross_once_and_a_cut_uplink_shows(serve, desk, broker, add, file_server, tmp_path):
    def online():
        return desk.run("fleet", "status", "--json").json["nodes"][0]["status"] == "online"

    def deploy(models):
        file_server.files[f"/models/{sha256(models)}"] = models["m"]["file"].read_bytes()
        desk.deploy(models, "--files-url", file_server.url)

    desk.order(1, add(9, 300_000))  # another group's file
    uplink = Proxy(broker)
    with Broker(tmp_path, f"log_type all\n{bridge(uplink.port)}") as site, Bus(site) as local:
        with uplink:
            a = serve(add(0), broker=site, bus=local, **desk.node("a") | {"mqtt": {}})
            desk.bus.latest(f"{a.root}/release/status")
            deploy(add(1))
            deploy(add(2))
            fetched = len(file_server.starts)
            assert answer(a.ask("m", X)) == 2 and online() and "release 2" in desk.ask("a", "logs").stdout
        until(lambda: not online())
        with uplink:
            until(online)
            assert len(file_server.starts) == fetched
            desk.rollback()
            assert status(a)["running"] == 3 and answer(a.ask("m", X)) == 1
        assert "inferd/files/" not in site.log.read_text()
