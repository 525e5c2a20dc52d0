import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, norm

from raysearch.selection.bootstrap import draw, interval
from raysearch.selection.estimates import estimate_accuracies, estimate_mce
from raysearch.selection.outcomes import Hits
from raysearch.selection.uncertainty import bootstrap_configurations, configurations
from raysearch.spec.corruptions import BENCHMARK
from raysearch.spec.search import Selection

SIMULATIONS = 2000
NO_LABELS = pd.DataFrame(columns=["split", "image", "label"])


def answers(random, skill, difficulty, seeds=1, seed_noise=0.0):
    """Seeds × images. Models agree on which images are hard, as real ones do."""
    luck = 0.5 * random.standard_normal((seeds, len(difficulty)))
    return difficulty + luck < skill + seed_noise * random.standard_normal((seeds, 1))


def truth(skill, seed_noise=0.0):
    return norm.cdf(skill / np.sqrt(1.25 + seed_noise**2))


def outcome(trial_id, measure, right, cell=""):
    key = {"trial_id": trial_id, "split": "validation", "measure": measure, "cell": cell}
    return key | {"total": len(right), "bits": np.packbits(right).tobytes()}


def tables(models):
    """`trials` and `outcomes` from {(family, config_id): (clean, noisy)}, each of seeds × images."""
    trials, outcomes = [], []
    for (family, config_id), (clean, noisy) in models.items():
        for seed, pair in enumerate(zip(np.atleast_2d(clean), np.atleast_2d(noisy), strict=True)):
            key = {"trial_id": f"{family}{config_id}-{seed}", "family": family, "config_id": config_id}
            scores = {"clean_accuracy": pair[0].mean(), "gaussian_accuracy": pair[1].mean()}
            trials.append(key | scores | {"status": "completed"})
            outcomes += map(outcome, [key["trial_id"]] * 2, ("clean", "gaussian"), pair)
    return pd.DataFrame(trials), pd.DataFrame(outcomes)


def first(right, images=400):
    return np.arange(images) < right


def table_of(models, z):
    found = configurations(*tables(models), NO_LABELS, Selection(min_clean_accuracy=z))
    return found.set_index("config_id")


@pytest.mark.parametrize(("seeds", "seed_noise"), [(1, 0), (3, 0), (3, 0.05), (3, 0.3)])
@pytest.mark.slow
def test_intervals_cover_the_truth(seeds, seed_noise):
    # Each configuration is one simulation, with images and seeds of its own.
    random, models = np.random.default_rng(seeds), {}
    for index in range(SIMULATIONS):
        difficulty, shift = random.standard_normal(500), seed_noise * random.standard_normal((seeds, 1))
        models["f", index] = [answers(random, skill + shift, difficulty, seeds) for skill in (1.2, 0.0)]
    found = table_of(models, 0.5)
    clean, noisy = truth(1.2, seed_noise), truth(0.0, seed_noise)
    scores = {"clean_accuracy": clean, "gaussian_accuracy": noisy, "relative_robustness": noisy - clean}
    covered = {
        score: ((found[f"{score}_low"] <= true) & (true <= found[f"{score}_high"])).mean()
        for score, true in scores.items()
    }
    assert all(0.93 <= share <= 0.97 for share in covered.values()), covered


def test_class_mean_intervals_cover_the_truth():
    random, classes = np.random.default_rng(0), np.repeat([0, 1, 2], [300, 60, 40])
    accuracy = np.array([0.9, 0.6, 0.5])
    right = random.random((SIMULATIONS, 1, len(classes))) < accuracy[classes]
    hits = {index: Hits(own.astype(np.int16), 1) for index, own in enumerate(right)}
    low, high = draw({"clean": hits}, SIMULATIONS, classes)["clean"].interval()
    assert 0.93 <= ((low <= accuracy.mean()) & (accuracy.mean() <= high)).mean() <= 0.97


