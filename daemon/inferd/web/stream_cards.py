"""What the page shows of each stream and sender, and the entry that its editor builds on."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from inferd.core.host import Host
from inferd.core.model_info import ModelInfo
from inferd.core.stream_view import StreamView
from inferd.manifest.actions import FiledAnswers
from inferd.manifest.streams import StreamSpec, source_kind
from inferd.manifest.values import as_written

MOST_CARDS = 100  # of one stream
_DRAWN = ("zones", "lines", "ignore", "crop", "ground")
# Cameras take passwords in the login, the query and the path. A URL of a few short words has room for none.
_PLAIN_URL = re.compile(r"\w+://[^@/?#]+(/[A-Za-z_.-]{0,12}[0-9]{0,3}(\.\w{1,5})?){0,4}")


def cards(host: Host) -> Iterator[dict[str, Any]]:
    for name, view in host.streams.items():
        info, states = host.model_info(view.spec.model), [*(view.states() or {None: {}}).items()]
        if len(states) > MOST_CARDS:  # those that need a look come first
            states.sort(key=lambda pair: not _needs_a_look(pair[1]))
        for place, (sender, state) in enumerate(states[:MOST_CARDS]):
            trend = view.trend(sender)
            latest = view.latest(sender) or (trend.result if trend else {})
            yield {
                "stream": name,
                "sender": sender,
                "model": view.spec.model,
                "kind": "readings" if view.spec.fields else info.takes if info else None,
                "health": state.get("source_health", view.health),
                "problem": state.get("problem") or (view.problem if sender is None else None),
                "frames": view.counters_of(sender).frames,
                "frame": frame_id(latest) if latest else None,
                "areas": areas(view.spec),
                "state": state,
                "latest": {key: latest[key] for key in ("time", "score", "values", "text") if key in latest}
                | {"classes": latest.get("classes", ())[:1]},
                "limits": _limits(view, state, info),
                "trend": trend and [*zip(trend.seconds, trend.values, strict=True)],
                "unshown": len(states) - MOST_CARDS if place == MOST_CARDS - 1 else 0,
            }


def frame_id(result: Mapping[str, Any]) -> str:
    return f"{result['boot']}-{result['seq']}"


def entry(spec: StreamSpec) -> dict[str, Any]:
    """Its keys but those that are drawn. `source` is None if it may hold a secret."""
    keys: dict[str, Any] = {key: value for key, value in as_written(spec).items() if key not in _DRAWN}
    if source_kind(spec.source) == "url" and not _PLAIN_URL.fullmatch(spec.source):
        keys["source"] = None
    for name, rule in spec.rules.items():
        if isinstance(rule.answer, FiledAnswers):
            keys["rules"][name]["answer"] = rule.answer.path
    return keys


def _needs_a_look(state: Mapping[str, Any]) -> bool:
    return state.get("source_health") != "ok" or any(state["counts"].values()) or any(state.get("rules", {}).values())


def _limits(view: StreamView, state: Mapping[str, Any], info: ModelInfo | None) -> list[tuple[str, float]]:
    """The numbers that a score or a value is judged by."""
    stated = view.spec.threshold if isinstance(view.spec.threshold, int | float) else info and info.threshold
    threshold, is_anomaly = state.get("threshold", stated), info is not None and info.task == "anomaly"
    limits = [("threshold", threshold)] if threshold or (is_anomaly and threshold == 0) else []
    rules = ((name, rule) for name, rule in view.spec.rules.items() if rule.of in ("value", "score"))
    return limits + [(name, limit) for name, rule in rules for limit in (rule.above, rule.below) if limit is not None]


def areas(spec: StreamSpec) -> dict[str, Any]:
    named = {"zones": [*spec.zones.items()], "lines": [*spec.lines.items()]}
    return named | {"ignore": spec.ignore, "crop": spec.crop, "ground": spec.ground}
