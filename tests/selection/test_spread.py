"""Intervals of spread cells. `python -m tests.selection.test_spread 1000` prints coverage."""

import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

from raysearch.evaluation.spread import spread
from raysearch.selection.bootstrap import draw, interval
from raysearch.selection.estimates import estimate_accuracies, mce_of_hits
from raysearch.selection.outcomes import Hits
from raysearch.spec.corruptions import BENCHMARK, SEVERITIES

CASES = {
    "30 of 400": (30, 400, None, 1),
    "4 of 1,000": (4, 1000, None, 1),
    "100 of 300": (100, 300, None, 1),
    "uneven classes": (20, 300, (0.7, 0.2, 0.1), 1),
    "groups of 5": (30, 400, None, 5),
}
"""The images in a cell and in the split, the classes' shares if accuracy is balanced, and a group's size."""
TRUE = np.array([[0.9 - 0.08 * level + 0.004 * name for level in SEVERITIES] for name in range(15)])
GAIN = 0.03


def answers(random, images, size, group=1):
    """For two models: each corruption's cells, as packed bits with their windows."""
    windows = spread(BENCHMARK, SEVERITIES, images, size)
    difficulty = 0.85 * random.standard_normal(size // group).repeat(group)
    for truth in (TRUE, TRUE + GAIN):
        skill = difficulty + 0.3 * random.standard_normal(size // group).repeat(group)
        cells = {name: [] for name in BENCHMARK}
        for (name, level), window in windows.items():
            luck = np.sqrt(1 - 0.85**2 - 0.3**2) * random.standard_normal(images)
            right = skill[window.positions(images)] + luck < ndtri(truth[BENCHMARK.index(name), level - 1])
            cells[name].append((np.packbits(right).tobytes(), window))
        yield cells


def covers(ends, truth):
    return np.mean((ends[0] <= truth) & (truth <= ends[1]))


def accuracy_coverage(case, runs):
    """Of an accuracy, and of the difference between two."""
    (images, size, shares, group), random = case, np.random.default_rng(0)
    classes = random.choice(len(shares), size, p=shares) if shares else None
    models = (model for _ in range(runs) for model in answers(random, images, size, group))
    hits = [Hits.spread([[cell for own in model.values() for cell in own]], images, ()) for model in models]
    draws = draw({"": dict(enumerate(hits))}, len(hits), classes, np.arange(size) // group)[""]
    differences = interval(draws.values[:, 1::2] - draws.values[:, ::2])
    return covers(draws.interval()[:, ::2], TRUE.mean()), covers(differences, GAIN)


def mce_coverage(case, runs):
    (images, size, _, group), random = case, np.random.default_rng(0)
    truth, ends = ((1 - TRUE.mean(1) - GAIN) / (1 - TRUE.mean(1))).mean(), []
    for _ in range(runs):
        models = list(answers(random, images, size, group))
        hits = {
            name: {at: Hits.spread([own[name]], images, ()) for at, own in enumerate(models)}
            for name in BENCHMARK
        }
        found = mce_of_hits(hits, 2, normalizer=0, groups=np.arange(size) // group)[1].score
        ends += [] if np.isnan(found.low) else [(found.low, found.high)]
    return len(ends) / runs, covers(np.array(ends).T, truth) if ends else np.nan


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_accuracies_and_their_differences_are_covered(name):
    assert min(accuracy_coverage(CASES[name], 1000)) >= 0.93


@pytest.mark.exhaustive
def test_an_mce_is_covered():
    given, covered = mce_coverage(CASES["30 of 400"], 600)
    assert given > 0.9 and covered >= 0.93


def test_the_cells_take_turns_through_the_split():
    windows = spread(["fog", "snow"], [1, 2], 4, 10)
    taken = [window.positions(4).tolist() for window in windows.values()]
    assert taken == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 0, 1], [2, 3, 4, 5]]
    assert windows["fog", 2].ranges(4) == [(8, 10), (0, 2)]
    assert spread(["fog", "snow"], [1, 2], 10, 10) == {}


def test_a_balanced_accuracy_pools_the_cells_of_each_class():
    right = [[1, 1, 0], [1, 0, 0]]  # Of the images 0, 1, 2 and then 3, 0, 1.
    bits = [np.packbits(own).tobytes() for own in right]
    rows = pd.DataFrame({"trial_id": "a", "total": 3, "bits": bits, "start": [0, 3], "pool": 4})
    overall = estimate_accuracies({"": rows}, [["a"]], None)[""][0]
    balanced = estimate_accuracies({"": rows}, [["a"]], None, np.array([0, 0, 0, 1]))[""][0]
    assert (overall.score.value, balanced.score.value) == pytest.approx((3 / 6, (2 / 5 + 1) / 2))


if __name__ == "__main__":
    for title, each in CASES.items():
        print(title, accuracy_coverage(each, int(sys.argv[1])), mce_coverage(each, int(sys.argv[1]) // 5))
