"""Plates, labels, faces, a meter and a garage, with real models."""

import shutil

import pytest

from tests.support.data import real
from tests.support.jobs import PLATES, face_models, plate_models, zone
from tests.support.replay import manifest, replayed, run


@pytest.mark.parametrize("clip", ["gate", "gate_blurred"])
def test_each_car_has_one_answer_and_it_is_right(tmp_path, clip):
    done = replayed(tmp_path, plate_models(), source=real(f"jobs/plates/{clip}.mp4"))
    assert [(event["answer"], event["settled"]) for event in done.of("answer")] == [(plate, True) for plate in PLATES]
    assert [(event["answer"], event["then"]["text"]) for event in done.of("leave")] == [
        *zip(PLATES, PLATES, strict=True)
    ]


def test_a_chain_of_three_answers_requests_checks_and_eval(tmp_path, serve):
    cars = {"file": real("models/onnx/yolox_nano.onnx"), "labels": real("labels/coco80.txt"), "then": {"car": "plates"}}
    check = {"checks": [{"input": real("jobs/plates/car_AB12CDE.jpg"), "expect": "AB12CDE"}]}
    models = {"cars": cars | check} | plate_models()
    reply = serve(models).ask("cars", real("jobs/plates/car_KX58TRV.jpg").read_bytes())
    (plate,) = next(one for one in reply["detections"] if "then" in one)["then"]["detections"]
    size = reply["image"]["width"], reply["image"]["height"]
    assert [at * side for at, side in zip(plate["box"], size * 2, strict=True)] == pytest.approx(
        [1094, 471, 1200, 570], abs=8
    )
    assert plate["then"]["text"] == "KX58TRV"

    rows = [f"{shutil.copy(real(f'jobs/plates/car_{plate}.jpg'), tmp_path)},{plate}\n" for plate in PLATES]
    (table := tmp_path / "plates.csv").write_text("".join(rows).replace(",AB12CDF", ",AB12CDG"))
    scored = run("eval", "--manifest", manifest(tmp_path, models), "cars", table, "--json")
    assert '"exact"' in scored.stdout and "0.666" in scored.stdout
    cars["checks"] = [check["checks"][0] | {"expect": "AB12CDF"}]
    assert (
        "expected AB12CDF, but the model gave AB12CDE"
        in run("check", manifest(tmp_path, models | {"cars": cars}), exit_code=1).output
    )


def test_the_meters_labels_are_found_and_read_in_one_request(tmp_path):
    models = {"finder": {"file": real("models/onnx/ch_PP-OCRv4_det_infer.onnx"), "then": "reader"}} | plate_models()
    (result,) = run(
        "infer", "--manifest", manifest(tmp_path, models), "finder", real("jobs/meter/water_meter.jpg")
    ).results
    assert {"CH-MI001-10039", "R80H/R50V", "MNK-OPV"} <= {found["then"]["text"] for found in result["detections"]}


@pytest.mark.parametrize("residents", [pytest.param("ab", marks=pytest.mark.slow), "a"])
def test_residents_are_named_and_a_stranger_in_their_place_is_another_visitor(tmp_path, residents):
    models = face_models()
    for name in residents:
        shutil.copytree(real(f"jobs/faces/enrol/{name}"), tmp_path / "enrol" / name)
    run(
        "teach",
        "--manifest",
        manifest(tmp_path, models),
        "faces",
        tmp_path / "enrol",
        "--out",
        tmp_path / "people.tflite",
    )
    models["embedder"]["head"], models["people"] = "people", {"file": tmp_path / "people.tflite"}
    for clip, visitors in (("door", ["a", "unknown", "a"]), ("door_swap", ["a", "unknown"])):
        done = replayed(tmp_path, models, source=real(f"jobs/faces/{clip}.mp4"))
        assert [(event["answer"], event["settled"]) for event in done.of("answer")] == [(one, True) for one in visitors]
        assert [event["track"] for event in done.of("enter")] == [event["track"] for event in done.of("answer")]


def test_the_meter_gives_its_three_readings_and_nothing_else(tmp_path):
    digit = {
        "file": real("jobs/meter/dig1210s2q.tflite"),
        "normalize": {"mean": 0, "std": 1},
        "labels": [*"0123456789N"],
    }
    zones = {name: zone(left, 128, 30, 52) for name, left in zip("abc", (306, 354, 402), strict=True)}
    done = replayed(tmp_path, {"digit": digit}, source=real("jobs/meter/meter_016_011_010.mp4"), zones=zones)
    assert [event["zone"] + event["answer"] for event in done.events] == ["a0", "b1", "c6", "c1", "c0"]
    assert [*dict.fromkeys("".join(result["answers"].values()) for result in done.results[1:])] == ["016", "011", "010"]


def test_the_garage_is_closed_open_and_closed_and_never_both(tmp_path):
    extractor = real("models/embed/mobilenet_v1_1.0_224_quant_embedding_extractor.tflite")
    run("teach", extractor, real("jobs/meter/garage_teach"), "--out", head := tmp_path / "door.tflite")
    models, video = {"look": {"file": extractor, "head": "door"}, "door": {"file": head}}, real("jobs/meter/garage.mp4")
    whole = replayed(tmp_path, models, source=video, crop=[0.266, 0.222, 0.734, 0.861])
    story = [(event, label) for label in ("closed", "open", "closed") for event in ("enter", "leave")]
    assert [(event["event"], event["label"]) for event in whole.events] == story
    read = replayed(tmp_path, models, source=video, zones={"door": zone(0.266, 0.222, 0.468, 0.639, (1, 1))})
    assert [event["answer"] for event in read.events] == ["closed", "open", "closed"]
