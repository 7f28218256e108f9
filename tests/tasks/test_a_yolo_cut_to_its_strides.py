"""A real YOLO, cut where exports for NPUs cut it, gives the boxes of the whole."""

import onnx
import pytest
from onnx import helper

import inferd
from tests.support.data import real

WHOLE = "models/yolo_copyleft/yolov8n_int8.onnx"


def cut(path, form):
    """After the last convolution of the box branch and of the class branch, for each stride."""
    model = onnx.shape_inference.infer_shapes(onnx.load(real(WHOLE)))
    graph, names = model.graph, []
    pairs = [[f"/model.22/{branch}.{n}/{branch}.{n}.2/Conv_output_0" for branch in ("cv2", "cv3")] for n in range(3)]

    def after(name, operator, *constants, **attributes):
        for place, values in enumerate(constants):
            graph.initializer.append(helper.make_tensor(f"{name}/{operator}{place}", 7, [len(values)], values))
        inputs = [name, *(f"{name}/{operator}{place}" for place in range(len(constants)))]
        graph.node.append(helper.make_node(operator, inputs, [f"{name}/{operator}"], **attributes))
        return f"{name}/{operator}"

    for box, scores in pairs:
        if form == "rockchip":
            names += [box, shares := after(scores, "Sigmoid"), after(shares, "ReduceSum", [1])]
        elif form == "joined":
            graph.node.append(helper.make_node("Concat", [box, scores], [f"{box}/both"], axis=1))
            names.append(f"{box}/both")
        else:
            last = [after(name, "Transpose", perm=[0, 2, 3, 1]) for name in (box, scores)]
            names += (
                last
                if form == "hailo"
                else [after(name, "Reshape", [1, -1, n]) for name, n in zip(last, (64, 80), strict=True)]
            )
    del model.metadata_props[:]
    onnx.save(
        onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model)).extract_model([graph.input[0].name], names), path
    )
    return path


@pytest.fixture(scope="module")
def expected():
    picture = sorted(real("eval/coco_val128").rglob("*.jpg"))[0].read_bytes()
    with inferd.load(real(WHOLE), optimize=False, threshold=0.3) as whole:
        return picture, whole.infer(picture)["detections"]


@pytest.mark.parametrize("form", ["rockchip", "hailo", "degirum", "joined"])
def test_each_form_gives_the_whole_models_boxes(tmp_path, expected, form):
    picture, boxes = expected
    with inferd.load(cut(tmp_path / "cut.onnx", form), optimize=False, threshold=0.3) as model:
        found = model.infer(picture)["detections"]
    assert len(boxes) > 1 and [each["class"] for each in found] == [each["class"] for each in boxes]
    for ours, theirs in zip(found, boxes, strict=True):  # the whole model takes the mean of its bins in 8 bits
        assert ours["box"] == pytest.approx(theirs["box"], abs=0.006) and ours["score"] == theirs["score"]
