import hashlib
import os
import subprocess
import sys
import tomllib

import pytest

import inferd
from tests.support.data import ROOT


def test_the_version_is_the_same_in_both_places():
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] == inferd.__version__


def test_the_packaged_manifest_is_as_first_released():
    # Every user edits this conffile. If ours changed too, dpkg would ask which to keep, and unattended-upgrades would
    # therefore skip inferd on every node.
    digest = hashlib.sha256((ROOT / "packaging/debian/inferd.yaml").read_bytes()).hexdigest()
    assert digest == "5383377c374573949ccf3649f790e6fd4c3cf77e2b20234339035fce2faff92c"


def test_each_public_name_is_there_and_no_other_is_made_up():
    assert callable(inferd.Client) and all(hasattr(inferd, name) for name in inferd.__all__)
    assert not hasattr(inferd, "Absent")


@pytest.mark.parametrize(
    ("user", "packages", "calls"),
    [
        (1000, "have", []),
        (0, "have lack", ["apt-get update", "apt-get install lack"]),
        (1000, "lack have", ["sudo", "apt-get update", "sudo", "apt-get install lack"]),
    ],
)
def test_set_up_asks_for_sudo_only_to_install_what_is_missing(tmp_path, user, packages, calls):
    programs = {
        "id": f"echo {user}",
        "dpkg-query": '[ "$3" = have ] && echo installed',
        "sudo": 'echo sudo; exec "$@"',
        "apt-get": 'echo apt-get $(for word; do echo "$word"; done | grep -x "[a-z]*")',
    }
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    command = ["sh", ROOT / "make" / "apt-install.sh", *packages.split()]
    path = f"{tmp_path}:{os.environ['PATH']}"
    assert subprocess.check_output(command, env={"PATH": path}, text=True).splitlines() == calls


def test_the_packages_copyright_lists_what_it_bundles_and_its_changelog_is_debians(tmp_path):
    script = [sys.executable, ROOT / "packaging/documents.py"]
    listed = subprocess.check_output([*script, "copyright"], text=True)
    assert "libx264: GPL-2.0-or-later" in listed and "\nnumpy " in listed and "==== onnxruntime: " in listed
    log = subprocess.check_output([*script, "changelog", "A b <a@b.invalid>", "Sat, 02 Jan 2027 10:00:00 +0000"])
    parsed = subprocess.run(["dpkg-parsechangelog", "-l-", "-SVersion"], input=log, capture_output=True, check=True)
    assert (parsed.stdout.decode().strip(), parsed.stderr) == (inferd.__version__, b"")
