import contextlib
import os
import subprocess
import sys

import pytest

from inferd.core.devices import Device
from inferd.files.bundles import close_bundle, open_bundle
from inferd.manifest.local import Accelerators
from inferd.manifest.models import ModelSpec
from tests.doubles.rig import Rig
from tests.support import tflite
from tests.support.worker import Worker


@pytest.fixture
def rig():
    with Rig() as hardware:
        yield hardware


@pytest.fixture
def serve(rig, serve):
    """A daemon that sees the rig, and stops before it does."""
    return lambda models, **options: serve(models, env=rig.env, **options)


@pytest.fixture
def inferd(rig):
    """Runs a command that sees the rig."""

    def run(*arguments, wrapper=(), **env):
        command = [*wrapper, sys.executable, "-m", "inferd", *arguments]
        return subprocess.run(command, env=os.environ | rig.env | env, capture_output=True, text=True)

    return run


@pytest.fixture
def twins(tmp_path):
    """A manifest entry for a classifier of colours, with its Edge TPU twin."""

    def make(name="colours", token=1, **settings):
        plain = tflite.colour_classifier(tmp_path / f"{name}.tflite", labels=tflite.COLOURS)
        compiled = tflite.edgetpu(tmp_path / f"{name}_edgetpu.tflite", token, plain)
        return {"file": str(plain), "edgetpu_file": str(compiled)} | settings

    return make


@pytest.fixture
def bundle():
    with contextlib.ExitStack() as stack:

        def make(name="model", **spec):
            files = {key: str(value) for key, value in spec.items() if key.endswith("file")}
            made = open_bundle(name, ModelSpec(**spec | files))
            stack.callback(close_bundle, made)
            return made

        yield make


@pytest.fixture
def worker(rig):
    """Starts a worker on the device with this id."""
    with contextlib.ExitStack() as stack:

        def start(device_id, env=(), **accelerators):
            kind, _, place = device_id.partition(":")
            path = place.replace("usb/", "/sys/bus/usb/devices/").replace("pci/", "/dev/")
            device = Device(id=device_id, kind=kind, path=path)
            return stack.enter_context(
                Worker(device, Accelerators(**accelerators), env=os.environ | rig.env | dict(env))
            )

        yield start
