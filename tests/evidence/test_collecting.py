"""From inputs that a model is unsure of to a data set that `inferd eval` reads."""

import base64
import io
import json
import subprocess
import sys

import msgspec
import numpy as np
import pytest
import yaml
from PIL import Image

from inferd.core.evidence_view import CollectedSample
from inferd.core.jobs import Form
from inferd.core.signals import PCM, Encoding
from inferd.errors import SetupError
from inferd.evidence.collector import read_details
from inferd.evidence.dataset import write_sample
from inferd.evidence.file import RecordFile
from inferd.evidence.thumbprints import alike, file_and_thumbprint
from inferd.files.signals import wav_file
from tests.support.data import real
from tests.support.home_assistant import film
from tests.support.tflite import picture


def faint(left, level=140, format="JPEG"):
    """The colour detector scores it `level` / 255."""
    return picture("black", (320, 240), [((level, 0, 0), (left, 0.25, left + 0.125, 0.75))], format)


def stored(node):
    assert node.stop() == 0
    file = RecordFile(node.state_dir, 256)
    return [msgspec.structs.replace(read_details(row.details).sample, data=row.data) for row in file.samples(0, 100)]


def settled(node, count):
    node.metrics(lambda metrics: metrics["evidence"]["samples"] + metrics["evidence"]["duplicates"] == count)


def test_requests_in_the_band_are_kept_untouched_once_each_up_to_the_hours_limit(serve, models, tmp_path):
    node = serve({"objects": models["objects"] | {"threshold": 0.5, "collect": {"scores": [0.3, 0.6], "per_hour": 4}}})
    kept = [faint(0.125), faint(0.375, format="PNG"), faint(0.625, 100, "PNG"), faint(0.75)]
    for payload in (
        faint(0, 255),
        faint(0, 30),
        kept[0],
        faint(0.125, 143),
        {"image": base64.b64encode(kept[1]).decode()},
    ):
        assert node.ask("objects", payload)["status"] == "ok"
    assert node.ask("objects", kept[2])["detections"] == []  # in the band, but under the threshold
    settled(node, 4)
    assert node.stop() == 0
    for payload in (kept[0], kept[3], faint(0.25), faint(0.5)):
        (node if node.process.poll() is None else node.start()).ask("objects", payload)
    settled(node, 2)
    samples = stored(node)
    assert [sample.data for sample in samples] == kept
    assert [sample.suffix for sample in samples] == [".jpg", ".png", ".png", ".jpg"]

    for sample in samples * 2:
        write_sample(tmp_path / "out", node.name, sample)
    folder = tmp_path / "out/objects"
    assert yaml.safe_load((folder / "data.yaml").read_text())["names"] == {0: "person", 1: "cat", 2: "bird"}
    assert "model-labelled" in (folder / "README.md").read_text()
    assert len((folder / "model-labelled.jsonl").read_text().splitlines()) == 4
    draft = [*map(float, (folder / "labels" / f"{samples[0].name}.txt").read_text().split())]
    assert draft == pytest.approx([0, 0.1875, 0.5, 0.125, 0.5], abs=0.04)
    command = [sys.executable, "-m", "inferd", "eval", models["objects"]["file"], folder, "--json"]
    score = json.loads(subprocess.check_output(command))
    assert score["count"] == 4 and score["score"] > 0.9


def test_a_stream_that_keeps_seeing_the_same_gives_one_sample(serve, models):
    door = {"source": "mqtt:door", "model": "colours", "fps": 50, "motion": False}
    node = serve({"colours": models["colours"] | {"collect": {}}}, streams={"door": door})
    film(node.bus, "door", scene := picture((128, 20, 20)), lambda: node.metrics(bool)["evidence"]["duplicates"])
    (sample,) = stored(node)
    write_sample(node.folder, node.name, sample)
    assert (node.folder / "colours/red" / f"{sample.name}.jpg").read_bytes() == scene


def thumbprint(file, form=Form.FILE):
    return file_and_thumbprint(form, file)[2]


def jpeg(pixels, quality=90):
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


def test_a_photograph_is_like_its_noisy_copies_and_unlike_any_other():
    paths = [real(f"images/coral/{name}") for name in ("cat.bmp", "face.jpg", "parrot.jpg", "pets.jpg", "squat.bmp")]
    photographs = [np.asarray(Image.open(path).convert("RGB").resize((640, 480)), float) for path in paths]
    prints, rng = [thumbprint(jpeg(pixels)) for pixels in photographs], np.random.default_rng(0)
    for number, pixels in enumerate(photographs):
        for copy in (jpeg(pixels, 30), jpeg(pixels + rng.normal(5, 8, pixels.shape)), jpeg(np.roll(pixels, 1, 1))):
            assert [alike(thumbprint(copy), other) for other in prints] == [n == number for n in range(len(prints))]


def test_sounds_and_readings_have_near_duplicates_too():
    rng, times = np.random.default_rng(0), np.arange(16000) / 16000

    def tone(hz):
        samples = 8000 * np.sin(2 * np.pi * hz * times + rng.random()) + rng.normal(0, 200, len(times))
        return thumbprint(wav_file(Encoding(PCM, 2, 1, 16000), samples.astype("<i2").tobytes()))

    def readings(*values):
        return thumbprint(json.dumps(values).encode(), Form.JSON)

    assert alike(tone(440), tone(440)) and not alike(tone(440), tone(900))
    assert alike(readings(1, 5, 9), readings(1, 5.1, 9)) and not alike(readings(1, 5, 9), readings(9, 5, 1))


@pytest.mark.parametrize("keys", [{"name": "../a"}, {"model": ".."}, {"suffix": "/../a"}, {"result": b"[]"}])
def test_no_sample_is_written_outside_the_folder(tmp_path, keys):
    result = b'{"classes":[{"class":0,"label":"../../a"}]}'
    sample = CollectedSample(name="a", model="m", task="classify", time=0, suffix=".jpg", data=b"a", result=result)
    with pytest.raises(SetupError, match="cannot be saved"):
        write_sample(tmp_path / "out", "n", msgspec.structs.replace(sample, **keys))
    write_sample(tmp_path / "out", "n", sample)
    assert [path.parent.parent for path in tmp_path.rglob("*.jpg")] == [tmp_path / "out/m"]
