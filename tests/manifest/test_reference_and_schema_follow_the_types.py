import json
import re

import jsonschema
import pytest
import yaml

from inferd.manifest.loader import load_manifest
from inferd.manifest.schema import json_schema
from tests.support.data import ROOT
from tests.support.docs import examples, page

SCHEMA = json_schema()


def leaves(schema, way=""):
    """Each key beneath `schema` as the reference spells it, with its own schema."""
    inner = schema["anyOf"][0] if "anyOf" in schema else schema
    for mapping in (one for one in schema.get("anyOf", ()) if "anyOf" in (one.get("additionalProperties") or {})):
        for entry in (one for one in mapping["additionalProperties"]["anyOf"] if "$ref" in one):
            return {way.lstrip("."): schema} | leaves(entry, f"{way}.NAME")
    if {"type": "boolean"} in schema.get("anyOf", ()):
        for section in (one for one in schema["anyOf"] if "$ref" in one):
            return {way.lstrip("."): schema} | leaves(section, way)
    entry = inner.get("additionalProperties") or inner.get("items") or {}
    if "$ref" in entry:
        return leaves(entry, way and way + ("[]" if "items" in inner else ".NAME"))
    if "$ref" not in inner:
        return {way.lstrip("."): schema}
    keys = SCHEMA["$defs"][inner["$ref"].rpartition("/")[2]]["properties"]
    return {name: leaf for key in keys for name, leaf in leaves(keys[key], f"{way}.{key}").items()}


@pytest.mark.parametrize("section", [key for key in SCHEMA["properties"] if key != "version"])
def test_the_reference_has_each_key_with_its_default(section):
    text = page("reference/manifest.md").split(f"\n## {section}\n")[1].split("\n## ")[0]
    rows = dict(re.findall(r"^\| `([^`]+)` \|([^|]*)\|", text, re.MULTILINE))
    keys = leaves(SCHEMA["properties"][section])
    assert rows.keys() == keys.keys()
    for key, schema in keys.items():
        assert schema["description"]
        if "default" in schema:
            assert yaml.safe_load(rows[key].strip(" `")) == schema["default"], key


def test_the_committed_schema_is_current():
    committed = json.loads((ROOT / "config" / "inferd.schema.json").read_text())
    assert committed == json.loads(json.dumps(SCHEMA)), "run `make schema`"


@pytest.mark.parametrize("path", sorted((ROOT / "config").glob("*.yaml")), ids=lambda path: path.name)
def test_each_shipped_manifest_loads_and_fits_the_schema(path):
    assert load_manifest(path).version == 1
    jsonschema.validate(yaml.safe_load(path.read_text()), SCHEMA)


def test_the_references_examples_load(load):
    assert [list(load(example).models) for example in examples("reference/manifest.md", "yaml")] == [
        ["objects"],
        ["objects"],
    ]


def test_the_schema_marks_mistakes_but_not_what_stays_as_typed():
    valid = jsonschema.Draft202012Validator(SCHEMA).is_valid
    assert valid({"version": 1, "mqtt": {"version": 5}, "models": {"m": {"labels": [False, 7]}}})
    assert not valid({"version": 1, "models": {"m": {"treshold": 0.5}}})
    assert not valid({"version": 1, "models": {"m": {"iou": 2}}})
    assert not valid({"version": 1, "models": {"a/b": {}}})
