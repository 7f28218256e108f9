"""The payload of `N/release/status`."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from inferd.fleet.release import Number, is_node

FAILURES = ("refused", "failed", "rolled_back")
Verdict = Literal["agrees", "disagrees", "unproven"]
UNDER_WAY = ("fetching", "checking", "shadow", "probation")


class ShadowFigures(Struct, frozen=True, kw_only=True):
    samples: Number = 0
    agreement: float | None = None
    slowdown: float | None = None
    note: str | None = None  # why the trial proved little or nothing
    verdict: Verdict | None = None  # once it has ended. Only a stated trial is `unproven`


class Report(Struct, frozen=True, kw_only=True):
    state: str
    running: Number
    wanted: Number | None  # None for something too garbled to have a number
    error: str | None = None
    retrying: bool = False  # `error` is a passing trouble, and no verdict on the release
    running_target: str | None = None
    wanted_target: str | None = None
    revision: Number | None = None  # of an order that was refused whole
    seen: dict[str, tuple[Number, Number]] = {}  # by target: the newest number and revision under a trusted key
    fetched_percent: Annotated[int, Meta(ge=0, le=100)] | None = None
    probation_s: Annotated[float, Meta(ge=0)] = 0
    shadow: dict[str, ShadowFigures] = {}  # by model, of the wanted release
    shadow_wait_s: Annotated[float, Meta(ge=0)] = 0
    held: tuple[str, ...] = ()  # the models for which it holds enough inputs for the default trial
    nonce: str | None = None  # for the next command
    time: str | None = None  # by the node's clock. An online node renews it every minute

    def holds(self, target: str, number: int) -> bool:
        """Whether this release is running, and past its probation."""
        unsettled = self.state == "probation" or (self.state in UNDER_WAY and self.wants(target, number))
        return (self.running_target, self.running) == (target, number) and not unsettled

    def wants(self, target: str, number: int) -> bool:
        return (self.wanted_target, self.wanted) == (target, number)

    @property
    def gave_up(self) -> bool:
        """On the wanted release itself, and for good."""
        return self.state in FAILURES and not self.retrying and self.revision is None

    @property
    def overridden(self) -> bool:
        """A release of the node's own has the place of its group's."""
        return is_node(self.running_target) or (self.state in UNDER_WAY and is_node(self.wanted_target))


def read_report(fields: dict[str, Any]) -> Report | None:
    try:
        return msgspec.convert(fields, Report)
    except msgspec.ValidationError:
        return None
