"""Real detectors, cut where their maps end, beside the files that they came from."""

import functools
import io
import math

import numpy as np
import pytest
from PIL import Image, ImageOps

import inferd
from inferd.core.devices import CPU
from inferd.core.jobs import Form, Options
from inferd.engine.engine import Engine
from inferd.files.bundles import close_bundle, open_bundle
from inferd.formats import describe
from inferd.inputs.pictures import PictureInput
from inferd.ipc.messages import Open, Run
from inferd.manifest.local import Accelerators, Limits
from inferd.manifest.models import ModelSpec
from inferd.optimize import maps, onnx, resizing, tflite, trial
from inferd.optimize.artifact import RewriteOptions, unpack
from inferd.optimize.canvases import sizes_for, smallest_for
from inferd.optimize.graph import Declined
from inferd.optimize.rewrite import rewrite
from inferd.protocol.requests import Pixels
from inferd.runtimes import stages
from inferd.runtimes.base import Cpu
from tests.support.accuracy import coco_pictures, coco_view, view_map50
from tests.support.data import real

YOLO11 = "yolo_copyleft/yolo11n_full_integer_quant_416.tflite"
SMALL = "yolo_copyleft/yolov8n_full_integer_quant_192.tflite"
DYNAMIC = "yolo_copyleft/yolov8n_int8.onnx"


def graph_of(name):
    data = real(f"models/{name}").read_bytes()
    return onnx.read(data, [describe(data).inputs[0].shape]) if name.endswith("onnx") else tflite.read(data)


@functools.cache
def person():
    """A picture of one person, who stands in its middle."""
    for path, truths in coco_pictures():
        match [box for label, box in truths if label == "person"]:
            case [(left, top, right, bottom)] if 0.3 < left < right < 0.7 and 0.4 < bottom - top < 0.8:
                return Image.open(path).convert("RGB")
    raise LookupError


def picture(width, height, **keys):
    file = io.BytesIO()
    ImageOps.fit(person(), (width, height)).save(file, "JPEG", quality=95, **keys)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "objectness", "share"),
    [(YOLO11, False, 0.8), ("yolo_copyleft/yolov8n_pose_256_no_metadata.tflite", False, 0.8),
     ("yolo_copyleft/yolov5n-int8.tflite", True, 1)],
)  # fmt: skip
def test_every_row_that_reaches_the_floor_is_the_whole_models_and_none_is_stale(name, objectness, share):
    graph = graph_of(name)
    main, head = next(maps.cuts(graph, True, lambda part: trial.Variant(part)(trial.probes(graph)[0])))
    assert maps._products(main) <= share * maps._products(graph)
    whole, staged, compared = trial.Variant(graph), trial.Variant(main, head), 0
    given, table = graph.tensors[graph.inputs[0]], graph.tensors[graph.outputs[0]]
    tensor = np.empty(given.shape, given.dtype)
    door = PictureInput(
        *given.shape[1:3], 3, given.dtype, **{"mean": 0, "std": 255} if given.dtype == "float32" else {}
    )
    scores = slice(4, 5 if objectness or "pose" in name else None)

    def reaching(output, floor):
        rows = table.real(output[0] if objectness else output[0].T)
        return sorted(rows[rows[:, scores].max(1) >= floor].tolist())

    for path, _ in [*coco_pictures()][:10]:
        door.from_file(path.read_bytes(), tensor)
        (expected,) = whole([tensor])
        assert np.array_equal(staged([tensor], -math.inf)[0], expected)
        for floor in (0.02, 0.4):
            rows = reaching(expected, floor)
            assert reaching(staged([tensor], floor)[0], floor) == rows
            compared += len(rows)
    assert compared > 200


def boxes_agree(ours, theirs, apart=0.05):
    sure = [each for each in theirs if each["score"] > 0.45]
    assert sure
    for each in sure:
        twins = [other for other in ours if other["class"] == each["class"]]
        twin = min(twins, key=lambda other: np.abs(np.subtract(other["box"], each["box"])).max())
        assert twin["box"] == pytest.approx(each["box"], abs=apart)
        for seen, point in zip(twin.get("keypoints", ()), each.get("keypoints", ()), strict=True):
            assert point["score"] < 0.8 or math.dist((seen["x"], seen["y"]), (point["x"], point["y"])) < 2 * apart
        if "polygon" in each:
            assert np.ptp(twin["polygon"], 0) == pytest.approx(np.ptp(each["polygon"], 0), abs=2 * apart)


