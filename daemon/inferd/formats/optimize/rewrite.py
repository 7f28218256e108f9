"""The passes in order, and the verdict on what they make. Run on a file, it writes the artifact to stdout."""

import os
import signal
import sys
from pathlib import Path

from inferd.formats.description import POST_PROCESS_OPERATOR
from inferd.formats.optimize import trial
from inferd.formats.optimize.artifact import Verdict, pack
from inferd.formats.optimize.graph import Declined, read, write
from inferd.formats.optimize.pruning import cut_tail
from inferd.formats.optimize.signed import to_int8
from inferd.formats.optimize.simplify import convert_by_table, join_depthwise, pair_pixels, pool_by_mean

_PASSES = (to_int8, join_depthwise, pair_pixels, pool_by_mean)
_MARGIN = 1.08  # far enough above the noise that a verdict does not flip from one machine to its twin


def rewrite(model: bytes) -> bytes:
    """The artifact for a model file."""
    try:
        return pack(*_rewritten(model))
    except Declined as reason:
        return pack(Verdict(declined=str(reason)))


def _rewritten(model: bytes) -> tuple[Verdict, bytes]:
    original, graph = read(model), read(model)
    if any(isinstance(each.options, bytes) and each.name != POST_PROCESS_OPERATOR for each in graph.operators):
        raise Declined("it has custom operators")
    passes = [step.__name__ for step in _PASSES if step(graph)]
    graph = graph.part(graph.inputs, graph.outputs)
    main, head = cut_tail(graph)
    if convert_by_table(main):  # last, since the other passes know a conversion as one operator
        passes.append(convert_by_table.__name__)
    if not passes and not head:
        raise Declined("there is nothing to gain")
    probes, rewritten = trial.probes(original), write(main)
    try:
        variant = trial.Variant(rewritten, head)
        if passes:
            trial.check_agreement(original, graph, probes)
        if head:
            trial.check_head(trial.Variant(write(graph)), variant, head, probes[0])
        speedup = trial.speedup(trial.Variant(model), variant, probes[0])
    except (RuntimeError, ValueError) as error:
        raise Declined(f"the runtime refuses its rewrite: {error}") from None
    if speedup < _MARGIN:
        raise Declined(f"its rewrite runs at {speedup:.2f} times its speed on this CPU, which is not worth it")
    passes += [cut_tail.__name__] * bool(head)
    return Verdict(passes=passes, speedup=speedup, outputs=main.outputs, head=head), rewritten


if __name__ == "__main__":
    signal.alarm(60)  # should the worker that waits for it be killed
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # the runtime may print
        answer.write(rewrite(Path(sys.argv[1]).read_bytes()))
