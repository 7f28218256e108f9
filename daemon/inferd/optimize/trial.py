"""Runs a rewrite beside its original."""

import itertools
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from inferd.formats.description import POST_PROCESS_OPERATOR, POST_PROCESS_ROLES
from inferd.optimize.artifact import LEAST_FLOOR, CutHead, Maps, PostProcess
from inferd.optimize.graph import Array, Declined, Graph, GraphTensor
from inferd.optimize.stages import NO_FLOOR, open_head
from inferd.runtimes.stages import RUNNERS

# Rounding alone moves a deep quantised model's logits by a few hundredths of their spread; a fault, by most of it.
TOLERANCE = 0.2
# These hide differences, or make a leap of a small one, so what goes into them is compared instead.
_DECIDERS = (
    *("SOFTMAX", "LOGISTIC", "SIGMOID", "ARGMAX", "RESHAPE", "SQUEEZE", "IDENTITY", "TFLITEDETECTIONPOSTPROCESS"),
    *("QUANTIZE", "DEQUANTIZE", "QUANTIZELINEAR", "DEQUANTIZELINEAR"),
)
_LEAST_CORRELATION = 0.15  # a coarse map changes much with what lies round it. Cells that are mixed up give about 0
_CELLS_TRIED = 24
_USUAL_FLOOR = 0.5
_FEWEST_ROUNDS, _MOST_ROUNDS, _TIMING_S = 5, 41, 0.4
_CLEARLY = 0.95, 1.25  # slower and faster: more rounds would not change such a verdict

Probe = Sequence[Array]


class Variant:
    def __init__(
        self, graph: Graph, head: CutHead | None = None, runner: str = "", model: bytes = b"", **more: Any
    ) -> None:
        """`model` is the graph as it is stored, if that is at hand."""
        self._main = RUNNERS[runner or graph.format](model or graph.stored(), **more)
        self._head = open_head(head, graph.format) if head else None

    def __call__(self, probe: Probe, floor: float = NO_FLOOR) -> list[Array]:
        outputs = self._main(*probe)
        return [each.copy() for each in (self._head(outputs, floor) if self._head else outputs)]

    def seconds(self, probe: Probe) -> float:
        """Of CPU time, which other work on the machine hardly moves."""
        start = time.process_time()
        outputs = self._main(*probe)
        if self._head:
            self._head(outputs, _USUAL_FLOOR)
        return time.process_time() - start


def probes(graph: Graph, span: tuple[float, float] = (0, 1)) -> list[Probe]:
    """Patterns with detail at every scale, as photographs have."""
    generator = np.random.default_rng(0)
    return [[_pattern(graph.tensors[index], span, generator) for index in graph.inputs] for _ in range(3)]