@pytest.fixture
def built(monkeypatch):
    """The heights and widths of the inputs that main models are lent for."""
    sizes = []
    for stage in (stages.LiteRtStage, stages.OnnxStage, stages.OpenVinoStage):

        def lend(self, real=stage.lend):
            sizes.append(tuple(size for size in real(self).shape if size > 3))
            return real(self)

        monkeypatch.setattr(stage, "lend", lend)
    return sizes


@pytest.mark.usefixtures("always_faster")
@pytest.mark.parametrize(
    ("name", "canvas"),
    [
        (YOLO11, (256, 416)),
        ("yolo_copyleft/yolo26n_float.onnx", (384, 640)),
        ("yolo_copyleft/yolo26_pose_256_qdq_int8.onnx", (192, 256)),
        ("yolo_copyleft/yolov8n-seg_int8.onnx", (224, 320)),
        ("onnx/yolox_nano.onnx", (256, 416)),
        ("onnx/nanodet_m_320.onnx", (224, 320)),
    ],
)
def test_a_wide_or_tall_picture_runs_on_a_canvas_of_its_shape(name, canvas, built):
    path, turned = real(f"models/{name}"), Image.Exif()
    turned[0x0112] = 6
    with inferd.load(path, threshold=0.3) as fast, inferd.load(path, threshold=0.3, optimize=False) as plain:
        for file in (picture(1280, 720), picture(405, 720)):
            boxes_agree(fast.infer(file)["detections"], plain.infer(file)["detections"])
        fast.infer(picture(1280, 720, exif=turned))
        assert built == [canvas, canvas[::-1], canvas[::-1]]
        wide = picture(1280, 720)
        assert fast.infer(wide) == fast.infer(wide)
        tensors = [model.infer(wide, outputs=[0])["outputs"] for model in (fast, plain)]
        assert [each.shape for each in tensors[0].values()] == [each.shape for each in tensors[1].values()]


@pytest.mark.parametrize(
    ("size", "canvas"), [((600, 400), (224, 256)), ((400, 600), (256, 224)), ((640, 360), (192, 256))]
)
def test_a_picture_lies_on_the_same_cells_of_a_canvas_as_of_the_square(size, canvas):
    white, fit = np.full((*size[::-1], 3), 255, np.uint8), PictureInput(256, 256, 3, np.uint8, resize="letterbox")
    corners = []
    for shape in ((256, 256), canvas):
        out = np.empty((1, *shape, 3), np.uint8)
        fit.from_pixels(Pixels(white.tobytes(), *size), lambda aspect, out=out: out)
        corners.append(np.argwhere(out[0, ..., 0] == 255)[[0, -1]])
    assert (corners[0] != corners[1]).any() and not ((corners[0] - corners[1]) % 32).any()


@pytest.mark.parametrize(("side", "heights"), [(256, [192, 256, 256]), (416, [256, 352, 352]), (640, [384, 544, 544])])
def test_each_shape_of_camera_has_its_canvas(side, heights):
    sizes = sizes_for((side, side), 32)
    assert [smallest_for(aspect, (side, side), sizes)[0] for aspect in (16 / 9, 4 / 3, 5 / 4)] == heights


@pytest.mark.parametrize("side", range(160, 1281, 32))
def test_a_picture_on_a_canvas_touches_neither_of_its_long_edges(side):
    whole, fit = (side, side), PictureInput(side, side, 1, np.uint8, resize="letterbox")
    sizes = sizes_for(whole, 32)
    for width, height in ((320, 180), (320, 240), (300, 200), (320, 200)):
        out = np.empty((1, *smallest_for(width / height, whole, sizes), 1), np.uint8)
        fit.from_pixels(Pixels(b"\xff" * (3 * width * height), width, height), lambda aspect, out=out: out)
        assert (out[0, :4] == 114).all() and (out[0, -4:] == 114).all()


