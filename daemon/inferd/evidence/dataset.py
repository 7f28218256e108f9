"""Collected samples as a data set, in the layouts that Ultralytics and `inferd eval` read.

A sample comes from the bus, so nothing in it is trusted to be a file's name.
"""

import re
from pathlib import Path

import msgspec
import yaml
from msgspec import Struct

from inferd.core.evidence_view import CollectedSample
from inferd.core.jobs import Box
from inferd.errors import SetupError, excerpt
from inferd.manifest.values import NAME
from inferd.protocol.replies import timestamp
from inferd.protocol.routing import UNREADABLE
from inferd.util.durable import write_durably

_SUFFIX = re.compile(r"\.[a-z]{3,7}")
_UNFIT = re.compile(r'^[. ]|[. ]$|[\x00-\x1f/\\:*?"<>|]')  # for a folder's name, on any system
_ANSWERS = "model-labelled.jsonl"
_README = f"""# Inputs collected by inferd

The labels here are model-labelled: they are the answers of a model that was unsure, and nobody has checked them.
Correct them before you train or score a model on them. `{_ANSWERS}` has each input's node, time and answer.
"""


class _Finding(Struct):
    number: int | None = msgspec.field(name="class", default=None)
    label: str | None = None
    box: Box | None = None

    @property
    def name(self) -> str:
        return self.label or str(self.number)


class _Result(Struct):
    detections: list[_Finding] | None = None
    classes: list[_Finding] = []
    anomalous: bool | None = None


def write_sample(out: Path, node: str, sample: CollectedSample) -> None:
    """Under `out/MODEL`. An input that is there already is left alone, and so are its corrected labels."""
    fault = f"{node} sent a sample that cannot be saved, {excerpt(sample.name)}. Upgrade inferd, here and on the node."
    if not (NAME.fullmatch(sample.model) and NAME.fullmatch(sample.name) and _SUFFIX.fullmatch(sample.suffix)):
        raise SetupError(fault)
    try:
        result, time = msgspec.json.decode(sample.result, type=_Result), timestamp(sample.time)
    except (*UNREADABLE, ValueError, OverflowError, OSError):
        raise SetupError(fault) from None
    root = out / sample.model
    path = root / _folder(result) / f"{sample.name}{sample.suffix}"
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if not (root / "README.md").exists():
        write_durably(root / "README.md", _README.encode(), 0o644)
    if result.detections is not None:
        _write_boxes(root, sample, result.detections)
    answer = {"file": str(path.relative_to(root)), "node": node, "time": time, "model_sha": sample.model_sha}
    with (root / _ANSWERS).open("ab") as answers:
        answers.write(msgspec.json.encode(answer | msgspec.json.decode(sample.result)) + b"\n")
    write_durably(path, sample.data, 0o644)  # last, so that no input is ever without its labels


def _folder(result: _Result) -> str:
    if result.detections is not None:
        return "images"
    if result.classes:
        name = _UNFIT.sub("_", result.classes[0].name.encode()[:200].decode(errors="ignore"))
        return name.replace(".", "_") if name.casefold() in ("readme.md", "data.yaml", _ANSWERS) else name
    return {True: "anomalous", False: "normal", None: "unlabelled"}[result.anomalous]


def _write_boxes(root: Path, sample: CollectedSample, detections: list[_Finding]) -> None:
    """A class keeps the number that the data set first gave it, whichever later model found it."""
    description = root / "data.yaml"
    settings = {"train": "images", "val": "images"}
    names = [label or str(number) for number, label in enumerate(sample.labels)]
    if described := description.exists():
        try:
            settings = yaml.load(description.read_bytes(), yaml.BaseLoader)
            given = settings["names"]
            names = [given[str(number)] for number in range(len(given))] if isinstance(given, dict) else [*given]
        except (yaml.YAMLError, KeyError, TypeError):
            raise SetupError(f"{description} has no `names` numbered from 0. Correct it, or pull elsewhere.") from None
    new = [name for name in dict.fromkeys(found.name for found in detections) if name not in names]
    if new or not described:
        names += new
        text = yaml.safe_dump(settings | {"names": dict(enumerate(names))}, allow_unicode=True, sort_keys=False)
        write_durably(description, f"# The labels are model-labelled drafts.\n{text}".encode(), 0o644)
    lines = []
    for found in detections:
        if found.box is not None:
            left, top, right, bottom = found.box
            place = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
            lines.append(f"{names.index(found.name)} {' '.join(f'{value:.6f}' for value in place)}\n")
    (root / "labels").mkdir(exist_ok=True)
    write_durably(root / "labels" / f"{sample.name}.txt", "".join(lines).encode(), 0o644)
