"""The passes in order, and the verdict on what they make. Run on a file, it writes the artifact to stdout."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from inferd.files.onnx_weights import ONNX_MAGIC
from inferd.formats.description import POST_PROCESS_OPERATOR
from inferd.optimize import maps, onnx, tflite, trial
from inferd.optimize.artifact import CutHead, MainModel, Maps, PostProcess, RewriteOptions, Size, Verdict, pack
from inferd.optimize.canvases import as_difference, sizes_for
from inferd.optimize.channels import convolve_before_enlarging, split_weights
from inferd.optimize.dynamic import float_convolutions
from inferd.optimize.graph import Declined, Graph
from inferd.optimize.narrow import pair_outputs
from inferd.optimize.post_process import cut_post_process
from inferd.optimize.resizing import Factor, fixed, resize
from inferd.optimize.respelling import respell
from inferd.optimize.shared_weights import SharedWeights
from inferd.optimize.signed import to_int8
from inferd.optimize.simplify import convert_by_table, join_depthwise, join_slices, pair_pixels, pool_by_mean
from inferd.optimize.spectra import spectrum_by_products
from inferd.optimize.trial import Probe, Variant

_PASSES = {
    "tflite": (spectrum_by_products, to_int8, join_depthwise, join_slices, pair_pixels, pair_outputs, pool_by_mean),
    "onnx": (float_convolutions, split_weights, convolve_before_enlarging),
}
_MARGIN = 1.08  # far enough above the noise that a verdict does not flip from one machine to its twin
_QUICK_TOLERANCE = 0.01  # of the outputs' spread. Sums that never saturate give 0


def rewrite(model: bytes, options: RewriteOptions = RewriteOptions()) -> bytes:  # noqa: B008
    """The artifact for a model file."""
    try:
        return pack(*_rewritten(model, options))
    except Declined as reason:
        return pack(Verdict(declined=str(reason)))
    except MemoryError:
        raise
    except Exception as error:  # noqa: BLE001 - the runtimes' errors have no base class of their own
        return pack(Verdict(declined=f"the runtime refuses its rewrite: {error!s:.300}"))


def _rewritten(model: bytes, options: RewriteOptions) -> tuple[Verdict, bytes]:
    original = (
        onnx.read(model, options.shapes)
        if model[4:8] != b"TFL3" and model.startswith(ONNX_MAGIC)
        else tflite.read(model)
    )
    graph = original.part(original.inputs, original.outputs)
    if any(isinstance(each.options, bytes) and each.name != POST_PROCESS_OPERATOR for each in graph.operators):
        raise Declined("it has custom operators")
    passes = [step.__name__ for step in _PASSES[graph.format] if step(graph)]
    graph, probes = graph.part(graph.inputs, graph.outputs), trial.probes(original, options.span)
    main, head = _cut(graph, options, probes[0])
    if passes:
        trial.check_agreement(original, main if isinstance(head, Maps) else graph, probes)
    if graph.format == "tflite" and convert_by_table(main):  # last, since the others know a conversion as one operator
        passes.append(convert_by_table.__name__)
    passes += ["respell"] * bool(graph.format == "onnx" and respell(model)) + ["cut_tail"] * bool(head)
    stored = main.stored()
    runner, variant = _fastest(original, main, head, stored, options, probes)
    if not passes and runner == graph.format:
        raise Declined("there is nothing to gain")
    bare = Variant(original, model=model)
    speedup, models = trial.speedup(bare, variant, probes[0]), {head.size if isinstance(head, Maps) else (0, 0): stored}
    if options.letterboxed and isinstance(head, Maps) and speedup > 0.9:
        with suppress(Exception):
            models |= _canvases(main, head, stored, probes[0])
    if (
        speedup < (0.9 if isinstance(head, PostProcess) else _MARGIN) and len(models) == 1
    ):  # which finds more in a crowd
        raise Declined(f"its rewrite runs at {speedup:.2f} times its speed on this CPU, which is not worth it")
    verdict = Verdict(passes=passes, speedup=speedup, runner=runner, head=head)
    if runner == "onnx" and not _is_quantized(main):
        weights = SharedWeights()
        mains = [MainModel(size, weights.taken_from(each), 0, 0, b"") for size, each in models.items()]
        trial.check_head(
            Variant(main, model=stored), Variant(main, model=mains[0].before, weights=weights.data), None, probes[0]
        )
        return replace(verdict, mains=mains, shares_weights=True), bytes(weights.data)
    return replace(verdict, mains=[as_difference(size, each, stored) for size, each in models.items()]), stored


def _is_quantized(graph: Graph) -> bool:
    if graph.format == "onnx":
        return any("QUANTIZE" in each.kind for each in graph.operators)
    return any(graph.tensors[index].scales for index in graph.used())


def _cut(graph: Graph, options: RewriteOptions, probe: Probe) -> tuple[Graph, CutHead | None]:
    """The main model, and what follows it."""
    if cut := cut_post_process(graph):
        trial.check_head(Variant(graph), Variant(*cut), cut[1], probe)
        return cut
    if options.prunes or options.letterboxed:
        whole = Variant(graph)
        with suppress(Declined):
            for main, head in maps.cuts(graph, options.prunes, lambda part: Variant(part)(probe)):
                with suppress(Exception):
                    trial.check_head(whole, Variant(main, head), head, probe)
                    for few in head.few:
                        trial.check_pruning(graph, main, replace(head, few=[few]), probe)
                    return main, head
    return graph, None


def _fastest(
    original: Graph, main: Graph, head: CutHead | None, stored: bytes, options: RewriteOptions, probes: list[Probe]
) -> tuple[str, Variant]:
    """The runner for the main model. Without VNNI, ONNX Runtime's quick 8-bit sums saturate, but not in every model."""
    usual = Variant(main, head, model=stored)
    quantized = _is_quantized(main)
    if main.format == "onnx" if quantized else options.openvino:
        runner, tolerance = ("onnx_quick", _QUICK_TOLERANCE) if quantized else ("openvino", trial.TOLERANCE)
        with suppress(Exception):
            other = Variant(main, head, runner, stored)
            faster = trial.speedup(usual, other, probes[0]) >= _MARGIN
            if faster and trial.disagreement(original, main, probes, runner) <= tolerance:
                return runner, other
    return main.format, usual


def _canvases(main: Graph, head: Maps, stored: bytes, probe: Probe) -> dict[Size, bytes]:
    stride = head.size[0] // min(main.cells(index)[0] for index in main.outputs)
    whole, picture, canvases = Variant(main, model=stored), main.inputs[0], {}
    for size in sizes_for(head.size, max(stride, 32)):
        smaller, shape = main.part(main.inputs, main.outputs), [*fixed(main.shape(picture))]
        for axis, old, new in zip(maps.picture_axes(main), head.size, size, strict=True):
            shape[axis] = (Factor(old, new),)
        if resize(smaller, {picture: tuple(shape)}):
            raise Declined("it has values for each cell")
        model = smaller.stored()
        trial.check_canvas(whole, Variant(smaller, model=model), main, probe, smaller.shape(picture))
        canvases[size] = model
    return canvases


if __name__ == "__main__":
    signal.alarm(60)  # should the worker that waits for it be killed
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # the runtime may print
        answer.write(rewrite(Path(sys.argv[1]).read_bytes(), msgspec.json.decode(sys.argv[2], type=RewriteOptions)))
