"""Writes the kept figures between the markers of docs/design/figures.md."""

import re
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.speed.common import CORES, kept
from tests.support.data import ROOT

PAGE = ROOT / "docs/design/figures.md"


def table(*rows):
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def hardware():
    cpu = Path("/proc/cpuinfo").read_text()
    name = re.search(r"(?:model name|CPU part)\s*: (.*)", cpu)[1]
    has = "with" if re.search(r"vnni|asimddp", cpu) else "without"
    return f"Hardware: {CORES} cores of {name}, {has} an int8 dot product. Runtime: LiteRT {version('ai-edge-litert')}."


def resting(cases):
    nodes = [sides["inferd"] for sides in cases.values()]
    warm, cold, idle = (
        max(node.get(key, 0) for node in nodes) for key in ("warm_start_s", "cold_start_s", "idle_percent")
    )
    return (
        f"The slowest case is online {warm:.2f} s after its start, or {cold:.1f} s with an empty cache.\n"
        f"An idle node uses {idle:.2f}% of a core."
    )


def memory(cases):
    rows = ((busy, f"{sides['this']['memory_mb']:.0f}") for busy, sides in cases.items())
    return table(("The busy model", "Memory, MB"), *rows)


def interfaces(cases):
    ranked = sorted(cases.items(), key=lambda case: case[1][2])
    rows = ((name, f"{theirs:.3g}", f"{ours:.3g}", f"{ratio:.2f}x") for name, (theirs, ours, ratio) in ranked)
    return table(("Case", "Script, ms", "inferd, ms", "Ratio"), *rows)


def accuracy(models):
    def cell(scores):
        return " → ".join(f"{score:.3f}" if score < 1 else f"{score:.0f}" for score in scores)

    return table(
        ("Model", "As they are", "At 1080p"), *((name, *map(cell, by.values())) for name, by in models.items())
    )


def scaling(works):
    def row(name, small, large):
        ratios = (f"{large[key] / small[key]:.1f}x" for key in ("seconds", "memory_mb"))
        return name, f"{small['amount']:,} → {large['amount']:,}", *ratios

    return table(("Work", "Amount", "Time", "Memory"), *(row(name, *pair) for name, pair in works.items()))


if __name__ == "__main__":
    writers = {"interfaces": interfaces, "memory": memory, "accuracy": accuracy, "scaling": scaling}
    blocks = {name: write(kept(name)) for name, write in writers.items() if kept(name)}
    if not blocks:
        sys.exit("Nothing is measured yet. Run `make performance`.")
    blocks["hardware"] = hardware()
    if cases := kept("serving"):
        blocks["resting"] = resting(cases)
    text = PAGE.read_text()
    for name, block in blocks.items():
        before, start, rest = text.partition(f"<!-- {name} -->\n")
        text = f"{before}{start}\n{block}\n\n{rest[rest.index('<!-- end -->') :]}"
    PAGE.write_text(text)
