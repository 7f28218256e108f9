"""Freezing a model's settings and files under one id.

The files are copied to anonymous memory, so a worker started a month from now loads the same bytes whatever has
happened on disk. Other processes of the same user read them through /proc.
"""

import errno
import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from inferd.core.bundles import Bundle, BundledFile
from inferd.errors import model_error
from inferd.files.onnx_weights import ONNX_MAGIC, read_whole
from inferd.manifest.models import FILE_KEYS, ModelSpec
from inferd.util.memory_file import memory_file


def open_bundle(name: str, spec: ModelSpec, contents: Mapping[str, bytes] | None = None) -> Bundle:
    """Freeze a model. `contents` stands in for files, by manifest key. Pair with `close_bundle`."""
    files: dict[str, BundledFile] = {}
    check_inputs: list[BundledFile] = []
    try:
        for key in FILE_KEYS:
            if isinstance(source := getattr(spec, key), str):
                files[key] = _freeze(key, source, (contents or {}).get(key))
        check_inputs.extend(_freeze("checks", check.input, None) for check in spec.checks)
        derived = _shared_path(memory_file("inferd-derived")) if "file" in files else ""
    except BaseException as error:
        _close(*files.values(), *check_inputs)
        if isinstance(error, OSError):
            fix = "Serve fewer models, or raise the limit on open files."
            raise model_error(f"cannot hold its files: {error.strerror}. {fix}") from None
        raise
    checks = [replace(check, input=file.sha256) for check, file in zip(spec.checks, check_inputs, strict=True)]
    settings = replace(spec, checks=checks, **{key: file.sha256 for key, file in files.items()})
    identity = hashlib.sha256(msgspec.json.encode([name, settings])).hexdigest()[:16]
    return Bundle(identity, name, spec, files, tuple(check_inputs), derived)


def close_bundle(bundle: Bundle) -> None:
    _close(*bundle.files.values(), *bundle.check_inputs)
    if bundle.derived:
        os.close(int(Path(bundle.derived).name))


def _shared_path(descriptor: int) -> str:
    return f"/proc/{os.getpid()}/fd/{descriptor}"


def _close(*files: BundledFile) -> None:
    for file in files:
        os.close(int(Path(file.path).name))


def _freeze(key: str, source: str, content: bytes | None) -> BundledFile:
    with os.fdopen(memory_file("inferd-model"), "w+b") as copy:
        if content is not None:
            copy.write(content)
        else:
            try:
                with Path(source).open("rb") as original:
                    if key == "file" and original.peek(1).startswith(ONNX_MAGIC):
                        copy.write(read_whole(source))
                    else:
                        shutil.copyfileobj(original, copy)
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    raise
                raise model_error(
                    f"cannot read {source}: {error.strerror}. Correct `{key}`, or make the file readable by inferd."
                ) from None
        copy.seek(0)
        digest = hashlib.file_digest(copy, "sha256").hexdigest()
        return BundledFile(source, _shared_path(os.dup(copy.fileno())), digest)
