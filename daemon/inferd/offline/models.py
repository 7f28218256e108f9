"""A manifest's models in this process, on the CPU, for the commands that need no broker."""

import contextlib
import functools
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TypeVar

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
from inferd.runtimes import memory
from inferd.util.free_memory import free_bytes

T = TypeVar("T")
_FILES_A_THREAD = 8  # fewer do not pay for loading a copy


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
def running(manifest: Manifest, name: str, then: Mapping[str, str] | None = None) -> Iterator[LocalChain]:
    """A model's chain, with a stream's `then`. Raises `InferenceError` if one of its models does not load."""
    with contextlib.ExitStack() as stack:
        yield _chain(manifest, name, then, _bundles(manifest, stack), stack)


def _bundles(manifest: Manifest, stack: contextlib.ExitStack) -> Callable[[str], Bundle]:
    return functools.cache(lambda model: stack.enter_context(bundled(model, manifest.models[model])))


def _chain(
    manifest: Manifest,
    name: str,
    then: Mapping[str, str] | None,
    bundle: Callable[[str], Bundle],
    stack: contextlib.ExitStack,
) -> LocalChain:
    @functools.cache
    def loaded(model: str) -> LocalModel:
        return stack.enter_context(LocalModel(bundle(model), manifest.limits, manifest.node.state_dir))

    chain = resolve(name, manifest.models.get, loaded, then)
    for each in chain:
        LocalChain(each).verify()
    return LocalChain(chain)


@contextlib.contextmanager
def on_every_core(
    manifest: Manifest, name: str, work: Callable[[LocalChain, Path], T], files: Sequence[Path]
) -> Iterator[Iterator[T]]:
    """What `work` gives for each file, in order. Each thread has a copy of the chain, as far as memory allows."""
    with contextlib.ExitStack() as stack:
        bundle, before = _bundles(manifest, stack), memory.resident_bytes()
        idle = SimpleQueue[LocalChain]()
        idle.put(_chain(manifest, name, None, bundle, stack))
        affordable = free_bytes() // (4 * max(memory.resident_bytes() - before, 1))
        threads = max(1, min(len(os.sched_getaffinity(0)), len(files) // _FILES_A_THREAD, affordable))

        def run(path: Path) -> T:
            try:
                chain = idle.get_nowait()
            except Empty:
                chain = _chain(manifest, name, None, bundle, stack)
            try:
                return work(chain, path)
            finally:
                idle.put(chain)

        def in_order(pool: ThreadPoolExecutor) -> Iterator[T]:
            ahead = deque(pool.submit(run, path) for path in files[: 4 * threads])
            for path in files[4 * threads :]:
                yield ahead.popleft().result()
                ahead.append(pool.submit(run, path))
            yield from (future.result() for future in ahead)

        pool = ThreadPoolExecutor(threads)
        try:
            yield in_order(pool) if threads > 1 else map(run, files)
        finally:
            pool.shutdown(cancel_futures=True)
