import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferd.errors import InferenceError
from inferd.formats.label_files import parse_labels
from inferd.formats.labels import fit_labels
from inferd.formats.ultralytics import from_label_file
from tests.support.data import real

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def labels(text, classes, background=None):
    data = text if isinstance(text, bytes) else text.encode()
    return fit_labels(parse_labels(data, "l.txt"), "l.txt", classes, background)


def pbtxt(names):
    return "".join(f'item {{\n  id: {number}\n  name: "{name}"\n}}\n' for number, name in enumerate(names, 1))


def table(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


SPELLINGS = [
    "\n".join,
    lambda names: "\n".join(["???", *names]),
    lambda names: "\n".join(["background", *names]),
    lambda names: "\n\n".join(names),
    lambda names: "\n".join(f"{number}  {name}" for number, name in enumerate(names)),
    lambda names: "\n".join(f"{number}: {name}" for number, name in enumerate(names, 1)),
    lambda names: "\n".join(f"{number},{name}" for number, name in reversed(list(enumerate(names)))),
    lambda names: "\n".join(f"{number}\t{name}" for number, name in enumerate(names)),
    lambda names: table([("ClassId", "SignName"), *enumerate(names)]),
    lambda names: table([("My classes",), (), ("Name", "ID"), *zip(names, range(len(names)), strict=True)], ";"),
    lambda names: table([("index", "mid", "display_name"), *((n, f"/m/{n}", name) for n, name in enumerate(names))]),
    lambda names: table((n, f"/m/0{n}", name) for n, name in enumerate(names)),
    lambda names: table(((str(n), name) for n, name in enumerate(names)), quoting=csv.QUOTE_ALL),
    lambda names: table([("", "label"), *enumerate(names)]),
    lambda names: json.dumps({str(number): [f"n0{number}", name] for number, name in enumerate(names)}),
    lambda names: json.dumps({"id2label": dict(enumerate(names)), "architectures": ["X"]}),
    lambda names: json.dumps({"categories": [{"id": n, "name": name} for n, name in enumerate(names, 1)]}),
    lambda names: json.dumps({"modelName": "tm", "labels": names}),
    lambda names: table((f"/m/0{n}", name) for n, name in enumerate(names)),
    lambda names: "\n".join(["# label:color_rgb:parts:actions", "background:::", *(f"{name}:::" for name in names)]),
    lambda names: "\n".join(f"{name}:{n},0,128:head,hand:" for n, name in enumerate(names)),
    pbtxt,
    json.dumps,
    lambda names: json.dumps({"names": dict(enumerate(names))}),
    lambda names: repr({"task": "detect", "names": dict(enumerate(names))}),
]


@quick
@given(
    st.lists(st.from_regex(r"[a-zé猫][a-z0-9 '(),#-]{0,10}[a-z]", fullmatch=True), min_size=1, max_size=8, unique=True),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["\n", "\r\n", "\r", " \n"]),
    st.integers(0, 3),
)
def test_every_spelling_gives_the_same_labels(names, mark, newline, trailing):
    for spell in SPELLINGS:
        text = mark + (spell(names) + "\n" * trailing).replace("\n", newline)
        assert labels(text, len(names), background=False) == tuple(names)


@quick
@given(
    st.binary() | st.lists(st.sampled_from([*"01\n :{}[]\"'a#,", "item {", "id:", "name:", "???"])).map("".join),
    st.none() | st.integers(1, 4),
    st.sampled_from([None, True, False]),
)
def test_any_file_fits_the_model_or_is_a_model_error(text, classes, background):
    try:
        found = labels(text, classes, background)
    except InferenceError as error:
        assert error.status == "model_error"
        assert "l.txt" in str(error)
    else:
        assert classes in (None, len(found))


