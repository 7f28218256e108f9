"""Small models that are about their tensors, and the bare interpreter to compare inferd with."""

import io

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tests.support.tflite_graph import Graph

# The real models that the plain runtime cannot run, and what the refusal of each must name.
UNRUNNABLE = {"audio_preprocessor_int8": "SignalRfft", "multi_add_flex": "FlexAddV2", "_edgetpu": "edgetpu-custom-op"}


def identity(dtype="float32", shape=(1, 4), quant=None):
    graph = Graph()
    graph.output(graph.input("x", shape, dtype, quant))
    return graph


def sum_and_product(shape=(1, 2)):
    graph = Graph()
    b, a = graph.input("serving_b:0", shape), graph.input("serving_a:0", shape)
    total = graph.output(graph.op("ADD", [a, b], shape), "Call:0")
    product = graph.output(graph.op("MUL", [a, b], shape), "Call:1")
    graph.signature("both", {"a": a, "b": b}, {"product": product, "sum": total})
    other = Graph(graph)
    a, b = other.input("sub_a:0", [-1]), other.input("sub_b:0", [-1])
    other.signature("sub", {"a": a, "b": b}, {"difference": other.output(other.op("SUB", [a, b], [-1]), "Call:2")})
    return graph


def running_total():
    """y = x + before, and `after` is y again, to be fed back to `before`."""
    graph = Graph()
    before, x = graph.input("before", [1, 2]), graph.input("x", [1, 2])
    graph.output(graph.op("ADD", [x, before], [1, 2]), "after")
    graph.output(graph.op("ADD", [x, before], [1, 2]), "y")
    return graph


def tiler():
    """The size of its output follows from the value of `times`."""
    graph = Graph()
    graph.output(graph.op("TILE", [graph.input("x", [4]), graph.input("times", [1], "int32")], [-1]), "y")
    return graph


def spreader():
    """Each row of [-1, 1] becomes a megabyte inside, and one value again."""
    graph = Graph()
    wide = graph.op("ADD", [graph.input("x", [-1, 1]), graph.constant(np.zeros((1, 1 << 18)))], [-1, 1 << 18])
    graph.output(graph.op("REDUCE_MAX", [wide, graph.constant([1], "int32")], [-1]), "y")
    return graph


def table(rows, scales):
    graph = Graph()
    graph.constant(rows, "uint8")
    graph.constant(np.reshape(scales, (-1, 1)))
    return graph


def npy(array, **options):
    file = io.BytesIO()
    np.save(file, array, **options)
    return file.getvalue()


def bare(path):
    interpreter = Interpreter(model_path=str(path))
    interpreter.allocate_tensors()
    return interpreter


def bare_run(interpreter, inputs):
    for detail, values in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], values)
    interpreter.invoke()
    return {detail["name"]: interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()}


def random_inputs(interpreter, seed=0):
    random = np.random.default_rng(seed)

    def values(dtype, shape):
        if dtype.kind in "SO":
            return np.full(shape, b"word")
        if dtype.kind == "f":
            return np.asarray(random.random(shape) + (np.prod(shape) == 1), dtype)  # a lone value may be a count
        if dtype.kind == "b" or dtype.itemsize > 2:  # wide integers are ids and counts
            return np.asarray(
                random.integers(0 if dtype.kind == "b" else 1, 2 if dtype.kind == "b" else 4, shape), dtype
            )
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)

    return [values(np.dtype(detail["dtype"]), tuple(detail["shape"])) for detail in interpreter.get_input_details()]


def assert_same(outputs, expected):
    assert list(outputs) == list(expected)
    for name, values in expected.items():
        strings = values.dtype.kind in "SO"
        np.testing.assert_array_equal(
            outputs[name].astype("S") if strings else outputs[name], values, strict=not strings
        )
