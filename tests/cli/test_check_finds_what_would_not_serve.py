import json
from pathlib import Path

import pytest

from tests.support import tflite
from tests.support.data import ROOT


@pytest.fixture
def check(cli):
    tflite.edgetpu(Path("tpu.tflite"), twin=Path("colours.tflite"))
    tflite.custom_operator(Path("odd.tflite"))

    def check(*entries, exit_code=0, local=""):
        Path("m.yaml").write_text("version: 1\nmodels:\n" + "".join(f"  {entry}\n" for entry in entries) + local)
        return cli("check", "m.yaml", exit_code=exit_code)

    return check


def test_it_says_how_far_each_model_was_tried(check, monkeypatch):
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)
    result = check(
        "a: {file: colours.tflite, checks: [{input: red.jpg, expect: red}]}",
        "b: {file: colours.tflite, edgetpu_file: tpu.tflite, checks: [{input: red.jpg, max_latency_ms: 1e-9}]}",
        "c: {edgetpu_file: tpu.tflite}",
        "d: {file: odd.tflite, run_on: [npu]}",
        "e: {task: nms}",
        local="accelerators: {delegates: {npu: {library: libabsent.so}}}\n"
        "mqtt: {username: u, password_file: '${CREDENTIALS_DIRECTORY}/mqtt'}",
    )
    assert result.stdout.splitlines() == [
        "a: ok (detect, ran on the CPU, 1 check passed)",
        "b: ok (detect, ran on the CPU, 1 check passed)",
        "c: ok (detect, not run, since it needs edgetpu)",
        "d: ok (tensors, not run, since it needs npu)",
        "e: ok (nms, ran on the CPU)",
    ]


@pytest.mark.parametrize(
    ("entry", "exit_code", "key", "words"),
    [
        ("{file: absent.tflite}", 2, ".file", "does not exist"),
        ("{file: .}", 2, ".file", "is a folder"),
        ("{file: colours.tflite, checks: [{input: absent.jpg}]}", 2, ".checks[0].input", "does not exist"),
        ("{file: tpu.tflite}", 2, ".file", "Give it as `edgetpu_file`"),
        ("{edgetpu_file: colours.tflite}", 2, ".edgetpu_file", "Give it as `file`"),
        ("{file: red.jpg}", 1, "", "red.jpg"),
        ("{file: odd.tflite}", 1, "", "Mystery"),
        ("{file: colours.tflite, checks: [{input: red.jpg, expect: blue}]}", 1, ".checks[0]", "the model gave red"),
        ("{file: colours.tflite, checks: [{input: red.jpg, max_latency_ms: 1e-9}]}", 1, ".checks[0]", "it took"),
    ],
)
def test_a_fault_is_put_on_its_line_and_the_other_models_are_still_tried(check, entry, exit_code, key, words):
    result = check(f"bad: {entry}", "good: {file: colours.tflite}", exit_code=exit_code)
    assert result.stderr.startswith(f"m.yaml:3: models.bad{key}: ") and words in result.stderr
    assert result.stdout == "good: ok (detect, ran on the CPU)\n"


def test_the_starting_manifest_passes_as_shipped(cli):
    assert "ok" in cli("check", ROOT / "config" / "inferd.yaml").stdout


def test_the_schema_needs_no_manifest(cli):
    assert json.loads(cli("check", "--schema").stdout)["required"] == ["version"]


def test_a_manifest_without_models_is_not_passed_in_silence(cli):
    result = cli("check", ROOT / "packaging/debian/inferd.yaml")
    assert (result.stdout, result.stderr) == ("", "The manifest is valid, and has no models of its own.\n")
