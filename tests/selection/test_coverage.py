"""A quick form of `simulations`, on the cases that are hardest to cover."""

import numpy as np
import pandas as pd
import pytest

from raysearch.selection.estimates import estimate_accuracies, mce_of_hits
from raysearch.selection.outcomes import Hits
from raysearch.spec.corruptions import BENCHMARK
from tests.selection.simulations import ACCURACIES, MCES, accuracy_coverage, mce_coverage

QUICK = [
    "0.3% against 1.5%, 100 images",
    "16 images",
    "100 classes of 1",
    "100 classes of 1.5",
    "classes of 300 and 2",
    "2 seeds",
    "3 seeds",
    "3 seeds, shared start",
]


@pytest.mark.parametrize("name", QUICK)
def test_accuracies_and_their_differences_are_covered(name):
    own, difference, _ = accuracy_coverage(ACCURACIES[name], 400)
    assert own >= 0.92 and difference >= 0.92


def test_a_three_seed_mce_is_covered():
    given, covered = mce_coverage(MCES["3 seeds, far apart"], 100)
    assert given == 1 and covered >= 0.92


def wrong(*counts):
    """A model whose seeds miss the first so many of 1,000 images."""
    return Hits((np.arange(1000) >= np.array(counts)[:, None]).astype(np.int16), 1)


def mce(baseline, model):
    return mce_of_hits({name: {0: baseline, 1: model} for name in BENCHMARK}, 2, normalizer=0)[1].score


def test_an_mce_of_seeds_far_apart_has_an_interval_of_their_order():
    own = mce(wrong(70, 100, 130), wrong(142, 90, 68))
    assert own.value == pytest.approx(1)
    assert 0.15 < own.low < 0.68 and 1.42 < own.high < 6


def test_an_mce_has_no_interval_if_its_divisor_is_a_few_images():
    own = mce(wrong(3), wrong(6))
    assert own.value == pytest.approx(2) and np.isnan(own.low)


def test_models_that_agree_on_every_image_may_differ_by_the_rule_of_three():
    rows = pd.DataFrame({"trial_id": ["a", "b"], "total": 100, "bits": bytes(13)})
    change = estimate_accuracies({"": rows}, [["a"], ["b"]], 0)[""][1].change
    assert (change.low, change.high) == pytest.approx((-0.03, 0.03), abs=0.004)


def test_what_a_seed_gives_both_models_cancels_whatever_the_order_of_their_trials():
    right = {"a0": 600, "a1": 700, "a2": 800, "b0": 820, "b1": 620, "b2": 720}
    seeds = {"a0": 5, "a1": 6, "a2": 7, "b0": 7, "b1": 5, "b2": 6}
    bits = [np.packbits(np.arange(1000) < count).tobytes() for count in right.values()]
    rows = pd.DataFrame({"trial_id": list(right), "total": 1000, "bits": bits})
    found = estimate_accuracies({"": rows}, [list(right)[:3], list(right)[3:]], 0, seeds=seeds)[""][1]
    assert found.score.high - found.score.low > 0.4
    assert 0.01 < found.change.low < 0.02 < found.change.high < 0.03
