"""Whatever keys a refusal names, adding them ends in a model that loads, and never in a circle."""

import re

import pytest
import yaml

import inferd
from tests.support.data import DATA, real

MODELS = sorted(str(path.relative_to(DATA)) for path in DATA.glob("**/*.*") if path.suffix in (".tflite", ".onnx"))
LARGE = re.compile("yolo26|yolov5n|traffic_model|yolox")
NOT_FOR_A_KEY = re.compile("Edge TPU|operators")  # the file itself must change
STARTS = [{}, {"labels": ["a", "b"]}, {"task": "detect"}, {"task": "classify"}, {"task": "embed"}, {"decoder": "yolo"}]


def ways_on(advice, keys):
    """Each entry that a user could write next."""
    if "remove `size` and use `task: tensors`" in advice:
        yield {key: value for key, value in keys.items() if key != "size"} | {"task": "tensors"}
        return
    for said in re.findall(r"`(\w+: [^`]+)`", advice.partition("; ")[2] or advice):
        if not said.startswith("size"):
            yield keys | yaml.safe_load(said)
    if "`size: [WIDTH" in advice:
        yield keys | {"size": yaml.safe_load(re.search(r"such as `(.*?)`", advice)[1])}
    if choices := re.search(r"set `decoder` to ((?:`\w+`(?: or )?)+)", advice):
        yield from (keys | {"decoder": name} for name in re.findall(r"`(\w+)`", choices[1]))
    if count := re.search(r"the model has (\d+) classes", advice):
        yield keys | {"labels": [f"class{number}" for number in range(int(count[1]))]}
    if dropped := re.search(r"leave `(\w+)` out|[Rr]emove `(\w+)`", advice):
        yield {key: value for key, value in keys.items() if key not in dropped.groups()}


def follow(file, keys, trail, settled):
    assert keys not in trail and len(trail) < 6, f"the advice goes round: {[*trail, keys]}"
    if keys in settled:
        return
    try:
        inferd.load(file, optimize=False, **keys).close()
    except inferd.InferenceError as error:
        ways = [*ways_on(str(error), keys)]
        assert ways or NOT_FOR_A_KEY.search(str(error)), f"{keys} is a dead end: {error}"
        for way in ways:
            follow(file, way, [*trail, keys], settled)
    settled.append(keys)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * bool(LARGE.search(name))) for name in MODELS] or ["models"]
)
def test_every_refusal_leads_to_a_model_that_loads(name):
    settled = []
    for keys in STARTS:
        follow(real(name), keys, [], settled)
