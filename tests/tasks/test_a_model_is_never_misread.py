import io
import zipfile

import numpy as np
import pytest
from PIL import Image

import inferd
from tests.support import onnx_models, tflite
from tests.support.data import real
from tests.support.tflite_graph import Graph

RED, WHITE = tflite.picture("red", format="PNG"), tflite.picture("white", format="PNG")


def test_a_fourth_channel_is_zero():
    with inferd.load(real("cases/model-fourth-channel/echo4.onnx"), task="tensors", normalize={"std": 255}) as model:
        assert model.infer(RED)["outputs"]["y"][0, 0, 0].tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_quantised_fourth_channel_is_zero_too(path, dtype):
    graph = Graph()
    picture = graph.input("x", (1, 8, 8, 4), dtype, (0.01, 100))
    shape = graph.constant([1, 8, 8, 4], "int32")
    graph.output(graph.op("RESHAPE", [picture, shape], (1, 8, 8, 4), dtype, (0.01, 100)), "y")
    with inferd.load(graph.save(path), task="tensors") as model:
        assert not model.infer(RED)["outputs"]["y"][..., 3].any()


@pytest.mark.parametrize("keys", [{}, {"task": "classify"}])
def test_outputs_of_open_length_are_no_class_scores(refusal, keys):
    keys = keys | {"labels": ["background", "face"], "normalize": {"mean": 127.5, "std": 127.5}}
    assert "`task" in refusal(real("cases/model-open-outputs/open.tflite"), **keys)


def test_a_vector_for_each_token_is_no_embedding(tmp_path, refusal):
    graph = "words (int64[N, T] ids) => (float[N, T, 384] y) { y = Gather(table, ids) }"
    file = onnx_models.save(tmp_path / "m.onnx", graph, {"table": np.ones((9, 384), "f4")})
    assert "float32 [-1, -1, 384]" in refusal(file, task="embed")


def test_an_axis_that_is_open_only_in_name_is_still_a_vector(tmp_path):
    file = onnx_models.save(tmp_path / "m.onnx", "g (float[N, 4] x) => (float[N, C] y) { y = Relu(x) }")
    with inferd.load(file, task="embed") as model:
        assert model.infer([1, 2, 3, -4])["embedding"].tolist() == [1, 2, 3, 0]


def test_rows_that_an_input_of_one_gives_are_no_vector(tmp_path):
    graph = "g (float[1, T] x) => (float[T, 1] y) { y = Transpose(x) }"
    model = inferd.load(onnx_models.save(tmp_path / "m.onnx", graph), task="embed")
    with pytest.raises(inferd.InferenceError, match="no single vector"):
        model.infer([1, 2, 3])


@pytest.mark.parametrize("labels", [None, ["helmet", "no_helmet"], ["background", "helmet", "no_helmet"]])
def test_an_rf_detr_takes_its_classes_from_its_metadata(labels):
    keys = {"labels": labels} if labels else {}
    with inferd.load(
        real("cases/model-exports/rf_detr_own_classes.onnx"), threshold=0, max_results=300, **keys
    ) as model:
        found = {(each["class"], each["label"]) for each in model.infer(RED)["detections"]}
    assert found == {(0, "helmet"), (1, "no_helmet")}


def test_ultralytics_semantic_is_a_mask_and_its_depth_is_none(refusal):
    with inferd.load(real("cases/model-exports/ultralytics_semantic.onnx")) as model:
        assert [each["label"] for each in model.infer(tflite.picture("blue"))["segments"]] == ["b"]
    depth = real("cases/model-exports/ultralytics_depth.onnx")
    for keys in ({}, {"normalize": {"std": 255}}):
        with inferd.load(depth, **keys) as model:
            assert model.infer(WHITE)["outputs"]["output0"] == pytest.approx(np.exp(3), rel=1e-4)
    assert "depths" in refusal(depth, task="segment")


