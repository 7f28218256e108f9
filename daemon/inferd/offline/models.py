"""A manifest's models in this process, on the CPU, for the commands that need no broker."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from inferd import formats
from inferd.core.bundles import Bundle
from inferd.core.jobs import Done, Form, Options, Outcome
from inferd.core.model_info import ModelInfo
from inferd.engine.local import LocalModel, describe
from inferd.errors import model_error
from inferd.files.bundles import close_bundle, open_bundle
from inferd.formats.description import Description
from inferd.manifest.document import Manifest
from inferd.manifest.models import ModelSpec
from inferd.protocol.chaining import head_fault, head_trial, through_head, with_head
from inferd.util.buffers import Payload


@contextlib.contextmanager
def bundled(name: str, spec: ModelSpec) -> Iterator[Bundle]:
    bundle = open_bundle(name, spec)
    try:
        yield bundle
    finally:
        close_bundle(bundle)


def read_model(path: Path) -> Description:
    return formats.describe(formats.read_model(path), str(path))


def model_info(manifest: Manifest, name: str) -> ModelInfo | None:
    """A model as its callers see it, from its files alone. None when only a device can read them."""
    spec = manifest.models[name]
    with bundled(name, spec) as bundle:
        return with_head(
            spec, describe(bundle, manifest.limits), model_info(manifest, spec.head) if spec.head else None
        )


class RunningModel:
    """Answers as a node would, through the model's `head` if it has one."""

    def __init__(self, spec: ModelSpec, model: LocalModel, head: "RunningModel | None") -> None:
        self._model, self._head = model, head
        self.info: ModelInfo = with_head(spec, model.info, head.info if head else None) or model.info
        self.restart = model.restart

    def __call__(self, payload: Payload, form: Form | None = None, options: Options | None = None) -> Outcome:
        """Without `form` the payload is a request. With it, a stream's next frame or window, and state is kept."""
        outcomes: list[Outcome] = []
        done: Done = outcomes.append
        if head := self._head:
            done = through_head(lambda _, request, ended: ended(head(request)), done)
        done(self._model.run(payload, options) if form is None else self._model.follow(form, payload, options))
        if self.info.sha256:
            outcomes[0].model_sha = self.info.sha256[:8]
        return outcomes[0]


@contextlib.contextmanager
def running(manifest: Manifest, name: str) -> Iterator[RunningModel]:
    spec = manifest.models[name]
    with contextlib.ExitStack() as stack:
        bundle = stack.enter_context(bundled(name, spec))
        model = stack.enter_context(LocalModel(bundle, manifest.limits, manifest.node.state_dir))
        head = stack.enter_context(running(manifest, spec.head)) if spec.head else None
        run, trial = RunningModel(spec, model, head), head_trial(name, spec, model.info)
        if head and trial and (fault := head_fault(spec, (run if trial[0] == name else head)(trial[1]))):
            raise model_error(fault)
        yield run
