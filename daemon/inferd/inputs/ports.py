"""A model's tensors as callers see them: public names, signatures, and the state that stays inside."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from inferd.core.model_info import Quantization, Signature, TensorInfo
from inferd.errors import bad_request, excerpt, model_error
from inferd.formats.description import Description, SignatureDef, Tensor
from inferd.inputs.tensors import DTYPES
from inferd.manifest.models import ModelSpec, OutputSpec
from inferd.protocol.requests import Given, Request
from inferd.util.spelling import suggestion

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Port:
    info: TensorInfo  # as callers see it
    position: int  # among the graph's tensors that carry no state
    tensor: Tensor
    requantized: bool = False


@dataclass(frozen=True, slots=True)
class Ports:
    """One side of a graph."""

    side: str
    ports: tuple[Port, ...]
    aliases: dict[str, Port] = field(default_factory=dict)

    def find(self, key: str | int) -> Port:
        """By name or by position."""
        for port in self.ports:
            if port.info.name == key:
                return port
        if isinstance(key, str) and key in self.aliases:
            return self.aliases[key]
        for position, port in enumerate(self.ports):
            if key in (position, str(position)):
                return port
        hint = suggestion(str(key), [port.info.name for port in self.ports])
        raise bad_request(f"the model has no {self.side} {excerpt(key)}. {hint}")

    def match(self, given: list[T] | dict[str, T]) -> list[tuple[Port, T]]:
        """Pair a request's inputs with their ports. A map may leave some out."""
        if isinstance(given, list):
            if len(given) != len(self.ports):
                raise bad_request(f"the model takes {self}, but {len(given)} came. Give `inputs` one entry for each.")
            return list(zip(self.ports, given, strict=True))
        pairs = [(self.find(key), value) for key, value in given.items()]
        if len({port.position for port, _ in pairs}) < len(pairs):
            raise bad_request(f"`inputs` names one tensor twice. The model takes {self}.")
        return pairs

    def infos(self) -> tuple[TensorInfo, ...]:
        return tuple(port.info for port in self.ports)

    def __str__(self) -> str:
        listing = ", ".join(f"`{info.name}` {info.dtype} {list(info.shape)}" for info in self.infos())
        return f"{len(self.ports)} {self.side}{'s' * (len(self.ports) != 1)} ({listing})"


@dataclass(frozen=True, slots=True)
class View:
    inputs: Ports
    outputs: Ports
    signature: str | None = None  # None when it runs the main graph


