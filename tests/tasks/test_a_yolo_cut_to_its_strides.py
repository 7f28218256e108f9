"""A real YOLO, cut where exports for NPUs cut it, gives the boxes of the whole."""

import onnx
import pytest
from onnx import helper

import inferd
from inferd.util.boxes import iou
from tests.support.data import real

WHOLE = "models/yolo_copyleft/yolov8n_int8.onnx"


def cut(path, form):
    """After the last convolution of the box branch and of the class branch, for each stride."""
    model = onnx.shape_inference.infer_shapes(onnx.load(real(WHOLE)))
    graph, shapes = (
        model.graph,
        {it.name: [d.dim_value for d in it.type.tensor_type.shape.dim] for it in model.graph.value_info},
    )
    joins = [node for node in graph.node if node.op_type == "Concat" and shapes.get(node.output[0], [0, 0])[1] == 144]
    pairs, names = [node.input for node in joins if len(shapes[node.output[0]]) == 4], []

    def after(name, operator, *constants, **attributes):
        for place, values in enumerate(constants):
            graph.initializer.append(helper.make_tensor(f"{name}/{operator}{place}", 7, [len(values)], values))
        inputs = [name, *(f"{name}/{operator}{place}" for place in range(len(constants)))]
        graph.node.append(helper.make_node(operator, inputs, [f"{name}/{operator}"], **attributes))
        return f"{name}/{operator}"

    for join, (box, scores) in zip(joins, pairs, strict=False):
        if form == "rockchip":
            names += [box, shares := after(scores, "Sigmoid"), after(shares, "ReduceSum", [1])]
        elif form == "joined":
            names.append(join.output[0])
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
    assert all(
        iou(a["box"], b["box"]) > 0.97 and abs(a["score"] - b["score"]) < 0.02
        for a, b in zip(found, boxes, strict=True)
    )
