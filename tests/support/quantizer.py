"""`inferd quantize`, with the quantiser that `make test` installs apart."""

import os
import subprocess
import sys

from tests.support.data import ROOT, need

QUANTIZER = ROOT / ".cache" / "quantize"


def quantize(*arguments, first_on_path=()):
    need(QUANTIZER.is_dir(), "ai-edge-quantizer, which `make test` installs")
    command = [sys.executable, "-m", "inferd", "quantize", *map(str, arguments)]
    path = os.pathsep.join([*first_on_path, str(QUANTIZER)])
    return subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
