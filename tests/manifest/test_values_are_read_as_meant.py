import json
import socket

import msgspec
import pytest

from inferd.manifest.document import Manifest
from inferd.manifest.files import named_files, rewrite_files
from inferd.manifest.loader import choose_broker, load_mqtt
from inferd.manifest.local import MqttSpec
from inferd.manifest.problems import ManifestError
from inferd.manifest.streams import source_kind

SMALLEST = "version: 1\nmodels:\n  m:\n    file: m.tflite\n"


def test_the_smallest_manifest_gets_its_defaults(load, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "_Büro pi.local")
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/inferd:/var/lib/other")
    manifest = load(SMALLEST)
    assert (manifest.node.name, manifest.node.state_dir) == ("B-ro-pi.local", "/var/lib/inferd")
    assert manifest.models["m"].file == str(tmp_path / "m.tflite")
    assert (manifest.mqtt, manifest.http, manifest.fleet) == (MqttSpec(), None, None)
    monkeypatch.delenv("STATE_DIRECTORY")
    monkeypatch.setenv("XDG_STATE_HOME", "/state")
    assert load(SMALLEST).node.state_dir == "/state/inferd"


def test_text_that_yaml_would_take_for_something_else_stays_as_typed(load):
    manifest = load("""
        version: 1
        node: {name: 007, group: no, pools: [on, 1.10]}
        mqtt: {version: 5, username: 0x10}
        accelerators: {edgetpu: {options: {Usb.AlwaysDfu: False}}}
        models:
          no:
            file: m.tflite
            labels: [yes, no, 010, null, 1e3, 12:30, 2026-01-05]
            inputs: {a: {tensor: 0}, b: {tensor: "0"}, c: {tensor: 007}}
    """)
    assert (manifest.node.name, manifest.node.group, manifest.node.pools) == ("007", "no", ("on", "1.10"))
    assert (manifest.mqtt.version, manifest.mqtt.username) == ("5", "0x10")
    assert manifest.accelerators.edgetpu.options == {"Usb.AlwaysDfu": "False"}
    model = manifest.models["no"]
    assert model.labels == ("yes", "no", "010", "null", "1e3", "12:30", "2026-01-05")
    assert [spec.tensor for spec in model.inputs.values()] == [0, "0", "007"]


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("threshold", "1e-3", 0.001),
        ("threshold", ".5", 0.5),
        ("threshold", '"0.5"', 0.5),
        ("threshold", "null", None),
        ("priority", "010", 10),
        ("priority", "-2", -2),
        ("optimize", "No", False),
        ("optimize", "ON", True),
        ("task", "Detect", "detect"),
    ],
)
def test_numbers_and_switches_take_their_usual_spellings(load, key, typed, value):
    assert getattr(load(f"{SMALLEST}    {key}: {typed}\n").models["m"], key) == value


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SMALLEST,
        SMALLEST.replace("\n", "\r\n"),
        SMALLEST.replace("\n", "  \n\n"),
        f"---\n{SMALLEST}...\n",
        SMALLEST.rstrip(),
        f"{SMALLEST}mqtt:\n  # url: mqtt://elsewhere\nstreams:\n",
        json.dumps({"version": 1, "http": None, "models": {"m": {"file": "m.tflite"}}}, separators=(",", ":")),
        json.dumps({"version": 1, "models": {"m": {"file": "m.tflite"}}}, indent="\t"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, saved):
    assert load(saved.encode()) == load(SMALLEST)


def test_merged_keys_yield_to_a_mappings_own(load):
    models = load("""
        version: 1
        models:
          a: &base {file: m.tflite, threshold: 0.3, priority: 2}
          b: {threshold: 0.6, <<: *base}
    """).models
    assert (models["b"].file, models["b"].threshold, models["b"].priority) == (models["a"].file, 0.6, 2)


EVERY_PATH = """
    version: 1
    mqtt: {username: u, password_file: "${CREDENTIALS_DIRECTORY}/mqtt"}
    accelerators: {delegates: {a: {library: liba.so}, b: {library: lib/libb.so}}}
    sources: {yard.mp4: {url: /dev/video0}, clip: {url: clip}}
    models:
      m: {file: ~/m.tflite, labels: /labels.txt, checks: [{input: cat.jpg}]}
      n: {kneron_file: n.nef, labels: [not/a/file]}
    streams:
      named: {source: yard.mp4, model: m}
      elsewhere: {source: front, model: m}
      film: {source: Door.MP4, model: m}
      camera: {source: "rtsp://camera/live", model: m}
      sensor: {source: "mqtt:plant/+/vibration", model: m}
"""


def test_paths_start_at_the_manifests_folder(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/pi")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", "/run/credentials/inferd")
    manifest = load(EVERY_PATH)
    assert named_files(manifest) == {
        ("mqtt", "password_file"): "/run/credentials/inferd/mqtt",
        ("sources", "clip", "url"): f"{tmp_path}/clip",
        ("models", "m", "file"): "/home/pi/m.tflite",
        ("models", "m", "labels"): "/labels.txt",
        ("models", "m", "checks", 0, "input"): f"{tmp_path}/cat.jpg",
        ("models", "n", "kneron_file"): f"{tmp_path}/n.nef",
        ("streams", "film", "source"): f"{tmp_path}/Door.MP4",
    }
    assert [spec.library for spec in manifest.accelerators.delegates.values()] == ["liba.so", f"{tmp_path}/lib/libb.so"]
    assert [source_kind(spec.source) for spec in manifest.streams.values()] == ["name", "name", "file", "url", "mqtt"]


def test_rewriting_changes_the_files_and_nothing_else(load):
    manifest = load(EVERY_PATH)
    before = named_files(manifest)
    moved = rewrite_files(manifest, lambda key, path: f"/store{path}")
    assert named_files(moved) == {key: f"/store{path}" for key, path in before.items()}
    assert rewrite_files(moved, lambda key, path: before[key]) == manifest


def test_a_loaded_manifest_survives_the_trip_to_a_worker(load):
    manifest = load(EVERY_PATH)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(manifest), type=Manifest) == manifest


def test_a_command_takes_the_nodes_settings_but_not_its_client_id(tmp_path):
    config = tmp_path / "broker.yaml"
    config.write_text("mqtt: {url: 'mqtts://a', client_id: porch, prefix: site/x, tls: {ca_file: ca.pem}}")
    mqtt = choose_broker("wss://b/mqtt", config)
    assert (mqtt.url, mqtt.prefix, mqtt.client_id) == ("wss://b/mqtt", "site/x", None)
    assert mqtt.tls.ca_file == str(tmp_path / "ca.pem")
    assert choose_broker("mqtt://b", config).tls == mqtt.tls


def test_a_config_without_an_mqtt_section_must_be_a_manifest(tmp_path):
    config = tmp_path / "broker.yaml"
    config.write_text(SMALLEST)
    assert load_mqtt(config) == MqttSpec()
    for text, cause in (("url: mqtt://a", "mqtt: is missing"), (f"{SMALLEST}mqqt: {{}}", "Did you mean `mqtt`")):
        config.write_text(text)
        with pytest.raises(ManifestError, match=cause):
            load_mqtt(config)


def test_json_may_spell_an_emoji_in_two_halves(load):
    labels = ["👍", "\\ud83d\\udc4d", "é"]
    manifest = load(json.dumps({"version": 1, "models": {"m": {"file": "m.tflite", "labels": labels}}}).encode())
    assert list(manifest.models["m"].labels) == labels
