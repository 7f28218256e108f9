"""Test-runs a manifest's models for `inferd check`. An entry that many sites share is tried once."""

import functools
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from inferd.core.model_info import ModelInfo
from inferd.errors import InferenceError, SetupError, printable
from inferd.evaluation.evaluating import evaluate
from inferd.formats import FORMATS
from inferd.formats.description import POST_PROCESS_OPERATOR
from inferd.manifest.document import Manifest
from inferd.manifest.models import EvaluationSpec
from inferd.manifest.problems import Key
from inferd.offline.models import model_info, read_model, running
from inferd.offline.requests import request_from_file
from inferd.protocol.chain import members
from inferd.protocol.replies import judge

_Faults = list[tuple[Key, str]]


class ModelTrials:
    def __init__(self, evaluate: bool, say: Callable[[str], None]) -> None:
        self._evaluate, self._say = evaluate, say
        self._tried: dict[bytes, ModelInfo | None] = {}  # None for one that failed, or that only a device can read
        self.misplaced = functools.cache(_misplaced)

    def skip(self, manifest: Manifest, name: str) -> None:
        self._tried[_identity(manifest, name)] = None

    def info(self, manifest: Manifest, name: str) -> ModelInfo | None:
        """Of a model that has passed."""
        info, spec = self._tried.get(_identity(manifest, name)), manifest.models[name]
        threshold = manifest.models[spec.head].threshold if spec.head and spec.threshold is None else spec.threshold
        return replace(info, threshold=threshold) if info and threshold is not None else info

    def run(self, manifest: Manifest, name: str, shown: str) -> _Faults:
        """The faults of an entry that has not been tried. If it has none, this says how far it was tried."""
        if (identity := _identity(manifest, name)) in self._tried:
            return []
        spec, faults = manifest.models[name], _Faults()
        self._tried[identity] = None
        try:
            info = model_info(manifest, name)
            notes = [info.task] if info else []
            if _runs_on_cpu(manifest, name):
                faults += _failed_checks(manifest, name)
                count = len(spec.checks)
                notes += ["ran on the CPU", *[f"{count} check{'s' * (count > 1)} passed"] * (count > 0)]
            else:
                notes.append(f"not run, since it needs {' or '.join(spec.preference())}")
            if spec.evaluation and self._evaluate and not faults:
                notes.append(_scored(manifest, name, spec.evaluation, faults))
        except InferenceError as error:
            return [((), str(error))]
        if not faults:
            self._tried[identity] = info
            self._say(f"{shown}: ok ({', '.join(notes)})")
        return faults


def _identity(manifest: Manifest, name: str) -> bytes:
    """What decides a trial. Sites often differ in a threshold alone, whose value matters only to checks."""
    chain = [*members(manifest.models, name).values()]
    if not any(each.checks for each in chain):
        chain = [each if each.threshold is None else replace(each, threshold=0.5) for each in chain]
    return msgspec.json.encode([name, chain])


def _misplaced(path: str, key: str) -> str | None:
    """What to say of a model's file that belongs under another key."""
    try:
        found = (
            FORMATS[read_model(Path(path)).format] if any(each.file_key == key for each in FORMATS.values()) else None
        )
        return found.misplaced if found and found.file_key != key else None
    except InferenceError:
        return None  # the test run says what is wrong with it


def _runs_on_cpu(manifest: Manifest, name: str) -> bool:
    """A file that is kept from the CPU may hold operators that only its delegate has."""
    return all(
        "cpu" in spec.preference()
        or (spec.file is not None and set(read_model(Path(spec.file)).custom_operators) <= {POST_PROCESS_OPERATOR})
        for spec in members(manifest.models, name).values()
    )


def _failed_checks(manifest: Manifest, name: str) -> _Faults:
    spec, faults = manifest.models[name], _Faults()
    with running(manifest, name) as chain:
        for index, check in enumerate(spec.checks):
            if spec.preference()[0] != "cpu":  # the bound is for the accelerator that will serve
                check = replace(check, max_latency_ms=None)
            _, request = request_from_file(Path(check.input), manifest.limits.max_payload_mb)
            if fault := judge(check, chain.run(request)):
                faults.append((("checks", index), fault))
    return faults


def _scored(manifest: Manifest, name: str, wanted: EvaluationSpec, faults: _Faults) -> str:
    try:
        score = evaluate(manifest, name, Path(wanted.dataset))
        key = score.shortfall(wanted)
    except SetupError as error:
        faults.append((("evaluation",), str(error)))
        return ""
    said = str(score)
    faults += ((("evaluation", "dataset"), printable(fault)) for fault in score.faults)
    if key is not None:
        worst = f" Its worst classes: {printable(', '.join(list(score.classes)[:5]))}." * bool(score.classes)
        why = f"is {getattr(wanted, key):g}, but the model has {said}.{worst}"
        faults.append((("evaluation", key), f"{why} `inferd eval` shows more."))
    return said
