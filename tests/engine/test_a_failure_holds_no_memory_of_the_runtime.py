import gc

import pytest

import inferd
from inferd.errors import InferenceError, bad_request
from inferd.inputs.pictures import PictureInput
from tests.support import tflite


@pytest.fixture
def model(tmp_path):
    gc.disable()
    yield inferd.load(tflite.colour_classifier(tmp_path / "m.tflite", labels=tflite.COLOURS))
    gc.enable()


def test_a_cause_that_lies_in_a_cycle_does_not_fail_the_next_request(model, monkeypatch):
    def refuse(*lent):
        try:
            raise ValueError
        except ValueError as cause:
            lent += (cause,)
            raise bad_request("it is damaged.") from None

    with monkeypatch.context() as patch, pytest.raises(InferenceError, match="damaged"):
        patch.setattr(PictureInput, "from_file", refuse)
        model.infer(tflite.picture("red"))
    assert model.infer(tflite.picture("lime"))["classes"][0]["label"] == "green"


def test_an_exception_that_the_caller_is_handling_keeps_its_traceback(model):
    try:
        raise KeyError
    except KeyError as own:
        with pytest.raises(InferenceError):
            model.infer(tflite.picture("red", format="PNG")[:60])
        assert own.__traceback__ is not None
