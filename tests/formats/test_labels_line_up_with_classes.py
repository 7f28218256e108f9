import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferd.errors import InferenceError
from inferd.formats.labels import fit_labels, parse_labels
from inferd.formats.ultralytics import from_label_file

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def labels(text, classes, background=None):
    data = text if isinstance(text, bytes) else text.encode()
    return fit_labels(parse_labels(data, "l.txt"), "l.txt", classes, background)


def pbtxt(names):
    return "".join(f'item {{\n  id: {number}\n  name: "{name}"\n}}\n' for number, name in enumerate(names, 1))


SPELLINGS = [
    "\n".join,
    lambda names: "\n".join(["???", *names]),
    lambda names: "\n".join(["background", *names]),
    lambda names: "\n\n".join(names),
    lambda names: "\n".join(f"{number}  {name}" for number, name in enumerate(names)),
    lambda names: "\n".join(f"{number}: {name}" for number, name in enumerate(names, 1)),
    lambda names: "\n".join(f"{number},{name}" for number, name in reversed(list(enumerate(names)))),
    lambda names: "\n".join(f"{number}\t{name}" for number, name in enumerate(names)),
    pbtxt,
    json.dumps,
    lambda names: json.dumps({"names": dict(enumerate(names))}),
    lambda names: repr({"task": "detect", "names": dict(enumerate(names))}),
]


@quick
@given(
    st.lists(st.from_regex(r"[a-zé猫][a-z0-9 '(),#-]{0,10}[a-z]", fullmatch=True), min_size=1, max_size=8),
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
        ('{"cat": 0}', 1, "class number"),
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
