"""What topics and webhooks share: a message's text, and when it is too old."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from inferd.errors import ReportProblem
from inferd.manifest.action_rules import is_fixed, is_topic
from inferd.manifest.actions import SinkSpec
from inferd.manifest.templates import read_template

Fields = Mapping[str, Any]
_MAX_AGE_S = 10.0


class Sink(ABC):
    def __init__(self, name: str, spec: SinkSpec, report: ReportProblem) -> None:
        self.name, self.spec, self._report = name, spec, report
        self.sent = self.withheld = 0

    @property
    @abstractmethod
    def depth(self) -> int:
        """How many messages wait."""

    @abstractmethod
    def send(self, fields: Fields) -> None: ...

    @abstractmethod
    async def stop(self) -> None: ...

    def _time_left_s(self, fields: Fields) -> float:
        """Until it is too old to send."""
        spec = self.spec
        if (most_s := spec.max_age_s or (_MAX_AGE_S if is_topic(spec) or is_fixed(spec) else None)) is None:
            return float("inf")
        age_s = time.time() - datetime.fromisoformat(fields["time"]).timestamp()
        return 0.0 if fields.get("late") else most_s - max(age_s, 0)

    def _filled(self, fields: Fields) -> tuple[str, bytes] | None:
        """The topic or the URL, and the payload. None, and counted, if the message lacks one of their fields."""
        spec = self.spec
        try:
            address = read_template(spec.url.removeprefix("mqtt:"), "topic" if is_topic(spec) else "url").filled(fields)
            if spec.payload is None:
                return address, msgspec.json.encode(fields)
            return address, read_template(spec.payload, "payload").filled(fields).encode()
        except LookupError as error:
            if fields["seq"]:  # or else it only says how a rule stands
                self._withhold(f"a message had no `{error}` to fill in. Correct the template")
            return None

    def _withhold(self, why: str) -> None:
        self.withheld += 1
        self._report(f"sink {self.name} withheld", f"sink {self.name}: something was withheld, since {why}.", False)

    def _complain(self, problem: str | None) -> None:
        self._report(f"sink {self.name}", problem and f"sink {self.name}: {problem}", True)
