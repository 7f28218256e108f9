"""Whether a release fits the nodes that it is meant for, by what they say of themselves. No I/O."""

from collections.abc import Iterator, Sequence
from typing import Any

from inferd.errors import SetupError
from inferd.fleet.operator.changes import ReleaseWithSites, some
from inferd.fleet.operator.roster import Member
from inferd.fleet.release import Release
from inferd.fleet.sites import sites_file
from inferd.manifest.streams import source_kind
from inferd.manifest.values import NAME
from inferd.util.spelling import suggestion

# All that inferd 0.1 knows, whose nodes report no `reads`. These lists never change.
_FIRST_KEYS = {
    "models": "file edgetpu_file kneron_file kneron_model_id run_on task labels threshold max_results classes iou "
    "sigma resize normalize payload optimize priority deadline_ms timeout_ms checks inputs outputs state head",
    "streams": "source model fps motion classes threshold zones leave_after_ms snapshot then fields window hop "
    "sample_rate_hz",
}
_FIRST_CHOICES = {
    "task": "classify detect segment pose embed anomaly tensors embedding_table nms",
    "resize": "stretch letterbox crop",
}


def newer_features(release: Release) -> list[str]:
    """What a release uses that inferd 0.1 does not have."""
    found = ["`nodes`"] if sites_file(release) else []
    for section, entries in (("models", release.models), ("streams", release.streams or {})):
        for keys in (keys for name, keys in entries.items() if NAME.fullmatch(name)):
            found += filter(None, (_newer(section, key, value) for key, value in keys.items()))
    return [*dict.fromkeys(found)]


def _newer(section: str, key: str, value: Any) -> str | None:
    if key not in _FIRST_KEYS[section].split():
        return f"`{key}`"
    if key in _FIRST_CHOICES and value not in _FIRST_CHOICES[key].split():
        return f"`{key}: {value}`"
    if key == "file" and value.lower().endswith(".onnx"):
        return "an ONNX model"
    if key == "threshold" and isinstance(value, dict):
        return "a `threshold` for each label"
    return "free names for zones" if key == "zones" and not all(map(NAME.fullmatch, value)) else None


def check_ages(release: Release, members: Sequence[Member], urgent: bool) -> Iterator[str]:
    """Raises `SetupError` if a node that is online would refuse the release. A rollback is `urgent`, and only warns."""
    old = [member for member in members if member.report is not None and member.report.reads < 2]
    if old and (features := ", ".join(newer_features(release))):
        if not urgent and any(member.online for member in old):
            raise SetupError(
                f"nothing was published. The release uses {features}, and inferd is too old for that on: "
                f"{', '.join(sorted(member.name for member in old))}. Upgrade those nodes, or do without it."
            )
        names = ", ".join(sorted(member.name for member in old))
        yield f"these nodes are too old for {features}, so they will keep what they run: {names}."


def check_sources(new: ReleaseWithSites, members: Sequence[Member]) -> Iterator[str]:
    """Raises `SetupError` for a source that no node has. Gives a warning for each stream that some node will skip."""
    known = {source for member in members for source in member.sources or ()}
    lacking: dict[tuple[str, str], list[str]] = {}
    for member in members:
        for stream, keys in (new.at(member.name).streams or {}).items():
            source = keys["source"]
            if member.sources is not None and source_kind(source) == "name" and source not in member.sources:
                lacking.setdefault((stream, source), []).append(member.name)
    for (stream, source), nodes in lacking.items():
        if source not in known and all(member.sources is not None for member in members):
            fix = suggestion(source, sorted(known)) if known else "Add it to the nodes' `sources`."
            raise SetupError(f"nothing was published. No node has the source `{source}` of stream {stream}. {fix}")
        yield f"stream {stream} cannot run on {some(nodes)}, for lack of the source `{source}`."


def check_sites(new: ReleaseWithSites, members: Sequence[Member]) -> Iterator[str]:
    """`members` are all that the release could be for, which for one node's own release is the whole fleet."""
    names = {member.name for member in members}
    if strangers := sorted(new.sites.keys() - names):
        fix = suggestion(strangers[0], sorted(names - new.sites.keys()) or sorted(names))
        yield f"`nodes` has values for {some(strangers)}, but no such node is known here. {fix}"


def check_canaries(canaries: Sequence[str], members: Sequence[Member]) -> None:
    by_name = {member.name: member for member in members}
    for name in canaries:
        if (member := by_name.get(name)) is None:
            fix = suggestion(name, sorted(by_name))
            raise SetupError(f"nothing was published. The canary {name} is no node that follows this target. {fix}")
        if not member.online:
            raise SetupError(f"nothing was published. The canary {name} is offline. Choose one that is online.")
