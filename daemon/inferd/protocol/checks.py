"""Whether an answer is what a model's `checks` expect."""

from pathlib import Path

from inferd.core.jobs import Outcome
from inferd.manifest.models import Check
from inferd.protocol.replies import findings


def judge(check: Check, outcome: Outcome) -> str | None:
    """Say why the check failed, or None if it passed."""
    fault = _fault(check, outcome)
    return fault and f"the check on {Path(check.input).name} failed: {fault}"


def _fault(check: Check, outcome: Outcome) -> str | None:
    if not outcome.ok:
        return f"{outcome.status}: {outcome.error}"
    result = outcome.result()
    found = findings(result)
    if "anomalous" in result:
        found = [{"label": "anomalous" if result["anomalous"] else "normal", "score": result["score"]}]
    elif "classes" in result:
        found = found[:1]  # a classifier lists its runners-up too, and they are not its answer
    wanted = [item for item in found if check.expect in (None, item.get("label"), str(item.get("class")))]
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
