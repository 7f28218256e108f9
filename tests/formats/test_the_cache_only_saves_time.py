"""Whatever state the cache is in, a model loads, and gives the same answers."""

import errno
import hashlib
import os
import sys
from pathlib import Path

import pytest

from inferd.engine.local import LocalModel
from inferd.files.bundles import close_bundle, open_bundle
from inferd.manifest.models import ModelSpec
from inferd.optimize import store
from inferd.optimize.artifact import VERSION, Verdict, pack
from inferd.optimize.rewrite import rewrite
from tests.support import quantized_models as models
from tests.support import tflite

PICTURE = tflite.picture("teal", boxes=[("orange", (0.2, 0.1, 0.7, 0.6))])
VERSION_1 = bytes.fromhex(
    "6d61696e86a776657273696f6e01a86465636c696e6564c0a670617373657391a7746f5f696e7438a773706565647570cb40000000000000"
    "00a76f757470757473920708a46865616487a474797065ab506f737450726f63657373ac7175616e74697a6174696f6e82a57363616c65cb"
    "3fe0000000000000aa7a65726f5f706f696e74d080aa6261636b67726f756e6401a7616e63686f7273c407616e63686f7273a366657783a5"
    "6d6f64656cc4057374616765a6696e707574739100a76f7574707574739101a5657665727983a56d6f64656cc4057374616765a6696e7075"
    "74739100a76f7574707574739101a56f726465729400010203000000f5027d57942e1bb9b1ba1cdd1c80324ae2072133b278fd3c5a3af15f"
    "9ba82eff46"
)


@pytest.fixture
def made(monkeypatch, always_faster):
    """Rewrites in this process, and lists the files that it was asked for."""
    names = []

    def make(source, options):
        names.append(Path(source.name).name)
        return rewrite(Path(source.path).read_bytes(), options)

    monkeypatch.setattr(store, "_make", make)
    return names


@pytest.fixture
def start(tmp_path):
    """Loads a model as a fresh daemon would, in one worker or more. Gives whether it is optimized, and its answer."""

    def started(name="model", seed=0, workers=1, state_dir=tmp_path):
        bundle = open_bundle("model", ModelSpec(file=str(models.classifier(seed=seed).save(tmp_path / name))))
        try:
            for _ in range(workers):
                with LocalModel(bundle, state_dir=str(state_dir)) as model:
                    optimized, outcome = model.info.optimized, model.run(PICTURE)
            assert outcome.ok, outcome.error
            return optimized, outcome.result()
        finally:
            close_bundle(bundle)

    return started


def entries(tmp_path):
    return sorted((tmp_path / store.FOLDER).glob("*"))


def test_a_file_is_rewritten_once_for_its_content_whatever_its_name(start, made, tmp_path):
    first = start("one")
    assert first[0]
    assert start("renamed") == first
    assert start("one", seed=1) != first
    assert made == ["one", "one"]
    assert any(
        entry.name.startswith(hashlib.sha256((tmp_path / "one").read_bytes()).hexdigest())
        for entry in entries(tmp_path)
    )


def test_workers_share_one_rewrite_even_with_no_cache(start, made):
    assert start(workers=3, state_dir="")[0]
    assert made == ["model"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:900] + bytes([data[900] ^ 1]) + data[901:],
        lambda data: bytes(len(data)),
        lambda data: pack(Verdict(version=VERSION + 1, declined="from a later inferd")),
        lambda data: VERSION_1,
    ],
    ids=["empty", "cut short", "one bit", "zeros", "a later version", "release 0.1"],
)
def test_a_damaged_entry_is_made_again(start, made, tmp_path, spoil):
    first = start()
    (entry,) = entries(tmp_path)
    entry.write_bytes(spoil(entry.read_bytes()))
    assert start() == first == start()
    assert len(made) == 2


def test_another_runtime_gets_its_own_verdict(start, made, monkeypatch):
    start()
    monkeypatch.setattr(store, "_RUNTIMES", (*store._RUNTIMES, "numpy"))
    start()
    assert len(made) == 2


def test_a_cache_that_cannot_be_written_costs_a_warning(start, made, tmp_path, monkeypatch, caplog):
    (tmp_path / "a file").touch()
    first = start(state_dir=tmp_path / "a file")
    assert first[0]
    assert "Not a directory. Each start will be slower" in caplog.text

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    assert start() == first
    assert "No space left" in caplog.text
    assert not [*(tmp_path / store.FOLDER).iterdir()]


def test_a_cache_that_has_become_read_only_is_still_read(start, made, monkeypatch):
    first = start()

    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr("pathlib.Path.touch", refuse)  # root ignores permissions
    assert start() == first
    assert len(made) == 1


@pytest.mark.parametrize("limit", ["MAX_ENTRIES", "MAX_BYTES"])
def test_the_cache_is_bounded_and_drops_what_was_used_longest_ago(start, made, tmp_path, monkeypatch, limit):
    start("a", 0), start("b", 1)
    monkeypatch.setattr(store, limit, 2 if limit == "MAX_ENTRIES" else 2.5 * entries(tmp_path)[0].stat().st_size)
    for entry in entries(tmp_path):
        os.utime(entry, (0, 0))
    start("a", 0), start("c", 2), start("a", 0)
    assert len(entries(tmp_path)) == 2
    start("b", 1)
    assert made == ["a", "b", "c", "b"]


@pytest.mark.parametrize(("script", "cause"), [("kill -9 $$", "status -9"), ("exec sleep 30", "took over")])
def test_a_rewrite_that_dies_or_hangs_leaves_the_file_serving(start, tmp_path, monkeypatch, caplog, script, cause):
    (python := tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(store, "_PATIENCE_S", 0.2 if "sleep" in script else 30)
    optimized, result = start()
    assert result["classes"]
    assert not optimized
    assert cause in caplog.text
    assert not entries(tmp_path), "the next start must try again"