def _pattern(tensor: GraphTensor, span: tuple[float, float], generator: np.random.Generator) -> Array:
    values = np.zeros(tensor.shape)
    for step in (2, 8, 16, 32, 64):
        steps = [step if size > 4 else 1 for size in tensor.shape]
        coarse = generator.normal(0, step**0.5, [size // by + 1 for size, by in zip(tensor.shape, steps, strict=True)])
        values += coarse[np.ix_(*(np.arange(size) // by for size, by in zip(tensor.shape, steps, strict=True)))]
    fractions = np.clip(0.5 + values / 56, 0, 1)
    low, high = {"uint8": (0, 255), "int8": (-128, 127), "float32": span}.get(tensor.dtype, (0, 1))
    return (low + fractions * (high - low)).astype(tensor.dtype)


def disagreement(original: Graph, rewritten: Graph, inputs: list[Probe], runner: str = "") -> float:
    """The worst error of the values that the outputs are decided from, as a share of their spread."""
    ours = rewritten.makers()
    evidence = (index for output in rewritten.outputs for index in _evidence(original, output))
    compared = sorted({index for index in evidence if index in ours and index in original.used()})
    sides = []
    for graph, its_runner in ((original, ""), (rewritten, runner)):
        variant = Variant(graph.part(graph.inputs, compared), runner=its_runner)
        runs = [variant(probe) for probe in inputs]
        sides.append([graph.tensors[i].real(np.stack(each)) for i, *each in zip(compared, *runs, strict=True)])
    steps = (max(original.tensors[index].scales, default=1e-6) for index in compared)
    return float(np.max([*map(_error, *sides, steps)], initial=0 if compared else math.inf))


def _error(theirs: Array, ours: Array, step: float = 1e-6) -> float:
    return math.sqrt(np.mean((theirs - ours) ** 2)) / float(theirs.std() + 2 * step)


def _evidence(graph: Graph, index: int) -> Iterator[int]:
    maker = graph.makers().get(index)
    if maker is None or maker.kind not in _DECIDERS:
        yield index
    else:
        for source in maker.inputs[: 2 if maker.name == POST_PROCESS_OPERATOR else 1]:
            yield from _evidence(graph, source)


def check_agreement(original: Graph, rewritten: Graph, inputs: list[Probe]) -> None:
    rounds_more = bool(original.named("ConvInteger"))  # each layer's input, by its largest value. The rewrite does not
    if not (error := disagreement(original, rewritten, inputs)) <= TOLERANCE * (1 + rounds_more):
        raise Declined(f"its rewrite disagrees with it, by {error:.0%} of the outputs' spread")


def check_head(whole: Variant, staged: Variant, head: CutHead | None, probe: Probe) -> None:
    """Cutting a model must change nothing."""
    sides = whole(probe), staged(probe)
    if isinstance(head, PostProcess):
        for outputs in sides:
            _blank_past_count(outputs, head)
    for theirs, ours in zip(*sides, strict=True):
        if (theirs.dtype, theirs.shape) != (ours.dtype, ours.shape) or not np.allclose(theirs, ours, atol=1e-4):
            raise Declined("its rewrite disagrees with it, when run in stages")


def check_pruning(whole: Graph, main: Graph, head: Maps, probe: Probe) -> None:
    """The rows of the best cells must be the whole model's, and those cells must be the ones with its best scores."""
    staged, maps, scores = Variant(main, head), Variant(main)(probe), []
    for place, level in zip(
        itertools.accumulate([0, *(1 + each.sources for each in head.levels)]), head.levels, strict=False
    ):
        logits = np.moveaxis(main.tensors[main.outputs[place]].real(maps[place]), 1 if head.planar else 3, 0)
        scores += logits[4 :: level.fields].max(0).ravel().tolist() if level.fields else logits.max(0).ravel().tolist()
    scores.sort(reverse=True)
    best = 1 / (1 + np.exp([-scores[0], -scores[min(_CELLS_TRIED, len(scores) - 1)]]))
    place = head.order.index(0)
    tensor = whole.tensors[whole.outputs[place]]
    theirs, ours = (tensor.real(run[place][0]) for run in (staged(probe), staged(probe, max(best[1], LEAST_FLOOR))))
    if theirs.shape[0] == ours.shape[0] and theirs.shape != ours.shape:
        theirs, ours = theirs.T, ours.T
    slack = max(tensor.scales, default=0) + 0.005
    holders = theirs[(np.abs(theirs[:, 4:] - best[0]) <= slack).any(1)]
    wanted = [row for row in holders if best[0] >= LEAST_FLOOR + slack]
    kept = [np.isclose(ours, row, 1e-4, 1e-4).all(1).any() for row in wanted]
    if not len(holders) or (wanted and not any(kept)):
        raise Declined("its rewrite disagrees with it, when run on few cells")


def check_canvas(whole: Variant, smaller: Variant, main: Graph, probe: Probe, shape: Sequence[int]) -> None:
    """Each map must vary from cell to cell as it does when padding fills the rest of the whole input."""
    padded, corner = np.full_like(probe[0], probe[0].mean()), tuple(map(slice, shape))
    padded[corner] = probe[0][corner]
    for theirs, ours in zip(whole([padded]), smaller([padded[corner].copy()]), strict=True):
        maps = theirs[tuple(map(slice, ours.shape))].astype(np.float32), ours.astype(np.float32)
        a, b = (each - each.mean((2, 3) if main.planar else (1, 2), keepdims=True) for each in maps)
        if not np.vdot(a, b) >= _LEAST_CORRELATION * np.linalg.norm(a) * np.linalg.norm(b):
            raise Declined("it disagrees with itself on a smaller canvas")


def _blank_past_count(outputs: list[Array], head: PostProcess) -> None:
    """The operator leaves those rows as it found them."""
    *lists, count = (outputs[head.order.index(place)] for place in range(len(POST_PROCESS_ROLES)))
    for rows in lists:
        rows[:, int(count.item()) :] = 0


def speedup(original: Variant, rewritten: Variant, probe: Probe) -> float:
    """The median over pairs of runs."""
    ratios: list[float] = []
    original(probe), rewritten.seconds(probe)
    enough = time.process_time() + _TIMING_S
    while len(ratios) < _FEWEST_ROUNDS or (len(ratios) < _MOST_ROUNDS and time.process_time() < enough):
        if len(ratios) >= _FEWEST_ROUNDS and not _CLEARLY[0] < statistics.median(ratios) < _CLEARLY[1]:
            break
        ratios.append(original.seconds(probe) / max(rewritten.seconds(probe), 1e-9))
    return statistics.median(ratios)
