"""What a release changes, in lines for people: + is added, - is removed and ~ is changed. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from inferd.fleet.operator.roster import Member
from inferd.fleet.release import Release
from inferd.fleet.sites import Entries, Site, at_site

_MOST_NAMED = 5


@dataclass(frozen=True)
class ReleaseWithSites:
    """A release, with the content of its file of sites."""

    release: Release
    sites: dict[str, Site] = field(default_factory=dict)

    def at(self, node: str | None) -> Release:
        """None gives what a node without values of its own runs."""
        return at_site(self.release, self.sites.get(node or ""))

    def only(self, node: str) -> "ReleaseWithSites":
        return ReleaseWithSites(self.at(node))


def changes(old: ReleaseWithSites | None, new: ReleaseWithSites, members: Sequence[Member] = ()) -> list[str]:
    before, after = _entries(old.at(None)) if old else {}, _entries(new.at(None))
    lines = [*_lines(before, after, before | after)]
    if old is not None and (old.release.streams is None) != (new.release.streams is None):
        lines.append(f"~ each node's own streams {'return' if new.release.streams is None else 'are replaced'}")
    lines += _lost_by_nodes(old, new, members)
    for node in sorted({*new.sites, *(old.sites if old else ())}):
        own_before, own_after = _entries(old.at(node)) if old else {}, _entries(new.at(node))
        own = _differing(before, own_before) | _differing(after, own_after)
        # What is new to the whole release is shown as the site's difference from that.
        own_before |= {entry: keys for entry, keys in after.items() if entry not in before and entry not in own_before}
        lines += (f"{line[0]} node {node},{line[1:]}" for line in _site_lines(own_before, own_after, own))
    return lines


def some(names: Iterable[str]) -> str:
    listed = sorted(names)
    return ", ".join(listed[:_MOST_NAMED]) + (f" and {len(listed) - _MOST_NAMED} more" * (len(listed) > _MOST_NAMED))


def _lines(before: Entries, after: Entries, entries: Iterable[str]) -> Iterator[str]:
    for entry in sorted(entries, key=lambda entry: (entry in after, entry)):
        if (entry in before) != (entry in after):
            yield f"{'+' if entry in after else '-'} {entry}"
        elif steps := "; ".join(_steps(before.get(entry, {}), after.get(entry, {}))):
            yield f"~ {entry}: {steps}"


def _site_lines(before: Entries, after: Entries, own: set[tuple[str, str]]) -> Iterator[str]:
    """Only for the keys that are the site's own. The others change as they do everywhere."""

    def narrowed(entries: Entries) -> Entries:
        return {entry: {k: v for k, v in keys.items() if (entry, k) in own} for entry, keys in entries.items()}

    return _lines(narrowed(before), narrowed(after), {entry for entry, _ in own})


def _differing(shared: Entries, own: Entries) -> set[tuple[str, str]]:
    pairs = ((entry, shared.get(entry, {}), own.get(entry, {})) for entry in shared | own)
    return {(entry, key) for entry, a, b in pairs for key in a | b if a.get(key) != b.get(key)}


def _steps(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    for key in before | after:
        had, has = before.get(key), after.get(key)
        if had != has and isinstance(had, dict) and isinstance(has, dict):
            yield from (f"{key}.{step}" for step in _steps(had, has))
        elif had != has:
            yield f"{key} {_shown(had)} -> {_shown(has)}"


def _lost_by_nodes(old: ReleaseWithSites | None, new: ReleaseWithSites, members: Sequence[Member]) -> list[str]:
    """What nodes serve that came from no release in sight, such as the models of their own manifests."""
    losers: defaultdict[str, list[str]] = defaultdict(list)
    for member in members:
        release = new.at(member.name)
        known = _entries(old.at(member.name)) if old else {}
        for kind, kept in (("model", release.models), ("stream", release.streams)):
            for name in member.served(f"{kind}s") if kept is not None else ():
                if name not in (kept or ()) and f"{kind} {name}" not in known:
                    losers[f"{kind} {name}"].append(member.name)
    return [f"- {entry}, which is served on {some(nodes)}" for entry, nodes in sorted(losers.items())]


def _entries(release: Release) -> Entries:
    def pinned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: pinned(item) for key, item in value.items()}
        if isinstance(value, list):
            return [pinned(item) for item in value]
        is_file = isinstance(value, str) and value in release.files
        return f"{value} ({release.files[value].sha256[:8]})" if is_file else value

    streams = {f"stream {name}": keys for name, keys in (release.streams or {}).items()}
    return {f"model {name}": pinned(keys) for name, keys in release.models.items()} | streams


def _shown(value: Any) -> str:
    text = "default" if value is None else value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return text if len(text) <= 90 else f"{text[:87]}..."


def changed_models(old: Release | None, new: Release) -> set[str]:
    """Those whose entry changes, or that of a stream of theirs."""
    before = _entries(old) if old else {}
    changed = ((entry.split(" ", 1), keys) for entry, keys in _entries(new).items() if before.get(entry) != keys)
    return {name if kind == "model" else keys.get("model", "") for (kind, name), keys in changed}