def test_paired_differences_cover_the_truth():
    random, hits = np.random.default_rng(0), {"model": {}, "baseline": {}}
    for index in range(SIMULATIONS):
        difficulty = random.standard_normal(500)
        for name, skill in (("model", 1.0), ("baseline", 1.2)):
            hits[name][index] = Hits(answers(random, skill, difficulty).astype(np.int16), 1)
    draws = draw(hits, SIMULATIONS)
    low, high = interval(draws["model"].values - draws["baseline"].values)
    true = truth(1.0) - truth(1.2)
    assert 0.93 <= ((low <= true) & (true <= high)).mean() <= 0.97


@pytest.mark.parametrize("seeds", [1, 3])
def test_alike_configurations_win_half_the_time(seeds):
    random, models = np.random.default_rng(0), {}
    for index in range(300):
        difficulty = random.standard_normal(300)
        for name in "ab":
            models[f"f{index}", name] = [answers(random, s, difficulty, seeds, 0.05) for s in (1.2, 0.0)]
    wins = table_of(models, truth(1.2))["win_probability"]
    assert wins["a"].mean() == pytest.approx(0.5, abs=0.05)  # Three standard errors.
    assert wins["a"].to_numpy() + wins["b"].to_numpy() == pytest.approx(1)


def test_exact_twins_share_the_win_and_the_lower_id_is_picked():
    found = table_of({("f", name): (first(360), first(200)) for name in "cab"}, 0.9)
    assert list(found["win_probability"]) == pytest.approx([1 / 3] * 3)
    assert found["outcome"].to_dict() == {"c": "tied", "a": "picked", "b": "tied"}


def test_a_relative_z_moves_with_the_baseline_in_every_draw():
    models = {("baseline", "b"): (first(360), first(80)), ("f", "same"): (first(360), first(200))}
    assert table_of(models, "baseline")["meets_minimum_probability"]["same"] == 1
    assert table_of(models, 0.9)["meets_minimum_probability"]["same"] == pytest.approx(0.5, abs=0.06)


def test_a_configuration_in_two_families_is_not_its_own_rival():
    strong = (first(360), first(300))
    trials, outcomes = tables({("f", "x"): strong, ("g", "x"): strong, ("g", "y"): (first(360), first(10))})
    found = bootstrap_configurations(trials, outcomes, NO_LABELS, Selection(min_clean_accuracy=0.5))
    assert list(found["overall_probability"]) == [1, 1, 0]


def test_every_loser_has_a_reason():
    scores = {"picked": (360, 200), "less_robust": (360, 100), "below_minimum": (200, 190)}
    scores |= dict.fromkeys(("diverged", "failed", "pruned", "ineligible"), (390, 390))
    trials, outcomes = tables({("f", name): (first(a), first(b)) for name, (a, b) in scores.items()})
    stopped = trials["config_id"].isin(["diverged", "failed", "pruned"])
    trials = trials.assign(status=trials["config_id"].where(stopped, "completed"))
    trials["eligible"] = trials["config_id"] != "ineligible"

    found = configurations(trials, outcomes, NO_LABELS, Selection(min_clean_accuracy=0.8))

    assert list(found["outcome"]) == list(scores)
    assert list(found["win_probability"].notna()) == [True] * 3 + [False] * 4
    assert configurations(trials, outcomes, NO_LABELS, Selection())["outcome"][0] == "no_baseline"


def test_chances_are_null_without_outcomes():
    trials, outcomes = tables({("f", name): (first(360), first(200)) for name in "ab"})
    found = configurations(trials, outcomes[:2], NO_LABELS, Selection(min_clean_accuracy=0.8))
    assert list(found["clean_accuracy_low"].notna()) == [True, False]
    assert found["win_probability"].isna().all()