class PortMap:
    def __init__(self, file: Description, spec: ModelSpec) -> None:
        self._file, self._spec = file, spec
        self._main = {key: signature for key, signature in file.signatures.items() if signature.subgraph == 0}
        for tensor in (*file.inputs, *file.outputs):
            if tensor.dtype not in DTYPES:
                raise model_error(f"tensor `{tensor.name}` is {tensor.dtype}. inferd takes: {', '.join(DTYPES)}.")
        # Positions among all of the main graph's tensors.
        self.state = {
            self._place("inputs", fed, "state"): self._place("outputs", out, "state")
            for out, fed in (spec.state or {}).items()
        }
        self.open_inputs = [place for place in range(len(file.inputs)) if place not in self.state]
        self.open_outputs = [
            place
            for place, tensor in enumerate(file.outputs)
            if place not in self.state.values() and not _is_variable(tensor.name)
        ]
        self._check_state()
        self.main = View(self._inputs(), self._outputs())
        self._views = {key: self._signature(key, signature) for key, signature in file.signatures.items()}

    def view(self, signature: str | None) -> View:
        if signature is None:
            return self.main
        if signature not in self._views:
            hint = suggestion(signature, list(self._views))
            raise bad_request(f"the model has no signature {excerpt(signature)}. {hint}")
        return self._views[signature]

    def signatures(self) -> dict[str, Signature]:
        return {key: Signature(view.inputs.infos(), view.outputs.infos()) for key, view in self._views.items()}

    def _aliases(self, side: str) -> dict[str, int]:
        """The main graph's tensor indexes, by the names that its signatures give them."""
        return {name: tensor.index for each in self._main.values() for name, tensor in getattr(each, side).items()}

    def _place(self, side: str, wanted: str | int, key: str) -> int:
        tensors: Sequence[Tensor] = getattr(self._file, side)
        names, indexes = [tensor.name for tensor in tensors], [tensor.index for tensor in tensors]
        if wanted in names:
            return names.index(str(wanted))
        if (index := self._aliases(side).get(str(wanted))) in indexes:
            return indexes.index(index)
        if str(wanted) in map(str, range(len(tensors))):
            return int(wanted)
        raise model_error(
            f"`{key}` names {excerpt(wanted)}, which is none of the model's {side}. {suggestion(str(wanted), names)}"
        )

    def _check_state(self) -> None:
        if len(self.state) < len(self._spec.state or ()):
            raise model_error("`state` feeds one input from two outputs. Remove one.")
        for fed, out in self.state.items():
            source, target = self._file.outputs[out], self._file.inputs[fed]
            if source.dtype != target.dtype or source.shape not in ((), target.shape):
                raise model_error(
                    f"`state` cannot feed `{source.name}`, {source}, to `{target.name}`, {target}. "
                    "Pair tensors that match."
                )

    def _position(self, side: str, places: list[int], wanted: str | int) -> int:
        place = self._place(side, wanted, side)
        if place not in places:
            raise model_error(f"`{side}` names {excerpt(wanted)}, which carries state and is never shown. Remove it.")
        return places.index(place)

    def _inputs(self) -> Ports:
        given = self._spec.inputs or {}
        names = {self._position("inputs", self.open_inputs, entry.tensor): name for name, entry in given.items()}
        if len(names) < len(given):
            raise model_error("`inputs` gives one tensor two names. Remove one.")
        tensors = [self._file.inputs[place] for place in self.open_inputs]
        if any(each.name in given for at, each in enumerate(tensors) if at not in names):
            raise model_error("`inputs` gives a tensor another tensor's name. Choose a different one.")
        return self._ports("inputs", [Port(each.info(names.get(at)), at, each) for at, each in enumerate(tensors)])

    def _outputs(self) -> Ports:
        tensors = [self._file.outputs[place] for place in self.open_outputs]
        if not self._spec.outputs:
            return self._ports("outputs", [Port(tensor.info(), at, tensor) for at, tensor in enumerate(tensors)])
        ports = []
        for name, entry in self._spec.outputs.items():
            at = self._position("outputs", self.open_outputs, entry.tensor)
            ports.append(Port(_public_output(name, entry, tensors[at]), at, tensors[at], entry.dtype is not None))
        return self._ports("outputs", ports)

    def _ports(self, side: str, ports: list[Port]) -> Ports:
        seen: set[str] = set()
        for at, port in enumerate(ports):  # a file may leave names out, or repeat them
            if not port.info.name or port.info.name in seen:
                ports[at] = Port(replace(port.info, name=str(at)), port.position, port.tensor)
            seen.add(port.info.name)
        by_index = {port.tensor.index: port for port in ports}
        aliases = {name: by_index[index] for name, index in self._aliases(side).items() if index in by_index}
        return Ports(side[:-1], tuple(ports), aliases)

    def _signature(self, key: str, signature: SignatureDef) -> View:
        if key in self._main:
            inputs = self.main.inputs if self._spec.inputs else _renamed(self.main.inputs, signature.inputs)
            outputs = self.main.outputs if self._spec.outputs else _renamed(self.main.outputs, signature.outputs)
            return View(inputs, outputs)
        sides = [
            tuple(
                Port(tensor.info(name), at, tensor)
                for at, (name, tensor) in enumerate(side.items())
                if tensor.dtype in DTYPES and not _is_variable(name) and not _is_variable(tensor.name)
            )
            for side in (signature.inputs, signature.outputs)
        ]
        return View(Ports("input", sides[0]), Ports("output", sides[1]), key)


def _is_variable(name: str) -> bool:
    return name.partition(":")[0].endswith("_variable_output")


def _renamed(main: Ports, names: dict[str, Tensor]) -> Ports:
    by_index = {port.tensor.index: port for port in main.ports}
    shown = ((name, by_index.get(tensor.index)) for name, tensor in names.items() if not _is_variable(name))
    return Ports(
        main.side, tuple(Port(port.tensor.info(name), port.position, port.tensor) for name, port in shown if port)
    )


def _public_output(name: str, entry: OutputSpec, tensor: Tensor) -> TensorInfo:
    if entry.dtype is None and entry.scale is None:
        return tensor.info(name)
    if not (entry.dtype and entry.scale and entry.scale > 0 and 0 <= entry.zero_point <= 255):
        raise model_error(
            f"to requantise output `{name}`, give `dtype: uint8`, a `scale` above 0 and a `zero_point` of 0 to 255."
        )
    if tensor.dtype == "string":
        raise model_error(f"output `{name}` holds strings, which cannot be requantised. Remove its `dtype`.")
    return replace(tensor.info(name), dtype=entry.dtype, quantization=Quantization(entry.scale, entry.zero_point))


def own_tensors(infos: Sequence[TensorInfo], request: Request) -> list[Given]:
    """What a request brings for a task that has no graph, in the order of `infos`."""
    tensors = (Tensor(name=info.name, dtype=info.dtype, shape=info.shape) for info in infos)
    side = Ports("input", tuple(Port(tensor.info(), at, tensor) for at, tensor in enumerate(tensors)))
    given = {port.position: value for port, value in side.match(request.inputs or {})}
    if len(given) < len(infos):
        raise bad_request(f"the model takes {side}. Send them as `inputs`.")
    return [given[position] for position in range(len(infos))]
