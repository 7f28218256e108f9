import pytest

from tests.support import tflite


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Red is a person, green a cat and blue a bird; `colours` names a picture's main colour."""
    folder = tmp_path_factory.mktemp("models")
    return {
        "objects": {"file": tflite.colour_detector(folder / "objects.tflite", labels=["person", "cat", "bird"])},
        "colours": {"file": tflite.colour_classifier(folder / "colours.tflite", labels=["red", "green", "blue"])},
    }
