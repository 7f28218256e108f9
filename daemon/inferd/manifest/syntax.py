"""A file to a YAML node tree of bounded size. The tree keeps lines, repeated keys and each value as typed."""

import re
from pathlib import Path

import yaml

from inferd.manifest.problems import ManifestError, Problem

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_WEIGHT = 2 << 20  # with every alias written out; a value weighs its length and `_NODE_WEIGHT`
_NODE_WEIGHT = 10
_JSON_ESCAPE = re.compile(r"\\\\|\\u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_tree(path: Path) -> yaml.Node:
    text = _read_text(path)
    if text.lstrip().startswith("{"):
        text = _JSON_ESCAPE.sub(_as_yaml, text)
    try:
        _refuse_excess(path, text)
        tree: yaml.Node | None = yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None
    except yaml.reader.ReaderError:
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, found.start() if found else 0) + 1
        raise _refusal(path, line, "has a control character. Remove it, and save the file as UTF-8.") from None
    if tree is None:
        raise _refusal(path, 1, "is empty. Start with `version: 1`, and add `models:`.")
    return tree


def _as_yaml(escape: re.Match[str]) -> str:
    """JSON spells a character such as an emoji in two halves, which YAML's parser does not join."""
    return f"\\U{ord(bytes.fromhex(escape[1] + escape[2]).decode('utf-16-be')):08x}" if escape[1] else escape[0]


def _refusal(path: Path, line: int | None, message: str) -> ManifestError:
    return ManifestError([Problem(str(path), line, (), message)])


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise _refusal(path, None, f"cannot be read: {error.strerror}. Give the path of a YAML manifest.") from None
    if len(data) > MAX_BYTES:
        raise _refusal(path, None, "is over 1 MB. Give the path of a YAML manifest, with long label lists in files.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _refusal(path, line, "is not UTF-8 text. Save the manifest as UTF-8.") from None


def _refuse_excess(path: Path, text: str) -> None:
    """Measure the document from its events, before anything recurses into it."""
    anchors: dict[str | None, tuple[int, int]] = {}  # the weight and height of each finished node
    unfinished: list[tuple[str | None, int]] = []  # each open collection's anchor, and the weight before it
    heights = [0]  # of the tallest child so far: the document's, then each open collection's
    weight = 0
    for event in yaml.parse(text, _Loader):
        line = event.start_mark.line + 1 if event.start_mark else None
        if isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = (_NODE_WEIGHT + len(event.value), 0)
            weight += anchors[event.anchor][0]
        elif isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, weight))
            heights.append(0)
            weight += _NODE_WEIGHT
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), height = unfinished.pop(), heights.pop() + 1
            anchors[anchor] = (weight - before, height)
            heights[-1] = max(heights[-1], height)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _refusal(path, line, "has an alias with no finished anchor before it. Quote text with a '*'.")
            added, height = anchors[event.anchor]
            weight += added
            heights[-1] = max(heights[-1], height)
        if len(unfinished) + heights[-1] > MAX_DEPTH:
            raise _refusal(path, line, f"is nested more than {MAX_DEPTH} deep. Check its brackets and aliases.")
        if weight > MAX_WEIGHT:
            raise _refusal(path, line, "is too large with its aliases written out. Use fewer aliases or values.")


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> ManifestError:
    """PyYAML's own message would show the line, which may hold a password."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    cause = ", ".join(filter(None, (error.context, error.problem)))
    if error.context_mark and error.context_mark.line + 1 != line:
        cause = f"{error.context} from line {error.context_mark.line + 1}, {error.problem}"
    lines = text.split("\n")
    if "\t" in "".join(lines[line - 1 : line]):
        fix = "Indent with spaces, not tabs"
    elif pasted := [number for number, each in enumerate(lines, 1) if "\N{NO-BREAK SPACE}" in each]:
        fix = f"Line {pasted[0]} has a no-break space; use plain ones"
    elif "another document" in cause:
        fix = "Keep one document in the file"
    else:
        fix = "Check the indentation and brackets, and quote text that has ': ' or '#' in it"
    return _refusal(path, line, f"is not valid YAML: {cause}. {fix}.")
