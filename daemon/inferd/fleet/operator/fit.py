"""Whether a release fits the nodes that it is meant for, by what they say of themselves. No I/O."""

from collections.abc import Iterator, Sequence

from inferd.errors import SetupError
from inferd.fleet.operator.changes import ReleaseWithSites, some
from inferd.fleet.operator.roster import Member
from inferd.manifest.streams import source_kind
from inferd.util.spelling import suggestion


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
