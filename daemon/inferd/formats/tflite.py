"""Describes a `.tflite` file. Field numbers are those of TFLite's schema.fbs and metadata_schema.fbs."""

import io
import re
import zipfile
import zlib
from typing import Any

from flatbuffers import flexbuffers
from msgspec.structs import replace

from inferd.core.model_info import Quantization
from inferd.errors import model_error
from inferd.formats import describe as describe
from inferd.formats import read_model as read_model
from inferd.formats.description import (
    EDGETPU_OPERATOR,
    LEAST_PATCH,
    POST_PROCESS_OPERATOR,
    POST_PROCESS_ROLES,
    SCORE_PER_LOGIT,
    Constant,
    Description,
    SignatureDef,
    Tensor,
    TensorMetadata,
    real_span,
)
from inferd.formats.flat import DAMAGE, Table
from inferd.formats.ultralytics import from_packed

_DTYPES = dict(
    enumerate(
        "float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource variant "  # noqa: SIM905
        "uint32 uint16 int4 bfloat16".split()
    )
)
_RESOURCE = 13
_CUSTOM = 32
_ARG_MAX = 56
# Softmax and logistic; then average pool, mean and L2 normalisation.
_ROLES = {25: "probabilities", 14: "probabilities", 1: "pooled", 40: "pooled", 11: "pooled"}
_PASS_THROUGH = {6, 22, 43, 114}  # dequantize, reshape, squeeze, quantize
_DEQUANTIZE, _QUANTIZE = 6, 114
_CONV_2D, _CONCATENATION, _LOGISTIC = 3, 2, 14
_SUMS = {0, 18, 41, 42}  # add, multiply, subtract, divide
_MOVERS = {22, 39, 43}  # reshape, transpose, squeeze
# Operators whose later inputs give their output's size: pad, pad v2, mirror pad, both resizes, tile and broadcast.
_SIZED_BY_SETTINGS = {34, 60, 100, 23, 97, 69, 130}
# Any input may: sparse to dense, one-hot, fill, range, where, while, scatter, segment sum, and the two random ones.
_SIZED_BY_VALUES = {68, 85, 94, 96, 109, 119, 122, 125, 146, 148}
_NAMES = {
    3: "Conv",
    4: "Conv",
    9: "Gemm",
    14: "Sigmoid",
    25: "Softmax",
    23: "Resize",
    97: "Resize",
    47: "Exp",
    48: "TopK",
    _ARG_MAX: "ArgMax",
    131: "DFT",
    120: "NonMaxSuppression",
    121: "NonMaxSuppression",
}
MAX_PACKED_MB = 32
_PACKED_FILE = re.compile(rb"PK\x03\x04[\x0a\x14\x2d]\x00..[\x00\x08]\x00", re.DOTALL)  # too long to occur in weights
_CONTENTS = {1: "feature", 2: "image", 3: "boxes", 4: "audio"}
_NORMALIZATION = 1
_LABEL_FILES = (2, 3)  # labels along an axis, and labels of values


def read(data: bytes, name: str) -> Description:
    try:
        return _Flatbuffer(data).describe(name)
    except DAMAGE as error:
        raise model_error(f"{name} is a damaged or incomplete TFLite model; copy or download it again") from error


