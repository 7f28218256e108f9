"""One input through one side of a trial, with that side's own settings and its whole chain."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from inferd.core.jobs import Caller, Cascade, Inference, Outcome, Submission, Urgency
from inferd.core.viewpoint import Viewpoint
from inferd.fleet.node.held_inputs import TrialInput
from inferd.fleet.node.pairings import Pairing
from inferd.util.futures import resolve


class Shown(NamedTuple):
    status: str  # the first that was not `ok`, of any model
    result: dict[str, Any]
    ran: frozenset[str]  # the models that saw the input, or a crop of it
    took_ms: float


async def look(
    submit: Callable[[Submission], None], side: Viewpoint, pairing: Pairing, given: TrialInput, urgency: Urgency
) -> Shown:
    ended: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
    inferences: list[Inference] = []
    result: dict[str, Any] = {}

    def choose(outcome: Outcome) -> list[dict[str, Any]]:
        result.update(outcome.result())
        side.sift(result)
        return [*result.get("detections", ())]

    options, crops = side.options, {each.options and each.options.crop for each in (pairing.old, pairing.new)}
    if options and given.options and side.takes_regions and crops == {given.options.crop}:
        options = replace(options, regions=given.options.regions)
    asked = Submission(side.model, given.form, given.payload, partial(resolve, ended), options, urgency=urgency)
    asked.caller, asked.flow, asked.inferred = Caller.NODE, "trial", inferences.append
    asked.cascade = Cascade(side.then, choose) if side.then else None
    submit(asked)
    outcome = await ended
    failed = next((each for each in (outcome, *(one.outcome for one in inferences)) if not each.ok), outcome)
    if failed.ok and side.zones:
        result["zones"] = {zone: each.outcome.result() for zone, each in zip(side.zones, inferences, strict=True)}
        for each in result["zones"].values():
            side.sift(each)
    elif failed.ok and not side.then:
        choose(outcome)
    took_ms = sum(each.outcome.prepare_ms + each.outcome.infer_ms for each in inferences)
    return Shown(failed.status, result, frozenset(each.model for each in inferences), took_ms)
