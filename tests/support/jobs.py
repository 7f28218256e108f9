"""Real chains: plates, faces and a meter."""

from tests.support.data import real

PLATES = ["AB12CDE", "KX58TRV", "AB12CDF"]


def plate_models():
    return {
        "plates": {"file": real("jobs/plates/y5fu_320x_sim.onnx"), "then": "reader"},
        "reader": {"file": real("jobs/plates/ch_PP-OCRv4_rec_infer.onnx")},
    }


def face_models():
    return {
        "faces": {"file": real("models/onnx/yunet_n_dynamic.onnx"), "size": [640, 480], "then": "embedder"},
        "embedder": {
            "file": real("jobs/faces/MobileFaceNet.tflite"),
            "task": "embed",
            "normalize": {"mean": 127.5, "std": 128},
        },
    }


def zone(left, top, width, height, size=(640, 480)):
    (left, right), (top, bottom) = (left / size[0], (left + width) / size[0]), (top / size[1], (top + height) / size[1])
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def speed_trap():
    """The models and the stream."""
    model = {"file": real("models/onnx/yolox_nano.onnx"), "labels": real("labels/coco80.txt")}
    return {"m": model}, {
        "source": real("jobs/safety/speed.mp4"),
        "classes": ["car"],
        "rename": {"truck": "car", "bus": "car"},
        "lines": {"near": [[0.35, 0], [0.35, 1]], "far": [[0.65, 0], [0.65, 1]]},
        "ground": {"points": zone(0, 0, 1, 1, (1, 1)), "metres": zone(0, 0, 25.6, 7.2, (1, 1))},
    }
