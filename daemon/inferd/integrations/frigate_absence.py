"""Tells when Frigate has used this node before, and has not come back.

After a failed request Frigate asks for its model, and if that takes over 30 s it never sends another picture. The
question still arrives when the node returns. Frigate is also silent while nothing moves, so silence alone is a notice.
"""

import asyncio
import logging
import os
from pathlib import Path

from inferd.errors import ReportProblem
from inferd.util.durable import write_durably

log = logging.getLogger(__name__)
_PATIENCE_S = 10.0
_RECORD = b'{"version": 1}\n'  # that it exists is all that it says


class Absence:
    def __init__(self, state_dir: Path, report: ReportProblem) -> None:
        self._path, self._report = state_dir / "frigate.json", report
        self._used = os.path.exists(self._path)  # noqa: PTH110 (Path's raises where a folder may not be entered)
        self._served = False  # in this run
        self._timer: asyncio.TimerHandle | None = None
        self._expect("since this node started", degrades=False)

    def asked_for_model(self) -> None:
        self._expect("since it asked for its model", degrades=not self._served)

    def sent_picture(self) -> None:
        self._served = True
        if self._timer is not None:
            self.close()
            self._report("frigate_absent", None, False)
        if not self._used:
            self._used = True
            asyncio.get_running_loop().run_in_executor(None, self._record)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _expect(self, since: str, degrades: bool) -> None:
        if self._used:
            self.close()
            problem = (
                f"frigate: Frigate has sent no picture {since}. It gives up for good on a detector that is away for "
                "over half a minute. Unless nothing has moved, restart Frigate."
            )
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(_PATIENCE_S, self._report, "frigate_absent", problem, degrades)

    def _record(self) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_durably(self._path, _RECORD)
        except OSError as error:
            log.warning("cannot write %s: %s", self._path, error.strerror)