class _Flatbuffer:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._model = Table.root(memoryview(data))
        self._subgraphs = self._model.tables(2)
        self._tensors = [subgraph.tables(0) for subgraph in self._subgraphs]
        # Reading every buffer's bounds is what finds a file cut short.
        self._buffers = [self._bytes(buffer, 0, 1) for buffer in self._model.tables(4)]
        self._codes = [(max(code.number(0, "b"), code.number(3, "i")), code.text(1)) for code in self._model.tables(1)]
        self._operators = self._subgraphs[0].tables(3)
        self._makers = {index: operator for operator in self._operators for index in operator.numbers(2, "i")}

    def describe(self, name: str) -> Description:
        main = self._subgraphs[0]
        blocks = (self._buffers[m.number(1, "I")] for m in self._model.tables(6) if m.text(0) == "TFLITE_METADATA")
        input_notes, output_notes, custom_metadata = _metadata(next(blocks, memoryview(b"")))
        packed = _packed_files(self._data, name)
        used = {self._code(operator) for subgraph in self._subgraphs for operator in subgraph.tables(3)}
        every_tensor = [tensor for tensors in self._tensors for tensor in tensors]
        return Description(
            format="edgetpu" if (_CUSTOM, EDGETPU_OPERATOR) in used else "tflite",
            inputs=_annotated([self._input(index) for index in main.numbers(1, "i")], input_notes),
            outputs=_annotated([self._output(index) for index in main.numbers(2, "i")], output_notes),
            signatures={table.text(2): self._signature(table) for table in self._model.tables(7)},
            operators=frozenset(code for code, _ in used if code != _CUSTOM),
            grows=self._grows(),
            operator_names=frozenset(_NAMES[code] for code, _ in used if code in _NAMES),
            quantized=self._computes_in_integers(),
            custom_operators=tuple(sorted(custom for code, custom in used if code == _CUSTOM)),
            patches=self._has_patches(),
            cache_token=self._cache_token(),
            variables=sum(tensor.number(5, "?") for tensor in every_tensor),
            resources=sum(tensor.number(1, "b") == _RESOURCE for tensor in self._tensors[0]),
            tensor_count=len(self._tensors[0]),
            constants=() if self._operators else self._constants(),
            packed=packed,
            ultralytics=from_packed(packed),
            custom_metadata=custom_metadata,
        )

    def _grows(self) -> bool:
        for subgraph, tensors in zip(self._subgraphs, self._tensors, strict=True):
            for operator in subgraph.tables(3):
                code = self._code(operator)[0]
                settings = operator.numbers(1, "i")[1:] if code in _SIZED_BY_SETTINGS else ()
                if code in _SIZED_BY_VALUES or not all(self._buffers[tensors[at].number(2, "I")] for at in settings):
                    return True
        return False

    def _computes_in_integers(self) -> bool:
        heavy = (operator for operator in self._operators if _NAMES.get(self._code(operator)[0]) in ("Conv", "Gemm"))
        return any("int" in self._tensor(0, operator.numbers(1, "i")[0]).dtype for operator in heavy)

    def _bytes(self, table: Table, inline: int, outside: int) -> memoryview:
        """Bytes kept in a vector or, in a very large model, at an offset past the flatbuffer."""
        offset, size = table.number(outside, "Q"), table.number(outside + 1, "Q")
        if offset <= 1:
            return table.blob(inline)
        if offset + size > len(self._data):
            raise ValueError("a buffer lies past the end")
        return memoryview(self._data)[offset : offset + size]

    def _code(self, operator: Table) -> tuple[int, str]:
        return self._codes[operator.number(0, "I")]

    def _custom(self, name: str) -> Table | None:
        return next((operator for operator in self._operators if self._code(operator)[1] == name), None)

    def _options(self, operator: Table) -> dict[str, Any]:
        """The whole numbers among a custom operator's options."""
        options = flexbuffers.GetRoot(bytes(self._bytes(operator, 5, 9))).AsMap
        return {key: options[key].AsInt for key in ("num_classes", "max_detections", "max_classes_per_detection")}

    def _tensor(self, subgraph: int, index: int) -> Tensor:
        table = self._tensors[subgraph][index]
        quantization = table.table(4)
        scales, zeros = (quantization.numbers(2, "f"), quantization.numbers(3, "q")) if quantization else ((), ())
        dtype = _DTYPES.get(table.number(1, "b"), "unknown")
        quantized = len(scales) == 1 and scales[0] > 0 and "int" in dtype
        return Tensor(
            name=table.text(3),
            dtype=dtype,
            shape=table.numbers(0, "i"),
            quantization=Quantization(scales[0], zeros[0] if zeros else 0) if quantized else None,
            index=index,
            dynamic=tuple(axis for axis, size in enumerate(table.numbers(7, "i")) if size < 0),
        )

    def _span(self, index: int) -> tuple[float, float] | None:
        stored = self._tensor(0, index)
        return real_span(stored.quantization, stored.dtype) if stored.quantization else None

    def _input(self, index: int) -> Tensor:
        tensor = self._tensor(0, index)
        for operator in self._operators if tensor.dtype == "float32" else ():  # they are in the order of running
            if index in operator.numbers(1, "i"):
                if (code := self._code(operator)[0]) != _QUANTIZE and code not in _MOVERS:
                    return replace(tensor, rescaled=code in _SUMS)
                index = operator.numbers(2, "i")[0]
                if code == _QUANTIZE:
                    return replace(tensor, span=self._span(index))
        return tensor

    def _output_span(self, index: int) -> tuple[float, float] | None:
        for operator in reversed(self._operators):
            if index in operator.numbers(2, "i"):
                code = self._code(operator)[0]
                if code != _DEQUANTIZE and code not in _MOVERS:
                    break
                index = operator.numbers(1, "i")[0]
                if code == _DEQUANTIZE:
                    return self._span(index)
        return None

    def _step(self, index: int) -> float:
        coarsest, slopes = 0.0, {index: 1.0}
        for operator in reversed(self._operators):
            if (slope := slopes.get(next(iter(operator.numbers(2, "i")), -1))) is None:
                continue
            if (code := self._code(operator)[0]) in (*_PASS_THROUGH, *_MOVERS, _CONCATENATION, _LOGISTIC):
                sources = operator.numbers(1, "i")[: None if code == _CONCATENATION else 1]
                slopes |= dict.fromkeys(sources, slope * (SCORE_PER_LOGIT if code == _LOGISTIC else 1))
        for source, slope in slopes.items():
            if quantization := self._tensor(0, source).quantization:
                coarsest = max(coarsest, quantization.scale * slope)
        return coarsest

    def _has_patches(self) -> bool:
        weights = (each.numbers(1, "i")[1] for each in self._operators if self._code(each)[0] == _CONV_2D)
        return any(min(self._tensors[0][index].numbers(0, "i")[1:3], default=0) >= LEAST_PATCH for index in weights)

    def _output(self, index: int) -> Tensor:
        tensor = replace(self._tensor(0, index), span=self._output_span(index), step=self._step(index))
        for _ in self._operators:  # a bound, should a damaged graph hold a loop
            maker = self._makers.get(index)
            if maker is None:
                break
            code, custom = self._code(maker)
            if custom == POST_PROCESS_OPERATOR:
                # Older converters leave these shapes out.
                options = self._options(maker)
                rows = options["max_detections"] * options["max_classes_per_detection"]
                place = maker.numbers(2, "i").index(index)
                shape = ((1, rows, 4), (1, rows), (1, rows), (1,))[place]
                role = POST_PROCESS_ROLES[place]
                return replace(tensor, shape=tensor.shape or shape, role=role, classes=options["num_classes"])
            if code == _ARG_MAX:
                scores = self._tensor(0, maker.numbers(1, "i")[0]).shape
                return replace(tensor, classes=scores[-1] if scores and scores[:-1] == tensor.shape else None)
            if code not in _PASS_THROUGH:
                return replace(tensor, role=_ROLES.get(code))
            index = maker.numbers(1, "i")[0]
        return tensor

    def _signature(self, table: Table) -> SignatureDef:
        subgraph = table.number(4, "I")
        inputs, outputs = (
            {entry.text(0): self._tensor(subgraph, entry.number(1, "I")) for entry in table.tables(side)}
            for side in (0, 1)
        )
        return SignatureDef(subgraph=subgraph, inputs=inputs, outputs=outputs)

    def _constants(self) -> tuple[Constant, ...]:
        buffers = ((index, table.number(2, "I")) for index, table in enumerate(self._tensors[0]))
        stored = ((index, self._buffers[buffer]) for index, buffer in buffers if buffer < len(self._buffers))
        return tuple(Constant(self._tensor(0, index), data) for index, data in stored if data)

    def _cache_token(self) -> int:
        """The token of the parameters that the compiler chose to keep on the chip; 0 if it cannot be told."""
        operator = self._custom(EDGETPU_OPERATOR)
        if operator is None:
            return 0
        try:
            entry = flexbuffers.GetRoot(bytes(self._bytes(operator, 5, 9))).AsMap["4"]
            package = Table.root(memoryview(entry.AsBlob if entry.IsBlob else entry.AsStringBytes))
            executables = Table.root(package.blob(1)).blobs(0)
            return max(Table.root(executable).number(14, "Q") for executable in executables)
        except DAMAGE:
            return 0  # the layout is the compiler's own, and only libedgetpu may reject it


