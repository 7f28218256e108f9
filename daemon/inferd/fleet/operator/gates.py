"""Whether a release removes or loosens a gate of the one before it. No I/O.

`shadow` is in a release. `evaluation` never goes to a node, so the target's history remembers it.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from inferd.fleet.operator.changes import ReleaseWithSites
from inferd.manifest.document import Manifest
from inferd.manifest.models import EvaluationSpec, ModelSpec, ShadowSpec

Limits = dict[str, float | None]
Evaluations = dict[str, dict[str, Limits | None]]  # by site, or "" for all, and by model
_HIGHER_IS_STRICTER = {"min_accuracy": True, "samples": True, "min_agreement": True}
_HIGHER_IS_STRICTER |= {"max_error": False, "max_drop": False, "max_slowdown": False}


def evaluations(manifest: Manifest) -> Evaluations:
    """A site has only those that are not everyone's."""

    def limits(models: Mapping[str, ModelSpec | None]) -> dict[str, Limits | None]:
        return {name: _limits(spec.evaluation) if spec.evaluation else None for name, spec in models.items() if spec}

    shared: dict[str, Limits | None] = {name: each for name, each in limits(manifest.models).items() if each}
    own = (
        (site, {name: each for name, each in limits(spec.models).items() if each != shared.get(name)})
        for site, spec in manifest.nodes.items()
    )
    return {"": shared} | {site: differing for site, differing in own if differing}


def loosened(
    old: ReleaseWithSites, new: ReleaseWithSites, had: Evaluations, has: Evaluations, node: str = ""
) -> list[str]:
    """Lines for the diff. With `node`, the release is that node's alone."""
    said: dict[str, str] = {}
    for site in [node] if node else ["", *sorted({*old.sites, *new.sites, *had, *has} - {""})]:
        before, after = old.at(site).models, new.at(site).models
        for name in (name for name in after if name in before):
            scored = [(each.get("", {}) | each.get(site, {})).get(name) for each in (had, has)]
            tried = [_shadow_limits(each[name].get("shadow")) for each in (before, after)]
            for step in (*_steps("evaluation", *scored), *_steps("shadow", *tried)):
                where = f"node {site}, " if site and not node else ""
                said.setdefault(f"model {name}: {step}", f"! {where}model {name}: {step}")
    return [*said.values()]


def _limits(gate: EvaluationSpec | ShadowSpec) -> Limits:
    return {key: getattr(gate, key) for key in gate.__struct_fields__ if key in _HIGHER_IS_STRICTER}


def _shadow_limits(written: Any) -> Limits | None:
    if written is None or written is False:
        return None
    return _limits(ShadowSpec()) | (written if isinstance(written, dict) else {})


def _steps(gate: str, before: Limits | None, after: Limits | None) -> Iterator[str]:
    if before is not None and after is None:
        yield f"the gate `{gate}` is removed"
    for key, is_floor in _HIGHER_IS_STRICTER.items() if before and after else ():
        had, has = (before or {}).get(key), (after or {}).get(key)
        if had is not None and (has is None or (has < had if is_floor else has > had)):
            yield f"the gate `{gate}` is loosened: {key} {had:g} -> {'none' if has is None else f'{has:g}'}"
