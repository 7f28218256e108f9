"""The files in `version_1/` were written by inferd 0.2, and never change."""

import gzip
import io
import shutil
from pathlib import Path

from PIL import Image

import inferd
from tests.evidence.test_collecting import faint, stored
from tests.streams.scenes import SIZE, Topics
from tests.support import tflite
from tests.support.web import Site

VERSION_1 = Path(__file__).with_name("version_1")


def test_a_node_has_its_evidence_totals_switches_and_baseline(serve, bus, models, tmp_path):
    state, site = shutil.copytree(VERSION_1, tmp_path / "state"), Site(tmp_path)
    (state / "evidence.sqlite").write_bytes(gzip.decompress((state / "evidence.sqlite.gz").read_bytes()))
    streams = {
        "door": {"source": "mqtt:door", "model": "objects", "lines": {"gate": [[0.5, 0], [0.5, 1]]}, "switch": True},
        "pump": {"source": "mqtt:pump", "model": "m", "fields": ["x"], "sample_rate_hz": 4, "baseline_s": 12},
    }
    models = models | {"m": {"file": state / "silencer.tflite", "task": "anomaly"}}
    node = serve(models, streams=streams, node={"state_dir": state}, http=site.section)
    node.state_dir = state
    assert Topics(node, "door").state("off")["lines"] == {"gate": {"person": {"in": 1, "out": 0}}}
    assert 9 < bus.latest(f"{node.root}/streams/pump/state", lambda it: it.get("learning") is False)["threshold"] < 10
    events = site.get("/events").json()["events"]
    assert [event["event"] for event in events] == ["leave", "cross", "enter"]
    assert Image.open(io.BytesIO(site.get(f"/evidence/{events[0]['evidence']}").content)).size == SIZE
    assert not node.info()["problems"] and [sample.data for sample in stored(node)] == [faint(0.25)]


def test_a_taught_head_gives_its_classes(tmp_path):
    mean = tflite.colour_classifier(tmp_path / "mean.tflite", "float32")
    model = inferd.load(mean, task="embed", head=VERSION_1 / "head.tflite")
    answers = [model.infer(tflite.picture(colour))["classes"][0]["label"] for colour in ("red", "lime", "blue")]
    assert answers == ["red", "green", "blue"]
