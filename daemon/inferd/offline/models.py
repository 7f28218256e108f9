"""A manifest's models in this process, on the CPU, for the commands that need no broker."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

from inferd import formats
from inferd.core.bundles import Bundle
from inferd.core.model_info import ModelInfo
from inferd.engine.local import LocalChain, LocalModel, describe
from inferd.errors import SetupError
from inferd.files.bundles import close_bundle, open_bundle
from inferd.formats.description import Description
from inferd.manifest.document import Manifest
from inferd.manifest.models import ModelSpec
from inferd.protocol.chain import resolve, with_head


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


def described(manifest: Manifest, name: str) -> ModelInfo:
    if not manifest.models[name].file or (info := model_info(manifest, name)) is None:
        raise SetupError(f"{name} has no `file` that this machine's CPU can run. Add its twin for the CPU as `file`.")
    return info


@contextlib.contextmanager
def running(manifest: Manifest, name: str, then: Mapping[str, str] = {}) -> Iterator[LocalChain]:
    """A model's chain, with a stream's `then`. Raises `InferenceError` if one of its models does not load."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def loaded(model: str) -> LocalModel:
            bundle = stack.enter_context(bundled(model, manifest.models[model]))
            return stack.enter_context(LocalModel(bundle, manifest.limits, manifest.node.state_dir))

        chain = resolve(name, manifest.models.get, loaded, then)
        for each in chain:
            LocalChain(each).verify()
        yield LocalChain(chain)
