import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.interfaces import chains, commands, library, sensors, served
from benchmarks.interfaces.case import measure
from benchmarks.speed.common import keep

figures = {}
with tempfile.TemporaryDirectory() as folder:
    os.environ["XDG_STATE_HOME"] = folder
    for group in (*library.GROUPS, *served.GROUPS, *sensors.GROUPS, *chains.GROUPS, *commands.GROUPS):
        if not sys.argv[1:] or group.__name__ in sys.argv[1:]:
            (own := Path(folder, group.__name__)).mkdir()
            with closing(group(own)) as cases:
                figures |= {case.name: measure(case) for case in cases}
keep("interfaces", figures)
print(f"{'':62}{'script, ms':>12}{'inferd, ms':>12}{'ratio':>8}")
for name, (theirs, ours, ratio) in sorted(figures.items(), key=lambda each: each[1][2]):
    print(f"{name:62}{theirs:12.4g}{ours:12.4g}{ratio:8.2f}")
