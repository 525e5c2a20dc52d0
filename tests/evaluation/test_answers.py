"""Calibration and confusions, against plain loops over known probabilities."""

import json

import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix

from raysearch.evaluation.answers import CELL_KEPT, Answers, calibration_error, pooled, reject_threshold
from raysearch.measure.scoring import on_shared_images
from raysearch.store.records import Score
from raysearch.tasks.runtime import task_runtime


def plain_ece(confidence, right):
    inside = [(confidence > low / 15) & (confidence <= (low + 1) / 15) for low in range(15)]
    return sum(own.mean() * abs(right[own].mean() - confidence[own].mean()) for own in inside if own.any())


def measured(probabilities, labels):
    batch = (torch.zeros(len(labels), 1, 1, 1, dtype=torch.uint8), torch.from_numpy(labels))
    logits, task = torch.from_numpy(probabilities).log(), task_runtime("classification")
    (result,) = on_shared_images([lambda images: logits], [batch], {"": False}, task)
    return Answers.read(Score(evaluation_id="", kind="", settings={}, **result))


def test_ece_and_confusions_equal_an_independent_computation():
    random = np.random.default_rng(0)
    probabilities = random.dirichlet([0.3] * 5, 3000)
    labels = np.array([random.choice(5, p=0.7 * own + 0.06) for own in probabilities])
    confidence, predicted = probabilities.max(1), probabilities.argmax(1)

    answers = measured(probabilities, labels)
    halves = [measured(probabilities[part], labels[part]).bins for part in (slice(1000), slice(1000, None))]

    expected = pytest.approx(plain_ece(confidence, predicted == labels), abs=1e-6)
    assert calibration_error(answers.bins) == expected and calibration_error(pooled(halves)) == expected
    matrix = confusion_matrix(labels, predicted)
    wrong = {(a, b, matrix[a, b]) for a in range(5) for b in range(5) if a != b}
    assert set(answers.confusions.tolist()) == wrong
    assert answers.first["predicted"].tolist() == predicted[:CELL_KEPT].tolist()


def test_a_model_that_is_90_percent_sure_and_60_percent_right_is_30_points_off():
    answers = measured(np.tile([0.9, 0.1], (10, 1)), np.array([0] * 6 + [1] * 4))
    assert calibration_error(answers.bins) == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("right", "expected"),
    [([0, 0, 1, 1, 1, 1], 0.61), ([0, 1, 1, 1, 1, 1], 0.51), ([1] * 6, 0), ([1, 1, 1, 1, 1, 0], None)],
)
def test_the_threshold_is_the_lowest_that_halves_the_errors(right, expected):
    confidence = np.array([0.505, 0.605, 0.7, 0.8, 0.9, 1])
    assert reject_threshold(Answers.of(np.ones(6, int), np.array(right), confidence, 0).bins) == expected


def test_a_cell_of_imagenets_size_is_stored_in_a_few_kilobytes():
    random = np.random.default_rng(0)
    answers = Answers.of(*random.integers(0, 1000, (2, 50_000)), random.random(50_000), CELL_KEPT)
    assert answers.bins["total"].sum() == 50_000 and len(json.dumps(answers.packed())) < 25_000