def test_a_map_of_logits_is_cut_where_their_probability_is_a_half(tmp_path):
    graph = "g (float[1, 3, 16, 16] x) => (float[1, 1, 16, 16] y) { y = Conv(x, w, b) }"
    weights = {"w": np.full((1, 3, 1, 1), -1, "f4"), "b": np.array([1.2], "f4")}
    with inferd.load(
        onnx_models.save(tmp_path / "m.onnx", graph, weights), task="segment", normalize={"std": 255}
    ) as m:
        assert np.asarray(Image.open(io.BytesIO(m.infer(RED)["mask"]))).all()  # at a logit of 0.2


@pytest.mark.parametrize("coarse", [0, 1])
def test_logits_in_coarse_steps_are_refused_in_any_output(path, refusal, coarse):
    graph = Graph()
    tflite.picture_input(graph, 128)
    for place, rows in enumerate((512, 384)):
        for fields, step in ((1, 115 if place == coarse else 0.1), (16, 1)):
            stored = graph.constant(np.zeros((1, rows, fields)), "int8", (step, 0))
            graph.output(graph.op("DEQUANTIZE", [stored], (1, rows, fields)))
    assert "steps of 115" in refusal(graph.save(path))


def test_coarse_logits_are_found_behind_a_join_and_a_sigmoid(tmp_path, refusal):
    graph = """g (float[1, 3, 64, 64] x, int64[1, 2] orig_target_sizes)
        => (int64[1, 4] labels, float[1, 4, 4] boxes, float[1, 4] scores) {
        a = DequantizeLinear(stored, fine, zero) b = DequantizeLinear(stored, coarse, zero)
        joined = Concat<axis=1>(a, b) scores = Sigmoid(joined) labels = Identity(numbers) boxes = Identity(corners)
    }"""
    weights = {"stored": np.zeros((1, 2), "i1"), "fine": np.float32(0.1), "coarse": np.float32(40), "zero": np.int8(0)}
    weights |= {"numbers": np.zeros((1, 4), "i8"), "corners": np.zeros((1, 4, 4), "f4")}
    assert "rounds its scores" in refusal(onnx_models.save(tmp_path / "m.onnx", graph, weights))


def detr(path, first, stride):
    """Its one box's score is a quarter of the mean of the input's first channel."""
    graph = f"""g (float[1, 3, 32, 32] x, int64[1, 2] orig_target_sizes)
        => (int64[1, 1] labels, float[1, 1, 4] boxes, float[1, 1] scores) {{
        given = {first} cells = Conv<strides=[{stride}, {stride}]>(given, w) mean = GlobalAveragePool(cells)
        scores = Flatten(mean) labels = Identity(number) boxes = Identity(corners)
    }}"""
    kernel = np.zeros((1, 3, stride, stride), "f4")
    kernel[:, 0] = 0.25 / stride**2
    weights = {"w": kernel, "number": np.zeros((1, 1), "i8"), "corners": np.array([[[0, 0, 9, 9]]], "f4")}
    return onnx_models.save(path, graph, weights | {"most": np.float32(255)})


@pytest.mark.parametrize(("stride", "white"), [(2, 1), (16, (1 - 0.485) / 0.229)])
def test_a_deim_with_a_transformers_backbone_gets_imagenets_range(tmp_path, stride, white):
    with inferd.load(detr(tmp_path / "m.onnx", "Identity(x)", stride), threshold=0.1) as model:
        assert model.infer(WHITE)["detections"][0]["score"] == pytest.approx(white / 4, abs=1e-3)


def test_a_detector_that_scales_its_own_input_does_not_get_its_familys_range(tmp_path, refusal):
    assert "`normalize" in refusal(detr(tmp_path / "m.onnx", "Div(x, most)", 2))


@pytest.mark.parametrize("lost", [1, 30, 100])
def test_a_file_whose_packed_labels_are_cut_short_is_refused(path, refusal, lost):
    whole = tflite.colour_classifier(path, labels=tflite.COLOURS).read_bytes()
    assert "incomplete" in refusal(whole[:-lost])


