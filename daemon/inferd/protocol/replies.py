"""Replies: the envelope around a task's result, what the result found, and whether that passes a check."""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from inferd._mqtt import json_reply
from inferd.core.jobs import Outcome, Summary
from inferd.manifest.models import Check
from inferd.util.buffers import Pieces

Answer = str | float | tuple[float, ...]

_to_json = msgspec.json.Encoder().encode
_to_msgpack = msgspec.msgpack.Encoder().encode
_msgpack_fields = msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode
CORNERS = ("top_left", "top_right", "bottom_right", "bottom_left")  # as keypoints
UNKNOWN = "unknown"  # a head's label for what is unlike all its classes
_FINDINGS = ("detections", "classes", "segments", "poses")
_NOTHING = Summary()
_LARGEST_COPIED = 1 << 16
_FIXMAP, _MAP_16 = 0x80, b"\xde"  # how MessagePack opens a map of under 16 keys, and one with its count in two bytes


@lru_cache(maxsize=4)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def timestamp(unix_s: float) -> str:
    seconds, milliseconds = divmod(int(unix_s * 1000), 1000)
    return f"{_second(seconds)}.{milliseconds:03}Z"


def envelope(
    outcome: Outcome, request_id: str | None, node: str | None, model: str, total_ms: float, when: str = ""
) -> dict[str, Any]:
    fields = {
        "status": outcome.status,
        "id": request_id,
        "node": node,
        "model": model,
        "release": outcome.release,
        "accelerator": outcome.accelerator,
        "time": when or timestamp(time.time()),
        "timing_ms": {  # int() costs a quarter of what round() does
            "queue": int(outcome.queue_ms * 1000) / 1000,
            "prepare": int(outcome.prepare_ms * 1000) / 1000,
            "infer": int(outcome.infer_ms * 1000) / 1000,
            "total": int(total_ms * 1000) / 1000,
        },
    }
    if outcome.model_sha is not None:
        fields["model_sha"] = outcome.model_sha
    if outcome.error is not None:
        fields["error"] = outcome.error
    return fields


def encode_reply(fields: dict[str, Any], outcome: Outcome) -> bytes:
    """Join an envelope and the outcome's result without decoding the result."""
    if outcome.packed:
        return _to_msgpack(fields | _msgpack_fields(outcome.body) if outcome.body else fields)
    header = _to_json(fields)
    return b",".join((header[:-1], outcome.body[1:])) if len(outcome.body) > 2 else header


def reply_for(
    outcome: Outcome, request_id: str | None, node: str | None, model: str, total_ms: float
) -> bytes | Pieces:
    """`encode_reply` of the plain `envelope`, which for JSON is done in C."""
    if outcome.packed:
        fields, body = envelope(outcome, request_id, node, model, total_ms), outcome.body
        if len(body) > _LARGEST_COPIED and (count := body[0] - _FIXMAP) in range(16):
            return Pieces(_MAP_16 + (len(fields) + count).to_bytes(2), _to_msgpack(fields)[1:], memoryview(body)[1:])
        return encode_reply(fields, outcome)
    return json_reply(
        outcome.status,
        request_id,
        node,
        model,
        outcome.accelerator,
        outcome.model_sha,
        outcome.error,
        outcome.queue_ms,
        outcome.prepare_ms,
        outcome.infer_ms,
        total_ms,
        outcome.release,
        outcome.body,
    )


def findings(result: dict[str, Any]) -> list[dict[str, Any]]:
    """What a result found, best first, whatever its task."""
    for key in _FINDINGS:
        if key in result:
            found: list[dict[str, Any]] = result[key]
            return found
    return []


def label_of(item: Mapping[str, Any]) -> str:
    return item["label"] or str(item["class"])


def deepest(result: Mapping[str, Any]) -> Mapping[str, Any]:
    """The result of a chain's last model, by the best box that has one."""
    for detection in result.get("detections", ()):
        if "then" in detection and "error" not in (later := deepest(detection["then"])) and answer_in(later):
            return later
    return result


def answer_in(result: Mapping[str, Any]) -> tuple[Answer, float] | None:
    """What one model's result says in a word or a number, and its score."""
    if "text" in result:
        return (result["text"], result["score"]) if result["text"] else None
    if "values" in result:
        return result.get("value", tuple(result["values"].values())), 1.0
    if result.get("anomalous") is not None:
        return "anomalous" if result["anomalous"] else "normal", 1.0
    best = next(iter(result.get("classes") or result.get("detections") or ()), None)
    return (label_of(best), best["score"]) if best and best["score"] is not None and "then" not in best else None


