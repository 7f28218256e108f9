import re

import pytest
import yaml

from inferd.manifest.loader import load_manifest, load_with_lines
from inferd.manifest.schema import json_schema
from tests.support.data import ROOT
from tests.support.docs import blocks

INDEX = ROOT / "docs/README.md"
MANUAL = sorted(ROOT.glob("docs/*/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", INDEX, *MANUAL]
SECTIONS = json_schema()["properties"].keys()
MANIFESTS = {
    f"{page.stem}-{number}": document
    for page in PAGES
    for number, (language, text) in enumerate(blocks(page.read_text()))
    if language == "yaml" and (document := yaml.safe_load(text)).keys() & SECTIONS
    if "detectors" not in document and not isinstance(document.get("models"), list)  # Frigate's own
}


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_index_lists_every_page():
    listed = re.findall(r"\]\((.*?)\)", INDEX.read_text())
    assert {INDEX.parent / link for link in listed} == set(MANUAL) - {ROOT / "docs/images/CREDITS.md"}


def test_every_make_target_mentioned_exists():
    rules = "".join(path.read_text() for path in [ROOT / "Makefile", *ROOT.glob("make/*.mk")])
    mentioned = {name for page in PAGES for name in re.findall(r"(?m)(?:`|^)make ([a-z][a-z0-9-]+)", page.read_text())}
    assert "demo" in mentioned and mentioned <= set(re.findall(r"(?m)^([a-z0-9-]+):", rules))


@pytest.mark.parametrize("document", MANIFESTS.values(), ids=MANIFESTS)
def test_every_manifest_loads(document, tmp_path, monkeypatch):
    """One without `version` is a part of a manifest, and is laid over this one."""
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    if "version" not in document:
        rest = {"version": 1, "node": {"name": "porch"}, "models": {"objects": {"file": "ssd.tflite"}}}
        if "nodes" in document:
            rest["streams"] = {name: {"source": name, "model": "objects"} for name in ("yard", "pump")}
        document = rest | document
    (path := tmp_path / "inferd.yaml").write_text(yaml.safe_dump(document))
    assert (load_with_lines(path)[0] if "nodes" in document else load_manifest(path)).version == 1
