import hashlib
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from subprocess import PIPE

import pytest
from PIL import Image

from inferd.cli.demo_files import Packed, fetched
from inferd.errors import SetupError


def demo(*arguments):
    command = [sys.executable, "-m", "inferd", "demo", *arguments]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True, start_new_session=True) as process:
        stdout, said = process.communicate()
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)  # nothing that it started is left
    return process.returncode, json.loads(stdout), said


def test_it_sends_a_picture_through_a_real_daemon_and_leaves_none_behind(cli):
    exit_code, reply, said = demo("--model", "colours.tflite", "red.jpg")
    assert (exit_code, reply["node"], reply["detections"][0]["label"]) == (0, "demo", "red")
    assert "Found red (0." in said and "Saved inferd-demo/red.jpg" in said
    assert Image.open("inferd-demo/red.jpg").size == (320, 240)


def test_a_model_that_cannot_serve_is_explained(cli):
    exit_code, reply, said = demo("--model", "blue.jpg", "red.jpg")
    assert (exit_code, reply["status"]) == (1, "model_error") and "blue.jpg" in said


def test_a_file_is_fetched_once_and_only_if_its_hash_is_right(cli, monkeypatch):
    wheel = Path("maker-1.0-py3-none-any.whl")
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("maker/model.tflite", "weights")
        archive.writestr("maker-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: maker\nVersion: 1.0\n")
        archive.writestr("maker-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(Path.cwd()))
    packed = Packed("maker==1.0", "maker/model.tflite", hashlib.sha256(b"weights").hexdigest())
    with pytest.raises(SetupError, match=r"lacks the expected model\.tflite"):
        fetched(packed._replace(sha256="0" * 64))
    assert fetched(packed).read_text() == "weights"
    wheel.unlink()
    cached = fetched(packed)
    cached.write_text("weig")
    with pytest.raises(SetupError, match="pip could not download maker"):
        fetched(packed)