@pytest.mark.parametrize(
    ("text", "classes", "background", "expected"),
    [
        ("0 a\n3 b", 4, None, ("a", None, None, "b")),
        ("1 a\n3 b", 4, None, (None, "a", None, "b")),
        ("1 a\n3 b", 3, None, ("a", None, "b")),
        ("a\n???\nN/A\nb", 4, None, ("a", None, None, "b")),
        ("a\n\nb", 3, None, ("a", None, "b")),
        ("a\nb\n\nThe rest is a note.", 2, None, ("a", "b")),
        ("car\n3 wheeler", 2, None, ("car", "3 wheeler")),
        ("30 km/h\n50 km/h", 2, None, ("30 km/h", "50 km/h")),
        ("1 finger\n2 fingers", 2, None, ("1 finger", "2 fingers")),
        ("1 euro\n2 euro\n5 euro", 3, None, ("1 euro", "2 euro", "5 euro")),
        ("1 cent\n2 cent\n1 euro\n2 euro", 4, None, ("1 cent", "2 cent", "1 euro", "2 euro")),
        ("0 people\n1 person\n2 people", None, None, ("0 people", "1 person", "2 people")),
        ("0 bolt\n1 bolts", 2, None, ("bolt", "bolts")),
        ("0 ???\n1 a\n2 ???\n3 ???\n4 b", 5, None, (None, "a", None, None, "b")),
        ("b,1\na,0", 2, None, ("a", "b")),
        ("b,1.0\n,,\na,0.0", 2, None, ("a", "b")),
        ("open 0\nshut 1", 2, None, ("open", "shut")),
        ("level 0\nlevel 1", 2, None, ("level 0", "level 1")),
        ("name,label\nb,1\na,0", 2, None, ("a", "b")),
        ("label\na\nb", 2, None, ("a", "b")),
        ("label\nbox", 2, None, ("label", "box")),
        ("# from the trainer\na\nb", 2, None, ("a", "b")),
        ("- a\n- b", 2, None, ("a", "b")),
        ("0,a,,\n1,b,,", 2, None, ("a", "b")),
        ("tench, Tinca tinca\nhen, chicken", 2, None, ("tench, Tinca tinca", "hen, chicken")),
        ('{"b": 1, "a": 0}', 2, None, ("a", "b")),
        ('{"0": 0, "1": 1, "10": 2, "2": 3}', 4, None, ("0", "1", "10", "2")),
        ("0\n1\n2", 3, None, ("0", "1", "2")),
        ("007\nno", 2, None, ("007", "no")),
        ("[noise]\nyes", 2, None, ("[noise]", "yes")),
        ("a\nb", 3, True, (None, "a", "b")),
        (pbtxt("ab"), 3, True, (None, "a", "b")),
        (pbtxt("ab"), None, False, ("a", "b")),
        ("???\na\nb", None, False, ("a", "b")),
        ("background\na", None, None, ("background", "a")),
        ("# item { }\nitem{name:'/m/0' display_name:\"a {b}\" id:1 keypoints{id:7}}", 1, False, ("a {b}",)),
    ],
)
def test_each_label_lands_on_its_class(text, classes, background, expected):
    assert labels(text, classes, background) == expected


@pytest.mark.parametrize(
    ("text", "classes", "words"),
    [
        ("a\nb", 5, "2 labels, but the model has 5 classes"),
        ("a\nb", 3, "first line `background`"),
        ("a\nb\nc", 2, "3 labels"),
        ("a\n" * 80, 90, "list of 90"),
        ("0 a\n89 b", 2, "ids up to 89"),
        ("0 a\n0 b", 2, "id 0 to both"),
        ("0 a\n999999999 b", None, "too large"),
        ("a\n\nb", None, "blank lines"),
        (" \n\n", 2, "no labels"),
        ("a\nb".encode("utf-16"), 2, "UTF-8"),
        ("item { id: 1 }", 1, "lacks its id or its name"),
        (pbtxt("ab")[:-3], 2, "cut short"),
        ('{"cat": "dog"}', 1, "class number"),
        pytest.param("[" * 100_000, 2, "1 labels", id="nested"),
        pytest.param("a\n" * (3 << 20), 2, "too large", id="huge"),
    ],
)
def test_a_file_that_cannot_fit_says_why(text, classes, words):
    with pytest.raises(InferenceError, match=words):
        labels(text, classes)


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_an_exports_yaml_gives_labels_and_its_task_however_it_was_saved(start, end):
    data = (start + end.join(["task: Pose", "names:", "  0: person", "  1: no", ""])).encode()
    assert fit_labels(parse_labels(data, "metadata.yaml"), "metadata.yaml", 2) == ("person", "no")
    assert from_label_file(data)["task"] == "pose"
    assert from_label_file(data.replace(b"task", b"path")) == {}


@pytest.mark.parametrize("name", ["coins", "fingers", "people"])
def test_a_number_that_is_part_of_each_name_stays(name):
    data = real(f"cases/labels-leading-number/{name}.txt").read_bytes()
    assert labels(data, 4) == tuple(data.decode().splitlines())


def test_the_tables_that_tools_write_give_their_four_names():
    files = [*real("cases/labels-tables").iterdir()]
    assert len(files) >= 7
    for file in files:
        found = [label.lower().removesuffix(", tight") for label in labels(file.read_bytes(), 4)]
        assert found == ["open", "close", "pointer", "ok"], file.name


def test_a_code_that_is_the_name_again_is_not_part_of_it():
    assert labels("cat,cat\ntraffic light,traffic light\n", 2) == ("cat", "traffic light")
