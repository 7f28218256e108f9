"""Each manifest in config/ as shipped, but for the addresses of its broker and camera."""

import io
import wave

import av
import pytest
import yaml
from click.testing import CliRunner

from inferd.cli import inferd
from tests.streams.scenes import PEOPLE_CLIP, SSD, Topics
from tests.support.cameras import MjpegCamera
from tests.support.data import ROOT, real
from tests.support.home_assistant import film


@pytest.fixture
def example(serve, tmp_path):
    folder = tmp_path / "example"
    (folder / "models").mkdir(parents=True)

    def start(name, *files, url=None):
        for file in files:
            (folder / "models" / file.name).symlink_to(file)
        manifest = yaml.safe_load((ROOT / "config" / f"{name}.yaml").read_text())
        for source in manifest.get("sources", {}).values():
            source["url"] = url
            (folder / source["password_file"]).write_text("open sesame\n")
        node = serve(**manifest, node={"name": folder.name})
        (stream,) = manifest["streams"]
        return Topics(node, stream)

    return start


def ssd():
    return real(SSD)


def test_the_door_camera_sees_a_person_on_the_step(example, bus):
    with av.open(str(real(PEOPLE_CLIP))) as video:
        video.seek(12_000_000)
        next(video.decode(video=0)).to_image().save(jpeg := io.BytesIO(), "JPEG")
    with MjpegCamera(jpeg.getvalue(), login="admin:open sesame") as camera:
        door = example("door-camera", ssd(), url=camera.url.replace("//", "//admin@"))
        door.wait_events(2)
        assert door.story == [("enter", "person", None), ("enter", "person", "step")]
        assert bus.wait(f"{door.root}/snapshot").payload.startswith(b"\xff\xd8")


def test_the_bird_feeder_finds_a_bird_and_names_it_a_scarlet_macaw(example, bus):
    species = real("models/classify/mobilenet_v2_1.0_224_inat_bird_quant.tflite"), real("labels/inat_bird_labels.txt")
    feeders, parrot = example("bird-feeder", ssd(), *species), real("images/coral/parrot.jpg").read_bytes()
    film(bus, "garden/oak/jpeg", parrot, lambda: feeders.events)
    (event,) = feeders.events
    print(event)
    assert (event["event"], event["label"], event["sender"]) == ("enter", "bird", "oak")
    assert event["then"]["classes"][0]["label"] == "Ara macao (Scarlet Macaw)"
    assert feeders.results[0]["detections"][0]["then"] == event["then"]


def test_the_sound_alarm_hears_a_cat_but_not_speech(example, bus):
    hall = example("sound-alarm", real("models/audio/yamnet_audio_classifier_with_metadata.tflite"))
    sent = 0
    for name in ("speech", "meow_16k"):
        assert not hall.events
        with wave.open(str(real(f"audio/{name}.wav"))) as file:
            while chunk := file.readframes(1024):
                bus.publish("house/hall/pcm", chunk)
                sent += len(chunk) // 2
                hall.wait_results((sent - 15600) // 8000 + 1)
    assert hall.state(Cat=1)["counts"] == {"Smoke detector, smoke alarm": 0, "Glass": 0, "Dog": 0, "Cat": 1}
    assert hall.story == [("enter", "Cat", None)]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model": "objects", "then": {"brid": "colours"}}, "`then` has 'brid'"),
        ({"model": "colours", "lines": {"a": [[0, 0], [1, 1]]}}, "`lines` needs boxes"),
        ({"model": "colours", "fields": ["x", "y"], "window": 5}, "a window of 5 with 2 fields does not fill"),
        ({"model": "colours", "hop": 5}, "Add `fields` or `sample_rate_hz`"),
    ],
)
def test_check_finds_a_stream_that_does_not_fit_its_model(models, tmp_path, keys, cause):
    files = {name: {"file": str(model["file"])} for name, model in models.items()}
    manifest = {
        "version": 1,
        "node": {"state_dir": "."},
        "models": files,
        "streams": {"s": {"source": "mqtt:a"} | keys},
    }
    (tmp_path / "m.yaml").write_text(yaml.safe_dump(manifest))
    result = CliRunner().invoke(inferd, ["check", str(tmp_path / "m.yaml")])
    assert result.exit_code == 2 and "streams.s: " in result.output and cause in result.output
