"""What the speed benchmarks share: camera pictures, and where figures are kept until `page` writes them up."""

import io
import json
import os
import sys

from PIL import Image

from tests.support.data import DATA, ROOT

CORES = len(os.sched_getaffinity(0))
_FIGURES = ROOT / ".cache/performance"


def data(relative):
    if not DATA.is_dir():
        sys.exit("The benchmarks need the real models and pictures. Point INFERD_TEST_DATA at their folder.")
    return DATA / relative


def as_camera(file, size):
    """A picture as a camera of this size would send it: a baseline 4:2:0 JPEG of quality 80."""
    jpeg = io.BytesIO()
    Image.open(file).convert("RGB").resize(size, Image.Resampling.BICUBIC).save(jpeg, "JPEG", quality=80)
    return jpeg.getvalue()


def keep(name, figures):
    """Replaces earlier figures key by key, so that one case can be measured again alone."""
    _FIGURES.mkdir(parents=True, exist_ok=True)
    (_FIGURES / f"{name}.json").write_text(json.dumps(kept(name) | figures, indent=1))


def kept(name):
    path = _FIGURES / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}
