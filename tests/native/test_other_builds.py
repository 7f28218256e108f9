"""The C code under sanitizers, on aarch64, and on a machine that lacks what the build needs."""

import os
import platform
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.data import ROOT, need

RERUN = """
import importlib.util, sys
import inferd, pytest
spec = importlib.util.spec_from_file_location("inferd._native", sys.argv[1])
sys.modules[spec.name] = inferd._native = importlib.util.module_from_spec(spec)
sys.exit(pytest.main(sys.argv[2:]))
"""


def run(*command, **environment):
    done = subprocess.run(command, env=os.environ | environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
    return done.stdout


def configure(folder, *options):
    need(shutil.which("cmake"), "cmake")
    return "cmake", "-S", ROOT, "-B", folder, f"-DPython_EXECUTABLE={sys.executable}", *options


@pytest.mark.timeout(400 + int(os.environ.get("INFERD_FUZZ_ROUNDS", "0")))
def test_every_kernel_test_passes_under_sanitizers(tmp_path):
    run(*configure(tmp_path, "-DINFERD_SANITIZE=ON", "-DINFERD_WERROR=ON", "-DCMAKE_C_COMPILER=gcc"))
    run("cmake", "--build", tmp_path)
    (module,) = tmp_path.glob("_native*.so")
    report = run(
        *(sys.executable, "-c", RERUN, module),
        *("tests/native", f"--ignore={__file__}", f"--basetemp={tmp_path / 'tests'}"),
        *("-qx", "--capture=sys", "--assert=plain", "-p", "no:cacheprovider"),
        *("-k", "not leaks_an_object and not crowd and not whole_yolo_output"),  # slow here, and reach no further code
        LD_PRELOAD=run("gcc", "-print-file-name=libasan.so").strip(),
        ASAN_OPTIONS="detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16",  # Python frees little at exit
    )
    assert " passed" in report


def test_aarch64_gives_the_same_bits_as_portable_code(tmp_path):
    cross = platform.machine() != "aarch64"
    need(
        not cross or (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
        "the packages gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user",
    )
    flags = re.search(r"PRIVATE (-Wall.*)\)", (ROOT / "CMakeLists.txt").read_text())[1].split()
    kernels = [path for path in (ROOT / "native").glob("*.c") if "jpeg" not in path.name]  # those need libjpeg
    build = (*flags, "-Werror", "-Inative", "tests/native/checksums.c", *kernels, "-lm", "-pthread", "-o")
    run("gcc", "-O0", *build, tmp_path / "portable")
    run(*(["aarch64-linux-gnu-gcc", "-static"] if cross else ["gcc"]), "-O3", *build, tmp_path / "arm")

    portable = run(tmp_path / "portable").splitlines()
    arm = run(*["qemu-aarch64"] * cross, tmp_path / "arm", "vectors").splitlines()
    assert (portable[0], arm[0]) == ("portable", "neon")
    assert arm[1:] == portable[1:]
    assert len(set(arm)) > 300


@pytest.mark.parametrize(
    ("option", "package"),
    [
        ("-DCMAKE_C_COMPILER=NOTFOUND", "build-essential"),
        ("-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON", "python3-dev"),
        ("-DCMAKE_DISABLE_FIND_PACKAGE_JPEG=ON", "libjpeg62-turbo-dev"),
    ],
)
def test_a_build_that_lacks_something_names_the_package(tmp_path, option, package):
    done = subprocess.run(configure(tmp_path, option), capture_output=True, text=True)
    assert done.returncode != 0
    assert f"apt install {package}" in " ".join(done.stderr.split())