def _annotated(tensors: list[Tensor], notes: list[TensorMetadata]) -> tuple[Tensor, ...]:
    if len(notes) != len(tensors):
        return tuple(tensors)
    return tuple(replace(tensor, metadata=note) for tensor, note in zip(tensors, notes, strict=True))


def _metadata(data: memoryview) -> tuple[list[TensorMetadata], list[TensorMetadata], dict[str, bytes]]:
    """The metadata of the inputs and of the outputs, each in the interpreter's order, and the custom blocks."""
    for subgraph in Table.root(data).tables(3) if bytes(data[4:8]) == b"M001" else ():
        inputs, outputs = ([_notes(table) for table in subgraph.tables(side)] for side in (2, 3))
        return inputs, outputs, {table.text(0): bytes(table.blob(1)) for table in subgraph.tables(9)}
    return [], [], {}


def _notes(table: Table) -> TensorMetadata:
    content = table.table(3)
    kind = _CONTENTS.get(content.number(0, "B")) if content else None
    audio = content.table(1) if content and kind == "audio" else None
    normalization = next((unit.table(1) for unit in table.tables(4) if unit.number(0, "B") == _NORMALIZATION), None)
    return TensorMetadata(
        name=table.text(0),
        content=kind,
        mean=normalization.numbers(0, "f") if normalization else (),
        std=normalization.numbers(1, "f") if normalization else (),
        sample_rate_hz=(audio.number(0, "I") or None) if audio else None,
        channels=(audio.number(1, "I") or None) if audio else None,
        # Any later ones are translations.
        label_file=next((file.text(0) for file in table.tables(6) if file.number(2, "b") in _LABEL_FILES), None),
    )


def _packed_files(data: bytes, name: str) -> dict[str, bytes]:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except (zipfile.BadZipFile, NotImplementedError):
        if _PACKED_FILE.search(data, max(0, len(data) - (MAX_PACKED_MB << 20))):
            raise ValueError("its packed files are cut short") from None
        return {}
    with archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_PACKED_MB << 20:
            raise model_error(f"the files packed in {name} come to more than {MAX_PACKED_MB} MB; pack only its labels")
        try:
            return {entry.filename: archive.read(entry) for entry in archive.infolist()}
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
            raise ValueError("a packed file cannot be read") from error
