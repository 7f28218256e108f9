"""What a model file says of itself. A new format is a module and a line in `FORMATS`. No reader imports a runtime."""

from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from inferd.errors import excerpt, model_error
from inferd.files.hef import HEF_MAGIC
from inferd.files.onnx_weights import ONNX_MAGIC, read_whole
from inferd.formats.description import Description
from inferd.manifest.device_kinds import file_key


class Format(NamedTuple):
    kind: str  # of device, whose key in a model takes such a file
    misplaced: str  # what to say of one that is given under another key
    module: str  # defines `read(data, name)`
    magic: tuple[int, bytes]  # an offset, and the bytes there

    @property
    def file_key(self) -> str:
        return file_key(self.kind)


FORMATS = {
    "tflite": Format(
        "cpu",
        "is not compiled for the Edge TPU, so it would run on the CPU. "
        "Give it as `file`, and the output of edgetpu_compiler as `edgetpu_file`.",
        "inferd.formats.tflite",
        (4, b"TFL3"),
    ),
    "edgetpu": Format(
        "edgetpu",
        "is compiled for the Edge TPU (edgetpu-custom-op), and runs nowhere else. "
        "Give it as `edgetpu_file`, and the uncompiled model as `file` for the CPU.",
        "inferd.formats.tflite",
        (4, b"TFL3"),
    ),
    "onnx": Format(
        "cpu",
        "is an ONNX model, which no Edge TPU runs. Give it as `file`.",
        "inferd.formats.onnx",
        (0, ONNX_MAGIC),
    ),
    "hef": Format(
        "hailo",
        "is compiled for a Hailo, and runs nowhere else. "
        "Give it as `hailo_file`, and the model that it came from as `file` for the CPU.",
        "inferd.formats.hef",
        (0, HEF_MAGIC),
    ),
}

# The first bytes of files that are mistaken for a model, and what to say of each.
_IMPOSTORS: tuple[tuple[tuple[bytes, ...], str], ...] = (
    ((b"version https://git-lfs",), "a Git LFS pointer, not the model itself; fetch it with `git lfs pull`"),
    ((b"<",), "a web page, not a model; download the raw file instead"),
    ((b"pk\x03\x04",), "a zip archive (or a PyTorch or Keras model); unpack the .tflite or .onnx file, or export one"),
    ((b"\x1f\x8b",), "a gzip archive; unpack the .tflite or .onnx file from it"),
    ((b"\x89hdf",), "a Keras HDF5 model; convert it to TFLite"),
)


def read_model(path: str | Path) -> bytes:
    """A model file's bytes, or a `model_error` that says why not."""
    try:
        return read_whole(path)
    except FileNotFoundError:
        raise model_error(f"the model file {path} does not exist; check its path") from None
    except OSError as error:
        raise model_error(f"cannot read the model file {path}: {error.strerror}; check its path and rights") from None


def describe(data: bytes, name: str = "the model") -> Description:
    """Describe a model, which errors call `name`. Anything else is a `model_error`."""
    for _, _, module, (offset, magic) in FORMATS.values():
        if data.startswith(magic, offset):
            description: Description = import_module(module).read(data, name)
            return description
    raise model_error(f"{name} is {_impostor(data)}")


def _impostor(data: bytes) -> str:
    if not data:
        return "empty; copy or download it again"
    start = data[:256].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    known = (what for prefixes, what in _IMPOSTORS if start.startswith(prefixes))
    return next(known, f"not a TFLite model, nor ONNX: it starts with {excerpt(data[:12])}; give one of those")
