"""What a model's name stands for just now."""

from collections.abc import Mapping
from dataclasses import dataclass

from inferd.core.jobs import Caller, Outcome
from inferd.core.model_info import ModelInfo
from inferd.errors import Status, excerpt
from inferd.manifest.models import ModelSpec
from inferd.node.loaded_model import LoadedModel
from inferd.protocol.chain import with_head


@dataclass(slots=True)
class Route:
    spec: ModelSpec
    model: LoadedModel | None  # None if its files could not be read
    error: str | None = None  # that, or a failed check through its `head`
    unchecked: bool = False  # its `head` could not be asked yet
    head: LoadedModel | None = None

    @property
    def info(self) -> ModelInfo | None:
        return with_head(self.spec, self.model.info, self.head.info if self.head else None) if self.model else None


Routes = Mapping[str, Route]


def refusal(routes: Routes, name: str, caller: Caller) -> Outcome | None:
    """Why a model takes no job. The node's own checks may try one that has failed them."""
    if (route := routes.get(name)) is None:
        known = ", ".join([*routes][:20]) or "none"
        return Outcome(Status.UNKNOWN_MODEL, f"this node has no model {excerpt(name)}. It has: {known}.")
    if route.error and (route.model is None or caller is not Caller.NODE):
        return Outcome(Status.MODEL_ERROR, route.error)
    if route.model is None or not route.model.users:
        return Outcome(Status.UNAVAILABLE, "the model has been replaced. Try again.")
    return None
