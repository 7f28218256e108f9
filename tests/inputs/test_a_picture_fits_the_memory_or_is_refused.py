import fcntl
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from inferd.inputs import picture_memory
from inferd.util import free_memory
from tests.native.references import fitted
from tests.native.test_files import refusal

KINDS = {
    "webp": ("RGBA", {"lossless": True, "method": 0, "quality": 0}),
    "png": ("RGBA", {"compress_level": 1}),
    "grey.png": ("LA", {"compress_level": 1}),
    "jpg": ("CMYK", {"progressive": True}),
}
SIDE = 3000
DECODE = """
import re, resource, sys
from inferd.errors import InferenceError
from tests.native.references import fitted
import inferd.inputs.pillow_formats, inferd.inputs.webp
def used(key):
    return int(re.search(key + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10
file, before = open(sys.argv[1], "rb").read(), used("VmHWM")
fitted(file, 300, 300)
print(used("VmHWM") - before)
resource.setrlimit(resource.RLIMIT_DATA, (used("VmData") + 60_000_000, resource.RLIM_INFINITY))
try:
    fitted(file, 300, 300)
except InferenceError as error:
    print(error.status)
"""


@pytest.fixture(scope="module", params=KINDS)
def large(request, tmp_path_factory):
    (mode, options), path = KINDS[request.param], tmp_path_factory.mktemp("large") / f"picture.{request.param}"
    Image.new(mode, (SIDE, SIDE), (9, 99, 199, 9)[: len(mode)]).save(path, **options)
    return path


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes the kernel's files for a machine with 4 GB free, unless told otherwise."""
    monkeypatch.setattr(free_memory, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(free_memory, "_CGROUPS", tmp_path / "cgroup")

    def write(files):
        for name, text in ({"proc/meminfo": "MemFree: 9 kB\nMemAvailable:  4194304 kB\n"} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))

    return write


def test_decoding_takes_under_nine_bytes_a_pixel_and_heeds_a_real_limit(large):
    """So the 50 megapixels that a node takes by default stay under 500 MB."""
    root = Path(__file__).parents[2]
    grown, status = subprocess.check_output([sys.executable, "-c", DECODE, large], text=True, cwd=root).split()
    assert int(grown) < 9 * SIDE**2
    assert status == "too_large"


def test_a_small_board_refuses_from_the_header(large, machine):
    free_kb, spare_mb = (60000, 26) if large.name == "picture.png" else (80000, 46)  # that one is decoded in place
    machine({"proc/meminfo": f"MemAvailable: {free_kb} kB\n"})
    assert f"can spare {spare_mb} MB" in refusal(large.read_bytes(), "too_large")
    machine({"proc/meminfo": "MemAvailable: 120000 kB\n"})
    assert fitted(large.read_bytes(), 8, 8)[1].width == SIDE


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/system.slice/inferd.service\n",
            "cgroup/system.slice/inferd.service/memory.max": "max",
            "cgroup/system.slice/memory.max": 500,
            "cgroup/system.slice/memory.current": 450,
            "cgroup/system.slice/memory.stat": "active_file 7\ninactive_file 50\n",
        },
        {
            "proc/self/cgroup": "3:cpu:/x\n2:memory:/docker/abc\n",
            "cgroup/memory/memory.limit_in_bytes": 500,
            "cgroup/memory/memory.usage_in_bytes": 450,
            "cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 50\n",
        },
    ],
)
def test_a_control_groups_limit_counts_less_its_idle_cache(machine, files):
    machine(files)
    assert free_memory.free_bytes() == 100


def test_large_pictures_take_turns_when_memory_is_short(large, machine, monkeypatch):
    machine({"proc/meminfo": "MemAvailable: 120000 kB\n"})
    monkeypatch.setattr(picture_memory, "_TURN_WAIT_S", 0)
    with Path(picture_memory.__file__).open("rb") as another_worker:
        fcntl.flock(another_worker, fcntl.LOCK_EX)
        assert "other large pictures" in refusal(large.read_bytes(), "overloaded")
