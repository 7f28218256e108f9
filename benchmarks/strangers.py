"""How an open head treats strangers, beside a cosine threshold. Half of the classes are left out of teaching.

usage: python -m benchmarks.strangers MANIFEST MODEL FOLDER    (FOLDER holds a folder of pictures for each class)
"""

import sys
from pathlib import Path

import numpy as np

from inferd.core.jobs import Form, Submission
from inferd.evaluation.class_layouts import read_class_folders
from inferd.evaluation.head import reach_of, teach
from inferd.manifest.loader import load_manifest
from inferd.offline.models import running

DRAWS, THRESHOLDS = 20, (0.4, 0.5, 0.6, 0.7)


def embedded(manifest, name, samples):
    """Of each picture, or of its best find."""
    outcomes = []
    with running(load_manifest(Path(manifest)), name) as chain:
        for sample in samples:
            chain.submit(Submission(name, Form.FILE, sample.path.read_bytes(), outcomes.append))
    for sample, result in zip(samples, (outcome.result() for outcome in outcomes), strict=True):
        for found in result.get("detections", [{"then": result}])[:1]:
            yield sample.name, found["then"]["embedding"]


def guesses(taught, classes, fresh):
    """By each method, with -1 for `unknown`."""
    logits = teach(taught, classes)[0].logits(fresh)
    scores = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    scores /= 1 + np.exp(-reach_of(taught, classes)[0].margins(fresh))
    yield "head", np.where(scores.max(1) > 1 - scores.sum(1), scores.argmax(1), -1)
    cosines = fresh @ taught.T
    for least in THRESHOLDS:
        yield f"best cosine over {least}", np.where(cosines.max(1) >= least, classes[cosines.argmax(1)], -1)


def main(manifest, name, folder):
    names, vectors = zip(*embedded(manifest, name, read_class_folders(Path(folder)).samples), strict=True)
    unit, truth = vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.unique(names, return_inverse=True)[1]
    generator, count = np.random.default_rng(0), truth.max() + 1
    print(f"{len(unit)} pictures of {count} classes, as the mean of {DRAWS} draws")
    for each in (2, 5):
        shares = {}
        for _ in range(DRAWS):
            classes = generator.permutation(count)[truth]
            known, taught = classes < count // 2, np.zeros(len(unit), bool)
            for number in range(count // 2):
                taught[generator.choice(np.flatnonzero(classes == number), each, replace=False)] = True
            for method, guess in guesses(unit[taught], classes[taught], unit):
                own, right = guess[known & ~taught], classes[known & ~taught]
                row = (guess[~known] >= 0).mean(), (own < 0).mean(), ((own >= 0) & (own != right)).mean()
                shares.setdefault(method, []).append(row)
        for method, rows in shares.items():
            named, refused, wrong = np.mean(rows, axis=0)
            print(
                f"{each} taught, {method}: {named:.1%} of strangers named, {refused:.1%} refused, {wrong:.1%} misnamed"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
