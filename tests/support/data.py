"""The real models and pictures, which are not part of the project."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("INFERD_TEST_DATA", ROOT.parent / "shared" / "data"))


def need(present, what):
    """Skip for want of something optional. In CI nothing is optional."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def real(relative):
    """A path in the data folder. Call it inside a test or a fixture."""
    need(DATA.is_dir(), "the real models: point INFERD_TEST_DATA at their folder")
    return DATA / relative
