"""A release's `nodes` section: each site's own values, merged over `models` and `streams`.

Mappings merge key by key, at any depth. Any other value replaces the shared one, and `null` removes it. The merge is of
YAML trees, before they are read, so a site's entry is checked as any other is, and its mistakes keep their lines.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import TypeVar

from msgspec.structs import replace
from yaml import MappingNode, Mark, Node, ScalarNode

from inferd.manifest.document import Manifest, SiteSpec
from inferd.manifest.problems import Key
from inferd.manifest.reader import Reader, is_null
from inferd.manifest.values import Name
from inferd.util.spelling import suggestion

T = TypeVar("T")
_SECTIONS = ("models", "streams")


def for_site(manifest: Manifest, site: SiteSpec) -> Manifest:
    """What one node is to serve."""
    return replace(
        manifest, models=_over(manifest.models, site.models), streams=_over(manifest.streams, site.streams), nodes={}
    )


def _over(shared: Mapping[str, T], own: Mapping[str, T | None]) -> dict[str, T]:
    return {name: entry for name, entry in {**shared, **own}.items() if entry is not None}


def without_sites(tree: Node) -> Node:
    if not isinstance(tree, MappingNode):
        return tree
    return MappingNode(tree.tag, [(name, child) for name, child in tree.value if name.value != "nodes"])


def read_sites(reader: Reader, tree: Node) -> dict[str, SiteSpec]:
    """The `nodes` of a document whose other sections have been read with no mistake."""
    shared = reader.entries(tree, ())
    if "nodes" not in shared:
        return {}
    reader.lines[("nodes",)], nodes = shared["nodes"]
    entries = {section: _children(reader, shared[section][1], ()) if section in shared else {} for section in _SECTIONS}

    def completed(node: Node, key: Key) -> Node:
        """`node`, with each entry beneath it merged over the shared one."""
        if not isinstance(node, MappingNode):
            return node
        children = reader.entries(node, key)
        if len(key) < 3:
            return _mapping({name: (line, completed(child, (*key, name))) for name, (line, child) in children.items()})
        known = entries.get(str(key[-1]), {})
        for name, (line, child) in children.items():
            children[name] = line, _merged(reader, known.get(name), child, (*key, name))
            if is_null(child) and child.value and name not in known:
                reader.lines[(*key, name)] = line
                reader.note((*key, name), f"is not in `{key[-1]}`, so null removes nothing. {suggestion(name, known)}")
        return _mapping(children)

    sites: dict[str, SiteSpec] | None = reader.read(completed(nodes, ("nodes",)), dict[Name, SiteSpec], ("nodes",))
    return sites or {}


def written_by_site(written: Mapping[Key, int], sites: Mapping[str, SiteSpec]) -> Iterator[tuple[str, Collection[Key]]]:
    """For each site, the keys that a manifest of its own would have."""
    own: dict[str | int, list[Key]] = {name: [] for name in sites}
    shared = [key for key in written if key[0] != "nodes"]
    for key in written:
        if key[0] == "nodes" and len(key) > 2 and key[1] in own:
            own[key[1]].append(key[2:])
    for name, site in sites.items():
        entries: dict[Key, object] = {(s, entry): spec for s in _SECTIONS for entry, spec in getattr(site, s).items()}
        kept = [key for key in shared if key[:2] not in entries]
        yield name, dict.fromkeys(kept + [key for key in own[name] if entries.get(key[:2], True) is not None])


def _children(reader: Reader, node: Node, key: Key) -> dict[str, Node]:
    return {name: child for name, (_, child) in reader.entries(node, key).items()}


def _merged(reader: Reader, shared: Node | None, own: Node, key: Key) -> Node:
    if not isinstance(own, MappingNode) or not isinstance(shared, MappingNode):
        return own
    children = reader.entries(shared, key)
    for name, (line, child) in reader.entries(own, key).items():
        had = children.get(name)
        if had and is_null(child) and child.value:
            del children[name]
        else:
            children[name] = line, _merged(reader, had and had[1], child, (*key, name))
    return _mapping(children)


def _mapping(children: Mapping[str, tuple[int, Node]]) -> MappingNode:
    def named(name: str, line: int) -> ScalarNode:
        return ScalarNode("tag:yaml.org,2002:str", name, Mark("", 0, line - 1, 0, None, 0))

    return MappingNode(
        "tag:yaml.org,2002:map", [(named(name, line), child) for name, (line, child) in children.items()]
    )
