"""How a model or a stream asks about an input, and what users are shown of the answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from inferd.core.jobs import Options


@dataclass(frozen=True, kw_only=True)
class Viewpoint:
    """Two are equal if they show the same of the same models."""

    model: str
    options: Options | None = None
    then: Mapping[str, str] | None = None  # a stream's, as in `Cascade`
    zones: tuple[str, ...] = ()  # that the model reads, one for each of the options' `crops`
    thresholds: Mapping[str | None, float] = field(default_factory=dict)  # by label, and under None for any other
    takes_regions: bool = False
    inputs: object = None  # equal for two that are given the same
    filters: object = None  # all that `sift` goes by
    sift: Callable[[dict[str, Any]], object] = field(default=len, compare=False)  # leaves in a result what is shown
    untried: str | None = None  # why one input tells nothing of it
