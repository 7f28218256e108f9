"""Keys, orders and a node's store as format 1 wrote them. The files in `version_1/` never change."""

import base64
import shutil
import stat
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from inferd.cli import inferd
from inferd.errors import SetupError
from inferd.fleet import keys
from inferd.fleet.content import unpack
from inferd.fleet.node.ledger import Candidate
from inferd.fleet.node.store import ReleaseStore
from inferd.fleet.operator.history import read_history
from inferd.fleet.release import Refused, seal, unseal
from inferd.fleet.sites import at_site, read_sites, sites_file

VERSION_1 = Path(__file__).with_name("version_1")
SEALED, GROUP, KEY_ID = (VERSION_1 / "order.json").read_bytes(), "group:cameras", "56475aa75463474c"
PRIVATE = f"inferd-private-key-1 {base64.b64encode(bytes(range(32))).decode()}\n"
PUBLIC = "inferd-public-key-1 A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg=\n"


def saved(folder, content):
    (path := folder / "key").write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.fixture(scope="module")
def trusted(tmp_path_factory):
    return keys.keyring(keys.read_public(saved(tmp_path_factory.mktemp("keys"), PUBLIC)))


def test_an_order_of_format_1_verifies_and_is_written_the_same(trusted, tmp_path):
    order, key = unseal(SEALED, trusted, GROUP)
    assert (key, order.rank, order.admitted, order.earlier[0].number) == (KEY_ID, (7, 1767225600000), ("porch",), 5)
    assert order.release.files["m.tflite"].chunks == 2
    assert seal(order, keys.read_private(saved(tmp_path, PRIVATE))) == SEALED


def test_a_store_of_format_1_keeps_its_release_its_marks_and_its_failures(trusted, tmp_path):
    shutil.copy(VERSION_1 / "ledger.json", tmp_path)
    (tmp_path / "files").mkdir()
    (tmp_path / "files/222b0bd51fcef7e65c2e62db2ed65457013bab56be6fafeb19ee11d453153c80").write_bytes(b"five")
    store, order = ReleaseStore(tmp_path), unseal(SEALED, trusted, GROUP)[0]
    ledger = store.load()
    workload = unpack(running := ledger.good[0].release, store.path)
    assert not store.lacking(running.files.values())
    model = workload.models["m"]
    assert (workload.release, model.threshold, Path(model.file).read_bytes()) == (5, 0.25, b"five")
    assert ledger.newest(GROUP, trusted).rank == order.rank
    assert ledger.standing_failure(trusted).id == Candidate(GROUP, order.release).id
    assert ledger.choose({GROUP: order}, "porch") is None  # release 7 has failed here


def test_the_sites_and_the_history_of_format_1_are_read_whole(trusted):
    release = unseal((VERSION_1 / "order_with_sites.json").read_bytes(), trusted, GROUP)[0].release
    data = (VERSION_1 / "sites.json").read_bytes()
    assert sites_file(release).has_chunk(0, data)
    sites = read_sites(data)
    porch, shed = (unpack(at_site(release, sites[name]), lambda file: Path(file.sha256)) for name in ("porch", "shed"))
    assert [(each.models["m"].threshold, each.models["m"].shadow.samples) for each in (porch, shed)] == [
        (0.5, 20),
        (0.25, 20),
    ]
    assert [*porch.streams["door"].lines] == ["gate"] and shed.streams == {}
    (past,) = read_history((VERSION_1 / "history.json").read_bytes(), GROUP, trusted)
    assert (past.release, past.content, past.note, past.changes) == (8, release.content, "sites", ("model m: added",))


def test_a_store_of_a_later_format_is_left_alone(tmp_path):
    (tmp_path / "ledger.json").write_text('{"format": 2}')
    with pytest.raises(SetupError, match=r"has format 2.*Upgrade inferd"):
        ReleaseStore(tmp_path).load()


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.integers(0, len(SEALED) - 1), st.integers(0, 3), st.binary(max_size=3))
def test_no_edit_of_an_order_changes_what_a_node_reads(trusted, at, removed, added):
    try:
        read = unseal(SEALED[:at] + added + SEALED[at + removed :], trusted, GROUP)
    except Refused:
        return
    assert read == unseal(SEALED, trusted, GROUP)


@pytest.mark.parametrize("text", [f"\ufeff{PUBLIC}", PUBLIC.replace("\n", "\r\n\r\n"), PUBLIC.replace("dcN", "d\n cN")])
def test_a_key_is_read_however_it_was_pasted(tmp_path, text):
    assert keys.key_id(keys.read_public(saved(tmp_path, text))) == KEY_ID


@pytest.mark.parametrize(
    ("content", "read", "says"),
    [
        (PRIVATE, keys.read_public, "is a private key"),
        (PUBLIC, keys.read_private, "cannot sign"),
        (PUBLIC * 2, keys.read_public, "more than one key"),
        (PRIVATE[:-9], keys.read_private, "damaged"),
        (PUBLIC.replace("-1 ", "-2 "), keys.read_public, "Upgrade inferd"),
        (PUBLIC.encode("utf-16"), keys.read_public, "UTF-8"),
        ("", keys.read_private, "not an inferd key"),
    ],
)
def test_a_wrong_key_file_is_explained_and_never_quoted(tmp_path, content, read, says):
    with pytest.raises(SetupError, match=says) as raised:
        read(saved(tmp_path, content))
    assert "AAECAwQF" not in str(raised.value)


def test_keygen_keeps_the_secret_private_and_never_overwrites(tmp_path):
    def keygen():
        return CliRunner().invoke(inferd, ["fleet", "keygen", "--out", str(tmp_path / "k")], catch_exceptions=False)

    private, public = tmp_path / "k.key", tmp_path / "k.pub"
    assert keygen().exit_code == 0 and stat.S_IMODE(private.stat().st_mode) == 0o600
    assert keys.read_private(private).public_key() == keys.read_public(public)
    before = public.read_bytes()
    private.unlink()
    assert "never overwritten" in keygen().stderr and public.read_bytes() == before and not private.exists()