class ChosenClasses(list[dict[str, Any]]):
    """A classifier's `classes`, when it was asked for only some."""

    hidden: tuple[str | None, float] | None = None  # as in `Summary`


def summarize(result: dict[str, Any]) -> Summary:
    if len(result) == 1 and "outputs" in result:
        return _NOTHING
    found = findings(result)
    best = found[0] if found else result
    score = best.get("score")
    count = len(found) or int(bool(result.get("anomalous") or result.get("text")) or len(result.get("values", ())))
    hidden = classes.hidden if isinstance(classes := result.get("classes"), ChosenClasses) else None
    return Summary(best.get("label") or best.get("text"), score and float(score), count, result.get("value"), hidden)


def encode_brief(outcome: Outcome) -> bytes:
    """The reply that fits a microcontroller's buffer."""
    best = outcome.summary
    label, score = best.label and best.label.encode()[:64].decode(errors="ignore"), best.score and round(best.score, 4)
    fields = {"status": outcome.status, "label": label, "score": score, "count": best.count}
    if best.value is not None:
        fields["value"] = best.value
    return (_to_msgpack if outcome.packed else _to_json)(fields)


def judge(check: Check, outcome: Outcome) -> str | None:
    """Say why the check failed, or None if it passed."""
    fault = _fault(check, outcome)
    return fault and f"the check on {Path(check.input).name} failed: {fault}"


def _answers_within(result: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Those of a chain's later models."""
    for later in (detection["then"] for detection in result.get("detections", ()) if "then" in detection):
        yield from _answers_within(later)
        yield from later.get("detections", ())
        if "detections" not in later and (answer := answer_in(later)):
            yield {"label": answer[0], "score": answer[1]}


def _is_called(item: Mapping[str, Any], name: str) -> bool:
    """ImageNet's labels list synonyms, as in `tabby, tabby cat`."""
    label = str(item.get("label"))
    return name in (item.get("label"), str(item.get("class"))) or (", " in label and name in label.split(", "))


def _fault(check: Check, outcome: Outcome) -> str | None:
    if not outcome.ok:
        return f"{outcome.status}: {outcome.error}"
    result = outcome.result()
    found = findings(result)
    if "anomalous" in result:
        label = {True: "anomalous", False: "normal", None: None}[result["anomalous"]]
        found = [{"label": label, "score": result["score"]}]
    elif "classes" in result:
        found = found[:1]  # a classifier lists its runners-up too, and they are not its answer
    elif result.get("text"):
        found = [{"label": result["text"], "score": result["score"]}]
    if check.expect is not None:
        found = [*_answers_within(result), *found]
    wanted = [item for item in found if check.expect is None or _is_called(item, check.expect)]
    scores = [item.get("score", item.get("fraction")) or 0.0 for item in wanted]
    if (check.expect is not None or check.min_score is not None) and not wanted:
        seen = ", ".join(str(item.get("label") or item.get("class")) for item in found[:3]) or "nothing"
        return f"expected {check.expect or 'a finding'}, but the model gave {seen}. Correct the model or the check."
    if check.min_score is not None and max(scores) < check.min_score:
        return f"the score was {max(scores):.3g}, under `min_score` {check.min_score:g}."
    took_ms = outcome.prepare_ms + outcome.infer_ms
    if check.max_latency_ms is not None and took_ms > check.max_latency_ms:
        return f"it took {took_ms:.3g} ms, over `max_latency_ms` {check.max_latency_ms:g}."
    return None


def moved(result: Mapping[str, Any], place: Callable[[float, float], list[float]]) -> dict[str, Any]:
    """A copy, in which every point is where `place` puts it."""

    def one(found: Mapping[str, Any]) -> dict[str, Any]:
        found = dict(found)
        if box := found.get("box"):
            found["box"] = place(*box[:2]) + place(*box[2:])
        if polygon := found.get("polygon"):
            found["polygon"] = [place(*corner) for corner in polygon]
        if points := found.get("keypoints"):
            found["keypoints"] = [it | dict(zip("xy", place(it["x"], it["y"]), strict=True)) for it in points]
        if "then" in found:
            found["then"] = moved(found["then"], place)
        return found

    return {key: [*map(one, value)] if key in ("detections", "poses") else value for key, value in result.items()}
