import numpy as np
import pytest

import inferd
from inferd.evaluation import head
from inferd.evaluation.head import head_file, teach


def examples(seed, each, classes=6, width=64, apart=0.35):
    """Classes that are close together, beside a few directions in which all vary widely, as light and pose do."""
    world = np.random.default_rng(seed)
    centres, nuisances = world.normal(0, apart, (classes, width)) + 3, world.normal(0, 1, (3, width))
    generator, numbers = np.random.default_rng([seed, each]), np.repeat(np.arange(classes), each)
    noise = generator.normal(0, 1, (len(numbers), width)) + generator.normal(0, 1, (len(numbers), 3)) @ nuisances
    return (centres[numbers] + noise).astype(np.float32), numbers


@pytest.mark.parametrize("seed", range(5))
def test_it_beats_the_nearest_centroid_and_knows_how_good_it_is(seed):
    (taught, classes), (fresh, truths) = examples(seed, 10), examples(seed, 200)
    head, held_out = teach(taught, classes)
    centroids = np.array([taught[classes == number].mean(0) for number in range(6)])
    nearest = np.linalg.norm(fresh[:, None] - centroids, axis=2).argmin(1)
    accuracy = (head.logits(fresh).argmax(1) == truths).mean()
    assert accuracy > (nearest == truths).mean()
    assert (held_out.argmax(1) == classes).mean() == pytest.approx(accuracy, abs=0.17)


def test_its_scores_on_new_examples_are_as_high_as_it_is_right():
    scores, right = [], []
    for seed in range(10):  # sixty examples alone tell a head's accuracy only to about 0.13
        fresh, truths = examples(seed, 200)
        logits = teach(*examples(seed, 10))[0].logits(fresh)
        scores.append(np.exp(logits.max(1) - np.logaddexp.reduce(logits, axis=1)))
        right.append(logits.argmax(1) == truths)
    assert np.mean(scores) == pytest.approx(np.mean(right), abs=0.08)


def test_classes_that_do_not_differ_score_as_chance_does():
    embeddings, classes = examples(0, 20, apart=0)
    held_out = teach(embeddings, classes)[1]
    assert (held_out.argmax(1) == classes).mean() < 0.3 and held_out.max() < 0.5


@pytest.mark.parametrize("each", [2, 3, 25])
def test_the_file_gives_the_heads_probabilities_under_its_labels(tmp_path, each):
    embeddings, classes = examples(1, each, classes=3)
    head, labels = teach(embeddings, classes)[0], ["2 euro", "Küche", "1"]
    (tmp_path / "head.tflite").write_bytes(head_file(head, labels))
    expected = np.exp(head.logits(embeddings[:1])[0])
    with inferd.load(tmp_path / "head.tflite") as model:
        scores = {each["label"]: each["score"] for each in model.infer(embeddings[:1])["classes"]}
    assert scores == pytest.approx(dict(zip(labels, expected / expected.sum(), strict=True)), abs=1e-3)


@pytest.mark.parametrize("count", [12, 90])
def test_the_weights_are_those_of_the_shrunk_covariance_with_few_examples_or_many(count):
    random, classes = np.random.default_rng(count), np.arange(count) % 3
    unit = head._unit(random.normal(size=(3, 30))[classes] + random.normal(size=(count, 30)) * np.geomspace(0.1, 3, 30))
    centroids = np.array([unit[classes == number].mean(0) for number in range(3)])
    scatter = (unit - centroids[classes]).T @ (unit - centroids[classes])
    sphere = 0.8 * np.trace(scatter) / 30
    expected = (centroids - centroids.mean(0)) @ np.linalg.inv(0.2 * scatter + sphere * np.eye(30)) * sphere
    assert head._fit(unit, classes).weights == pytest.approx(expected)
