"""tflite-runtime 2.14 with numpy 1.26, which `make test` installs."""

import sys

import pytest

from tests.support.data import ROOT, need

OLD_RUNTIME = ROOT / ".cache" / "tflite-runtime-2.14"


def old_runtime():
    if sys.version_info >= (3, 12):
        pytest.skip("tflite-runtime 2.14 has no wheel for this Python")
    need((OLD_RUNTIME / "tflite_runtime").is_dir(), "tflite-runtime 2.14, which `make test` installs")
    return str(OLD_RUNTIME)