@pytest.mark.parametrize(
    ("shape", "keys"), [("1, 3, 7000, 7000", {}), ("1, 3, H, W", {"size": [7000, 7000]}), ("9, 9000000", {})]
)
def test_tensors_past_the_limit_are_refused_before_they_are_made(tmp_path, refusal, shape, keys):
    file = onnx_models.save(tmp_path / "m.onnx", f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Relu(x) }}")
    assert "`limits.max_tensor_mb`" in refusal(file, task="tensors", **keys)


def test_a_batch_that_is_fixed_at_2_is_filled_for_a_task_and_kept_for_tensors(tmp_path):
    graph = "g (float[2, 3, 8, 8] x) => (float[2, 3] y) { means = GlobalAveragePool(x) y = Flatten(means) }"
    file = onnx_models.save(tmp_path / "m.onnx", graph)
    with inferd.load(file, normalize={"std": 255}) as model:
        assert model.infer(RED)["embedding"].tolist() == [1, 0, 0]
    with inferd.load(file, task="tensors") as model:
        assert model.infer(np.ones((2, 3, 8, 8), "f4"))["outputs"]["y"].shape == (2, 3)


def test_a_real_model_with_a_batch_of_2_gives_its_reference_embedding():
    with inferd.load(real("jobs/faces/MobileFaceNet.tflite"), task="embed", normalize={"mean": 127.5, "std": 128}) as m:
        vector = m.infer(real("jobs/faces/a_probe1_aligned112.png"))["embedding"]
    assert vector[:4] / np.linalg.norm(vector) == pytest.approx([0.0064, 0.0109, -0.0085, 0.0224], abs=1e-3)


def test_hand_landmarks_are_no_classes():
    with inferd.load(real("jobs/hands/hand_landmark_lite.tflite")) as model:
        assert len(model.infer(RED)["outputs"]) == 4


@pytest.mark.parametrize("names", [["red", "green", "blue"], ["0", "90", "180"], ["r", "g", "b"]])
def test_characters_in_a_classifiers_metadata_are_its_labels(tmp_path, names):
    file = onnx_models.colour_classifier(tmp_path / "m.onnx", properties={"character": "\n".join(names)})
    with pytest.raises(inferd.InferenceError, match="add `normalize"):
        inferd.load(file).infer(RED)
    with inferd.load(file, normalize={"std": 255}) as model:
        assert model.infer(RED)["classes"][0]["label"] == names[0]


def test_a_packed_label_makes_no_classifier_of_a_score_for_each_anchor(path):
    graph = Graph()
    picture = graph.input("x", (1, 8, 8, 3), "float32")
    graph.output(graph.op("RESHAPE", [picture, graph.constant([1, 96, 2], "int32")], (1, 96, 2), "float32"), "boxes")
    logits = graph.op("RESHAPE", [picture, graph.constant([1, 192, 1], "int32")], (1, 192, 1), "float32")
    graph.output(graph.op("LOGISTIC", [logits], (1, 192, 1), "float32"), "scores")
    with zipfile.ZipFile(graph.save(path), "a") as packed:
        packed.writestr("labels.txt", "palm")
    with inferd.load(path, normalize={"std": 255}) as model:
        assert set(model.infer(RED)["outputs"]) == {"boxes", "scores"}


def test_landmarks_with_a_score_for_their_presence_are_no_classifier(tmp_path):
    graph = """g (float[1, 3, 8, 8] x) => (float[1, 192] landmarks, float[1, 1] presence) {
        landmarks = Flatten(x)
        sum = MatMul(landmarks, w)
        presence = Sigmoid(sum)
    }"""
    file = onnx_models.save(tmp_path / "m.onnx", graph, {"w": np.ones((192, 1), "f4")})
    with inferd.load(file, normalize={"std": 255}) as model:
        assert set(model.infer(RED)["outputs"]) == {"landmarks", "presence"}
    with inferd.load(file, normalize={"std": 255}, labels=["absent", "present"]) as model:
        assert model.infer(RED)["classes"][0]["label"] == "present"