@pytest.mark.usefixtures("always_faster")
@pytest.mark.parametrize("wide", [False, True])
def test_a_small_pose_model_finds_people_as_well_on_its_canvases(wide, built):
    path, view, scores = real("models/yolo_copyleft/yolov8n_pose_256_no_metadata.tflite"), [*coco_view(0, wide)], []
    for optimize in (False, True):
        with inferd.load(path, threshold=0.05, max_results=100, optimize=optimize) as model:
            scores.append(view_map50(model.infer, view, people=True))
    assert (192, 256) in built
    assert scores[1] >= scores[0] - 0.01 > 0.4


@pytest.fixture
def worker(always_faster):
    """An engine as a worker has it. Gives a function that asks it, and then lets it idle."""
    cpu = Cpu(Open(CPU, Accelerators(), Limits(), ""))
    cpu.owns_process, engine = True, Engine(cpu)
    bundle = open_bundle("model", ModelSpec(file=str(real(f"models/{YOLO11}"))))
    assert engine.load(bundle).info.optimized

    def ask(file, **options):
        report, _ = engine.run(Run(bundle.id, Form.FILE, Options(**options)), file)
        assert report.error is None
        cpu.idle()

    yield ask
    close_bundle(bundle)


def test_a_worker_answers_on_the_square_while_a_canvas_is_prepared(worker, built):
    for _ in range(2):
        worker(picture(640, 360))
    worker(picture(640, 360), crop=(0, 0, 0.3, 1))
    worker(picture(640, 360), threshold=0.001)
    assert built == [(416, 416), (256, 416), (416, 256), (416, 416)]


def test_cycling_through_sizes_prepares_each_shape_once(worker, monkeypatch):
    made, make = [], stages.LiteRtStage.__init__

    def counted(self, model, *more, **keys):
        made.extend([model] * (isinstance(model, str) or len(model) > 1 << 20))
        make(self, model, *more, **keys)

    monkeypatch.setattr(stages.LiteRtStage, "__init__", counted)
    for width in [*range(40, 400, 23)] * 2:
        worker(picture(width, 120))
    assert len(made) == len(set(made)) == 5


def test_a_canvas_never_makes_a_picture_smaller_than_the_whole_input_does():
    for whole in ((640, 640), (416, 416), (192, 192), (384, 640), (640, 320)):
        sizes = sizes_for(whole, 32)
        assert len(sizes) <= 4
        for aspect in np.geomspace(0.05, 20, 300):
            height, width = smallest_for(aspect, whole, sizes)
            assert min(height, width / aspect) == pytest.approx(min(whole[0], whole[1] / aspect), abs=1)


@pytest.mark.usefixtures("always_faster")
def test_a_canvas_on_which_cells_are_mixed_up_is_not_used(monkeypatch):
    graph = graph_of(SMALL)
    probe = trial.probes(graph)[0]
    main, _ = next(maps.cuts(graph, False, lambda part: trial.Variant(part)(probe)))
    smaller = main.part(main.inputs, main.outputs)
    batch, _, *rest = resizing.fixed(main.shape(main.inputs[0]))
    resizing.resize(smaller, {main.inputs[0]: (batch, (resizing.Factor(192, 128),), *rest)})
    whole, right = trial.Variant(main), trial.Variant(smaller)
    trial.check_canvas(whole, right, main, probe, (1, 128, 192, 3))

    def mixed_up(part):
        return [each.transpose(0, 2, 1, 3).reshape(each.shape) for each in right(part)]

    with pytest.raises(Declined, match="smaller canvas"):
        trial.check_canvas(whole, mixed_up, main, probe, (1, 128, 192, 3))


@pytest.mark.usefixtures("always_faster")
def test_dynamically_quantised_convolutions_become_float_ones_whose_weights_all_canvases_share():
    data = real(f"models/{DYNAMIC}").read_bytes()
    artifact = rewrite(data, RewriteOptions(((1, 3, 320, 320),), letterboxed=True, prunes=True))
    verdict = unpack(artifact)
    assert "float_convolutions" in verdict.passes and len(verdict.mains) == 5
    assert not any(b"ConvInteger" in main.before for main in verdict.mains)
    assert len(artifact) < 4.5 * len(data)
