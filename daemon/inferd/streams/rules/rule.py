"""A rule, fitted to its stream's models."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from inferd.core.model_info import ModelInfo
from inferd.errors import SetupError
from inferd.manifest.actions import RuleSpec, listed
from inferd.manifest.hours import Hours, read_hours
from inferd.manifest.models import ModelSpec
from inferd.manifest.problems import quoted
from inferd.manifest.streams import StreamSpec
from inferd.protocol.chain import resolve
from inferd.protocol.replies import UNKNOWN
from inferd.streams.findings import ANOMALY, FOUND
from inferd.streams.labels import Labels
from inferd.util.spelling import suggestion

OF_TRACKS = (None, "speed_kmh", "score")


@dataclass(frozen=True, slots=True)
class Rule:
    spec: RuleSpec
    labels: frozenset[str]
    answers: frozenset[str] | None  # as `folded` has them
    hours: tuple[Hours, ...]
    is_senders: bool  # rather than one track's


def folded(answer: str) -> str:
    """Letter case, and spaces or hyphens within a plate, make no other answer."""
    return re.sub(r"\s+|(?<=\w)-(?=\w)", "", answer).casefold()


def fitted_rules(spec: StreamSpec, info: ModelInfo, reported: tuple[str, ...], has_answers: bool) -> dict[str, Rule]:
    """`reported` are the stream's labels. Raises `SetupError` for a rule that can never fire."""
    rules, names = {}, Labels(spec, info)
    for name, rule in spec.rules.items():
        try:
            labels = frozenset(_label(one, names, info, reported) for one in listed(rule.label))
            _check_number(rule, spec, info, has_answers)
            hours = tuple(map(read_hours, listed(rule.during)))
        except (SetupError, ValueError) as error:
            raise SetupError(f"rule {name}: {error}") from None
        answers = None if rule.answer is None else frozenset(map(folded, listed(rule.answer)))
        is_senders = rule.of not in OF_TRACKS or (rule.of == "score" and info.task == ANOMALY)
        rules[name] = Rule(rule, labels, answers, hours, is_senders)
    return rules


def _label(label: str, names: Labels, info: ModelInfo, reported: tuple[str, ...]) -> str:
    if info.task not in FOUND:
        if info.task == ANOMALY and label.casefold() == ANOMALY:
            return ANOMALY
        raise SetupError(f"`label` has {quoted(label)}, which a model of the task {info.task} never gives. Remove it.")
    if (own := names.reported(label, "label")) not in reported and reported and info.labels:
        raise SetupError(f"`label` has {quoted(label)}, which this stream never reports. Add it to `classes`.")
    return own


def _check_number(rule: RuleSpec, spec: StreamSpec, info: ModelInfo, has_answers: bool) -> None:
    if rule.of in (*OF_TRACKS, "count"):
        if not (has_answers or info.task in (*FOUND, ANOMALY)):
            raise SetupError(f"a model of the task {info.task} gives no tracks. Give `of: value`, or the name of one.")
        if rule.of == "score" and info.task == "detect" and ((rule.above or 0) >= 1 or (rule.below or 1) < 0):
            raise SetupError("a score lies between 0 and 1. Give its limit as a fraction.")
        return
    if info.task != "regress" and not (info.task == "text" and has_answers and rule.of == "value"):
        fix = suggestion(rule.of, ("count", "speed_kmh", "score"))
        raise SetupError(f"`of` is {quoted(rule.of)}, and model {spec.model} gives no such value. {fix}")
    count = abs(info.outputs[0].shape[-1]) if len(info.outputs) == 1 and len(info.outputs[0].shape) > 1 else 0
    known = [label or str(at) for at, label in enumerate(info.labels or (None,) * count)]
    if known and rule.of not in known and not (rule.of == "value" and len(known) == 1) and info.task == "regress":
        raise SetupError(
            f"`of` is {quoted(rule.of)}, which is not one of the model's values. {suggestion(rule.of, known)}"
        )
    if rule.label or rule.answer is not None or (spec.zones and rule.zone is None):
        raise SetupError("a value is the sender's, or one zone's. Give no `label` or `answer`, and any `zone`.")


def check_answers(
    spec: StreamSpec,
    then: Mapping[str, str],
    models: Mapping[str, ModelSpec],
    info_of: Callable[[str], ModelInfo | None],
) -> None:
    """Raises `SetupError` for an `answer` that the chain's last models never give."""
    ends = [info_of(one.name) for one in resolve(spec.model, models.get, str, then) if not one.then]
    for name, rule in spec.rules.items():
        if rule.answer is None or not all(ends):
            continue
        infos = [info for info in ends if info and info.task != "embed"]
        if not any(info.task in ("classify", "text", ANOMALY) or (then and info.task == "detect") for info in infos):
            raise SetupError(
                f"rule {name}: this stream gives no answers. Use `label`, or add a `then` that classifies or reads."
            )
        if all(info.task in FOUND and info.labels for info in infos):
            known = [*(label for info in infos for label in info.labels if label), *spec.rename.values(), UNKNOWN]
            possible = {*map(folded, known)}
            if strange := next((one for one in listed(rule.answer) if folded(one) not in possible), None):
                raise SetupError(
                    f"rule {name}: `answer` has {quoted(strange)}, which no model gives. {suggestion(strange, known)}"
                )
