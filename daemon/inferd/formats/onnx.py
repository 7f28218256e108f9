"""Describes an `.onnx` file. Field numbers are those of onnx.proto."""

import json
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from inferd.errors import InferenceError, excerpt, model_error
from inferd.files.onnx_weights import with_weights
from inferd.files.protobuf import DAMAGE, ProtoMessage
from inferd.formats.description import LEAST_PATCH, SCORE_PER_LOGIT, Description, RfDetrNotes, Tensor, real_span
from inferd.formats.onnx_graph import DTYPES, OnnxGraph, OnnxNode
from inferd.formats.ultralytics import from_properties

_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
_FITTERS = ("skl2onnx", "onnxmltools")
_CLASSIFIERS = ("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")
_MOVERS = ("Identity", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten")
_PASS_THROUGH = (*_MOVERS, "Cast", "QuantizeLinear", "DequantizeLinear")
_SUMS = ("Add", "Sub", "Mul", "Div")
_ROLES = {
    **dict.fromkeys(("Softmax", "Sigmoid"), "probabilities"),
    **dict.fromkeys(("GlobalAveragePool", "AveragePool", "ReduceMean", "LpNormalization"), "pooled"),
}


def read(data: bytes, name: str) -> Description:
    try:
        model = ProtoMessage(data)
        if not model.has(7):
            raise model_error(f"{name} is a protocol buffer but no whole ONNX model; export it as .onnx or .tflite")
        return _describe(model, name)
    except InferenceError:
        raise
    except DAMAGE as error:
        raise model_error(f"{name} is a damaged or incomplete ONNX model; copy or download it again") from error


def _describe(model: ProtoMessage, name: str) -> Description:
    graph = OnnxGraph(model.message(7))
    nodes = [*graph.every_node()]
    for function in model.messages(25):
        nodes += map(OnnxNode, function.messages(7))
    _check_self_contained(model, nodes, name)
    if not model.has(8):  # the operator sets follow the graph, so a download can end just before them
        raise ValueError("no operator set")
    # Old exporters list the weights as inputs too.
    inputs = [each for each in graph.message.messages(11) if each.text(1) not in graph.initializers]
    properties = {entry.text(1): entry.text(2) for entry in model.messages(14)}
    notes, rf_detr = from_properties(properties), _rf_detr_notes(properties)
    names = notes.get("names", rf_detr and (rf_detr.class_id_to_name or None))
    outputs = tuple(_output(graph, _tensor(each, at)) for at, each in enumerate(graph.message.messages(12)))
    characters = properties.get("character", "")
    if characters and (len(outputs) != 1 or len(outputs[0].shape) in (1, 2)):  # no steps, so they name its classes
        names, characters = names or characters.splitlines(), ""
    own_domains = {*_STANDARD_DOMAINS, *(function.text(10) for function in model.messages(25))}
    return Description(
        format="onnx",
        inputs=tuple(_input(graph, _tensor(each, at)) for at, each in enumerate(inputs)),
        outputs=outputs,
        operator_names=frozenset(_plain(node.operator) for node in nodes),
        custom_operators=tuple(sorted({f"{n.domain}.{n.operator}" for n in nodes if n.domain not in own_domains})),
        producer=model.text(2),
        fitted=model.text(2).lower() in _FITTERS,
        quantized=any("Quantize" in node.operator or node.operator.startswith("QLinear") for node in nodes),
        tensor_count=len(graph.makers) + len(inputs),
        ultralytics=notes,
        rf_detr=rf_detr,
        characters=characters,
        patches=any(
            _plain(node.operator) == "Conv" and min(node.attribute("strides").integers(8), default=1) >= LEAST_PATCH
            for node in nodes
        ),
        packed={} if names is None else {"metadata.json": json.dumps({"names": names}).encode()},
    )


def _rf_detr_notes(properties: dict[str, str]) -> RfDetrNotes | None:
    try:
        return msgspec.json.decode(properties.get("rfdetr_inference", "null"), type=RfDetrNotes | None)
    except msgspec.DecodeError:
        return None


def _check_self_contained(model: ProtoMessage, nodes: list[OnnxNode], name: str) -> None:
    def refuse(place: dict[str, str]) -> NoReturn:
        raise model_error(
            f"{name} takes its weights from {excerpt(place.get('location', ''))}, which is outside its bundle. "
            "Give the model by its path, with that file beside it, or save it without external data"
        )

    with_weights(model.data, refuse)
    for node in nodes:
        if node.operator == "EPContext" and node.attribute("embed_mode").integers(3) not in ([], [1]):
            raise model_error(f"{name} names a compiled file outside its bundle; compile it with `embed_mode` 1")


def _plain(operator: str) -> str:
    """A quantised operator by the name of the float one."""
    return operator.removeprefix("QLinear").removesuffix("Integer")


def _tensor(value: ProtoMessage, index: int) -> Tensor:
    kind = value.message(2)
    tensor = kind.message(1)
    sizes = [axis.integer(1) for axis in tensor.message(2).messages(1)]
    return Tensor(
        name=value.text(1),
        dtype=DTYPES.get(tensor.integer(1), "unknown") if kind.has(1) else "a sequence or a map",
        shape=tuple(max(size, 1) for size in sizes),
        index=index,
        dynamic=tuple(axis for axis, size in enumerate(sizes) if size <= 0),
    )


def _input(graph: OnnxGraph, tensor: Tensor) -> Tensor:
    if tensor.dtype == "float16" and len(tensor.shape) == 4:
        return replace(tensor, dtype="float32")  # so that it takes pictures. The executor narrows it
    name = tensor.name
    for _ in graph.nodes:  # a bound, should a damaged graph hold a loop
        readers = [node for node in graph.readers[name] if node.operator != "Shape"]
        if not readers or any(node.operator != readers[0].operator or node.inputs[0] != name for node in readers):
            break
        if readers[0].operator in _SUMS:
            return replace(tensor, rescaled=True)
        if readers[0].operator not in _MOVERS:
            return _with_steps(graph, tensor, readers[0], "DequantizeLinear", "QuantizeLinear")
        name = readers[0].outputs[0]
    return tensor


def _with_steps(graph: OnnxGraph, tensor: Tensor, node: OnnxNode, if_stored: str, if_real: str) -> Tensor:
    """The tensor with its quantisation, or its span, if the node beside it converts it."""
    if node.operator not in (if_stored, if_real) or (found := graph.quantization(node)) is None:
        return tensor
    if node.operator == if_stored:
        return replace(tensor, quantization=found[0]) if "int" in tensor.dtype else tensor
    return replace(tensor, span=real_span(*found))


def _output(graph: OnnxGraph, tensor: Tensor) -> Tensor:
    name, converted, tensor = tensor.name, False, replace(tensor, step=_step(graph, tensor.name))
    for _ in graph.nodes:
        maker = graph.makers.get(name)
        if maker is None:
            break
        if maker.operator == "ZipMap":
            return _from_maps(tensor, maker)
        if tensor.name == "probabilities" and len(tensor.shape) == 2 and (names := _class_names(graph)):
            shape = (1, len(names)) if 1 in tensor.dynamic else tensor.shape
            return replace(tensor, shape=shape, dynamic=tensor.dynamic[:1], names=names, role="probabilities")
        if maker.operator not in _PASS_THROUGH:
            return replace(tensor, role=_ROLES.get(_plain(maker.operator)))
        if not converted and maker.operator not in _MOVERS:
            tensor, converted = _with_steps(graph, tensor, maker, "QuantizeLinear", "DequantizeLinear"), True
        name = maker.inputs[0]
    return tensor


def _step(graph: OnnxGraph, name: str) -> float:
    coarsest, seen, waiting = 0.0, set(), [(name, 1.0)]
    while waiting:
        name, slope = waiting.pop()
        if name in seen or (maker := graph.makers.get(name)) is None:
            continue
        seen.add(name)
        if maker.operator == "DequantizeLinear" and (found := graph.quantization(maker)):
            coarsest = max(coarsest, found[0].scale * slope)
        if maker.operator in (*_PASS_THROUGH, "Concat", "Sigmoid"):
            slope *= SCORE_PER_LOGIT if maker.operator == "Sigmoid" else 1
            waiting += ((source, slope) for source in maker.inputs[: None if maker.operator == "Concat" else 1])
    return coarsest


def _from_maps(tensor: Tensor, zip_map: OnnxNode) -> Tensor:
    """scikit-learn gives a map from class to score for each row. Callers see a row of scores."""
    keys = _classes_of(zip_map)
    shape = 1, len(keys)
    return replace(tensor, dtype="float32", shape=shape, dynamic=(0,), keys=keys, names=keys, role="probabilities")


def _class_names(graph: OnnxGraph) -> tuple[int | str, ...]:
    """Of a fitted classifier that gives no maps. One that is spelt out in plain operators has them as a constant."""
    for node in reversed(graph.nodes):
        if node.operator in _CLASSIFIERS:
            return _classes_of(node)
        if node.operator == "ArrayFeatureExtractor" and (listed := graph.constant(node.inputs[0])):
            return (*listed.texts(6), *listed.integers(5), *listed.integers(7))
    return ()


def _classes_of(node: OnnxNode) -> tuple[int | str, ...]:
    numbers = (*node.attribute("classlabels_int64s").integers(8), *node.attribute("classlabels_ints").integers(8))
    return (*numbers, *node.attribute("classlabels_strings").texts(9))
