import json
from pathlib import Path

import pytest

from tests.cli.test_eval_scores_what_a_node_would_serve import save
from tests.support import tflite
from tests.support.data import real

RIGHT, WRONG = "0 0.5 0.5 0.5 0.5\n", "0 0.1 0.1 0.1 0.1\n"  # for red.jpg
NAMES = "names: [red, green, blue]\n"


@pytest.fixture
def scored(cli):
    def run(model, dataset, *more, exit_code=0):
        result = cli("eval", model, dataset, *more, "--json", exit_code=exit_code)
        found = json.loads(result.stdout)
        return found["score"], found["count"], result.stderr

    return run


def red(*paths):
    for path in paths:
        save(path, Path("red.jpg").read_bytes())


def voc(name="a.jpg", size=(320, 240), more=""):
    box = "<bndbox><xmin>80</xmin><ymin>60</ymin><xmax>240</xmax><ymax>180.0</ymax></bndbox>"
    return (
        f"\ufeff<annotation><filename>{name}</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
        f"<object><name>Red</name>{box}<part><name>hand</name></part></object>{more}</annotation>"
    )


@pytest.mark.parametrize(
    "split", ["val: [images/one, images/two]", "val:\n- images/one\n- two.txt", "val:\ntest: both.txt"]
)
def test_a_split_may_be_several_folders_or_a_list_of_files(scored, split):
    for folder, label in (("train", WRONG), ("one", RIGHT), ("two", RIGHT)):
        red(f"set/images/{folder}/a.jpg")
        save(f"set/labels/{folder}/a.txt", label)
    save("set/two.txt", "/content/set/images/two/a.jpg\r\n")
    save("set/both.txt", "./images/one/a.jpg\n\nimages\\two\\a.jpg\n")
    save("set/data.yaml", f"train: images/train\n{split}\n{NAMES}")
    assert scored("colours.tflite", "set")[:2] == (1, 2)


def test_cvats_darknet_export_is_read_and_said_to_be_for_training(scored):
    red("set/obj_train_data/a.jpg")
    save("set/obj_train_data/a.txt", RIGHT)
    save("set/train.txt", "data/obj_train_data/a.jpg\n")
    save("set/obj.names", "red\n")
    save("set/obj.data", "classes = 1\ntrain = data/train.txt\n\nnames = data/obj.names\nbackup = backup/\n")
    score, count, said = scored("colours.tflite", "set")
    assert (score, count) == (1, 1) and "no split but train" in said


def test_pascal_voc_is_scored_on_its_held_out_list_without_its_difficult_objects(scored):
    hard = "<object><name>red</name><difficult>1</difficult><bndbox>{}</bndbox></object>"
    hard = hard.format("<xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax>")
    red("set/JPEGImages/a.jpg", "set/JPEGImages/b.jpg", "set/SegmentationClass/a.png")
    save("set/Annotations/a.xml", voc(more=hard))
    save("set/Annotations/b.xml", voc("b.jpg", size=(3200, 2400)))
    save("set/ImageSets/Main/val.txt", "a\n")
    assert scored("colours.tflite", "set")[:2] == scored("colours.tflite", "set/Annotations")[:2] == (1, 1)


def test_xml_beside_its_pictures_is_read_and_a_damaged_file_is_named(scored):
    red("set/valid/a.jpg", "set/valid/b.jpg", "set/train/a.jpg")
    save("set/valid/a.xml", voc("its old name.jpg", size=(0, 0)))
    save("set/valid/b.xml", voc()[:-20])
    save("set/train/a.xml", voc(size=(3200, 2400)))
    score, count, said = scored("colours.tflite", "set", exit_code=1)
    assert (score, count) == (1, 1) and "b.xml: it is not valid XML" in said


def test_labelmes_xml_is_named_and_not_taken_for_a_damaged_voc_file(scored):
    red("set/a.jpg", "set/b.jpg")
    save("set/a.xml", voc())
    save("set/b.xml", "<annotation><object><name>red</name><polygon><pt><x>1</x></pt></polygon></object></annotation>")
    assert "LabelMe" in scored("colours.tflite", "set", exit_code=1)[2]


def test_cvats_own_xml_is_read(scored):
    red("set/images/a.jpg", "set/images/b.jpg")
    shapes = (
        '<box label="red" xtl="80" ytl="60" xbr="240" ybr="180"/>',
        '<polygon label="red" points="80,60;240,180"/>',
    )
    images = (f'<image name="{n}.jpg" width="320" height="240">{s}</image>' for n, s in zip("ab", shapes, strict=True))
    save("set/annotations.xml", f"<annotations><version>1.1</version>{''.join(images)}</annotations>")
    assert scored("colours.tflite", "set")[:2] == (1, 2)


@pytest.mark.parametrize(
    ("table", "count"),
    [
        ("filename, red, green, blue\n1.jpg, 1, 0, 0\n2.jpg, 0, 0, 1\n", 2),
        ("label,id\n0,1\n2,2\n", 2),
        ("id,choice,image\n2,red,/data/upload/3/8f3a1b2c-1.jpg\n1,blue,/data/local-files/?d=my%20set/2.jpg\n", 2),
        ("TRAIN,gs://bucket/1.jpg,green\nTEST,gs://bucket/2.jpg,blue\n", 1),
    ],
)
def test_a_table_finds_its_files_and_its_classes(scored, table, count):
    tflite.colour_classifier(Path("paint.tflite"), labels=tflite.COLOURS)
    save("set/images/1.jpg", tflite.picture("red"))
    save("set/images/2.jpg", tflite.picture("blue"))
    save("set/labels.csv", table)
    assert scored("paint.tflite", "set")[:2] == (1, count)


def test_a_missing_file_is_not_taken_for_its_namesake_in_another_folder(cli):
    tflite.colour_classifier(Path("paint.tflite"), labels=tflite.COLOURS)
    red("set/red/1.jpg", "set/blue/2.jpg")
    save("set/labels.csv", "green/1.jpg,green\n")
    assert "'green/1.jpg'" in cli("eval", "paint.tflite", "set/labels.csv", exit_code=1).stderr


@pytest.mark.parametrize("table", ["one-hot/onehot", "csv-paths/ls", "csv-paths/noext", "csv-paths/vertex"])
def test_real_tables_score_in_full(scored, table):
    model, labels = real("models/classify/mobilenet_v1_0.25_128_quant.tflite"), real("labels/imagenet_labels.txt")
    assert scored(model, real(f"cases/eval-{table}.csv"), "--labels", labels)[0] == 1


def test_cvats_export_for_ultralytics_gets_a_score(scored):
    model = real("models/yolo_copyleft/yolo11n_full_integer_quant_416.tflite")
    score, count, _ = scored(model, real("cases/eval-cvat-ultralytics/set"), "--labels", real("labels/coco80.txt"))
    assert score > 0.4 and count == 1