def test_balanced_accuracy_does_not_reward_answering_the_largest_class():
    labels = pd.DataFrame({"split": "validation", "image": range(400), "label": (~first(360)).astype(int)})
    trials, outcomes = tables({("f", "a"): (first(400), first(360))})
    found = configurations(trials, outcomes, labels[::-1], Selection(accuracy="balanced")).iloc[0]
    # None of the small class's 40 images is right, which does not rule out a few percent of its kind.
    assert (found.gaussian_accuracy_low, found.gaussian_accuracy_high) == pytest.approx(
        (0.473, 0.527), abs=0.003
    )


def test_one_image_a_class_is_as_uncertain_as_so_many_images():
    labels = pd.DataFrame({"split": "validation", "image": range(100), "label": range(100)})
    clean = first(81, 100)
    trials, outcomes = tables(
        {("f", "a"): (clean, first(50, 100)), ("f", "b"): (clean, first(49, 100)[::-1])}
    )
    found = configurations(
        trials, outcomes, labels, Selection(accuracy="balanced", min_clean_accuracy=0)
    ).iloc[0]
    assert (found.clean_accuracy_low, found.clean_accuracy_high) == pytest.approx((0.73, 0.89), abs=0.015)
    assert found.win_probability == pytest.approx(0.54, abs=0.05)


def test_a_relative_robustness_without_a_disagreement_still_has_an_interval():
    found = table_of({("f", "a"): (first(90, 100), first(90, 100))}, 0.5).iloc[0]
    assert found.relative_robustness_low < -0.015 and found.relative_robustness_high > 0.015


@pytest.mark.parametrize("accuracy", ["overall", "balanced"])
def test_shifted_images_are_drawn_apart_from_the_validation_images(accuracy):
    # `a` reaches Z in half the draws, and is the more robust in half. Its bits are the same in both splits.
    trials, outcomes = tables({("f", "a"): (first(200), first(0)), ("f", "b"): (first(400), first(0))})
    shifted = [outcome("fa-0", "shifted", first(200)), outcome("fb-0", "shifted", ~first(200))]
    outcomes = pd.concat([outcomes, pd.DataFrame(shifted).assign(split="shifted_validation")])
    splits = ("validation", "shifted_validation")
    labels = pd.concat(pd.DataFrame({"split": split, "image": range(400), "label": 0}) for split in splits)
    settings = Selection(min_clean_accuracy=0.5, metric="shifted", accuracy=accuracy)
    found = configurations(trials.assign(selection_shifted_accuracy=0.5), outcomes, labels, settings)
    assert found["win_probability"][0] == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("right", [0, 100])
def test_an_accuracy_of_none_or_all_still_has_an_interval(right):
    rows = pd.DataFrame([outcome("t", "attack", first(right, 100))])
    own = estimate_accuracies({"attack": rows}, [["t"]], None)["attack"][0].score
    wilson = binomtest(right, 100).proportion_ci(method="wilson")
    assert (own.low, own.high) == pytest.approx(tuple(wilson), abs=1e-5)


def test_a_paired_difference_is_sharper_than_either_accuracy():
    rows = pd.DataFrame([outcome("base", "clean", first(200)), outcome("new", "clean", first(212))])
    base, new = estimate_accuracies({"clean": rows}, [["base"], ["new"]], baseline=0)["clean"]
    assert new.score.low < base.score.value
    assert 0 < new.change.low < new.change.value == pytest.approx(0.03)


def test_mce_is_a_mean_of_ratios_inside_its_interval():
    errors = {"base": [200] + [40] * 14, "new": [50] + [40] * 14}
    rows = [
        outcome(model, "corruption", ~first(wrong), f"{name}/1")
        for model, counts in errors.items()
        for name, wrong in zip(BENCHMARK, counts, strict=True)
    ]
    own = estimate_mce(pd.DataFrame(rows), [["base"], ["new"]], normalizer=0)[1].score
    assert own.value == pytest.approx((0.25 + 14) / 15)
    assert own.value - 0.01 < own.low < own.value < own.high < own.value + 0.01
