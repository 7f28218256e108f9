"""A model of one subgraph, open for editing. Tensors keep their numbers through every change."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from inferd.core.model_info import Quantization

Array = NDArray[Any]


class Declined(Exception):
    """The model is to run as it is. The message says why."""


@dataclass
class GraphTensor:
    shape: tuple[int, ...]
    dtype: str
    scales: tuple[float, ...] = ()  # several for weights quantised along `axis`
    zero: int = 0
    axis: int = 0
    values: Array | None = None  # of a constant
    encoded: bytes | None = None  # of an ONNX constant, as its file has it

    @property
    def quantization(self) -> Quantization | None:
        return Quantization(self.scales[0], self.zero) if self.scales and "int" in self.dtype else None

    def real(self, values: Array) -> Array:
        return self.quantization.real(values) if self.quantization else values.astype(np.float32)

    def is_like(self, other: "GraphTensor") -> bool:
        """Whether the same bytes mean the same in both."""
        return (self.dtype, self.quantization) == (other.dtype, other.quantization)


@dataclass(eq=False)
class Operator:
    name: str
    inputs: list[int]  # -1 for one left out
    outputs: list[int]
    options: Any = None  # TFLite's object or a custom operator's bytes, or ONNX's node
    version: int = 1

    @property
    def kind(self) -> str:
        """Its name as both formats' names are compared."""
        return self.name.upper().replace("_", "").removeprefix("QLINEAR")


@dataclass
class Graph:
    """A subclass for each format knows how that spells things."""

    format: ClassVar[str] = ""
    planar: ClassVar[bool] = False  # its convolutions have channels first

    tensors: list[GraphTensor] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)  # each after those that it needs
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    any_size: bool = False  # it is to run on maps of other heights and widths too

    def add(self, tensor: GraphTensor) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def like(self, index: int, **changes: Any) -> int:
        return self.add(replace(self.tensors[index], **changes))

    def shape(self, index: int) -> tuple[int, ...]:
        return self.tensors[index].shape

    def integers(self, values: ArrayLike) -> int:
        return self.add(GraphTensor(np.shape(values), "int32", values=np.array(values, np.int32)))

    def floats(self, values: Array) -> int:
        return self.add(GraphTensor(values.shape, "float32", values=values.astype(np.float32, copy=False)))

    def reshape(self, source: int, target: int) -> Operator:
        return Operator("RESHAPE", [source, self.integers(self.tensors[target].shape)], [target])

    def constant(self, index: int) -> Array | None:
        return self.tensors[index].values if index >= 0 else None

    def named(self, *names: str) -> list[Operator]:
        return [operator for operator in self.operators if operator.name in names]

    def makers(self) -> dict[int, Operator]:
        return {index: operator for operator in self.operators for index in operator.outputs}

    def users(self) -> dict[int, list[Operator]]:
        users = defaultdict(list)
        for operator in self.operators:
            for index in dict.fromkeys(operator.inputs):
                users[index].append(operator)
        return users

    def swap(self, old: Operator, *new: Operator) -> None:
        place = self.operators.index(old)
        self.operators[place : place + 1] = new

    def part(self, inputs: Sequence[int], outputs: Sequence[int]) -> "Graph":
        """A copy of what it takes to get from `inputs` to `outputs`."""
        wanted, operators = set(outputs).difference(inputs), []
        for operator in reversed(self.operators):
            if wanted.intersection(operator.outputs):
                wanted.update(index for index in operator.inputs if index not in inputs)
                operators.append(replace(operator, inputs=[*operator.inputs], outputs=[*operator.outputs]))
        tensors = [copy.copy(tensor) for tensor in self.tensors]
        for index in inputs:
            tensors[index].values = tensors[index].encoded = None
        return replace(self, tensors=tensors, operators=operators[::-1], inputs=[*inputs], outputs=[*outputs])

    def used(self) -> set[int]:
        within = (index for operator in self.operators for index in (*operator.inputs, *operator.outputs))
        return {*self.inputs, *self.outputs, *within} - {-1}

    def computed(self) -> set[int]:
        """The tensors that depend on the inputs."""
        found = set(self.inputs)
        for operator in self.operators:
            if found.intersection(operator.inputs):
                found.update(operator.outputs)
        return found

    def cells(self, index: int) -> tuple[int, ...]:
        """The height and width of a map."""
        return self.shape(index)[2:] if self.planar else self.shape(index)[1:3]

    def stored(self) -> bytes:
        """As a file."""
        raise NotImplementedError

    def permutation(self, transpose: Operator) -> list[int]:
        raise NotImplementedError

    def transposed(self, product: Operator) -> tuple[bool, bool]:
        """Whether each matrix is turned before they are multiplied."""
        return False, False

    def reach(self, conv: Operator) -> int | None:
        """How many cells away a value still counts. None if it strides or is dilated."""
        raise NotImplementedError

    def restate(self, operator: Operator) -> None:
        """Make an operator that names its output's shape name the new one."""
        raise NotImplementedError
