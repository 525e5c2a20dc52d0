"""mAP and its bootstrap, against pycocotools."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.detection_report import made_up
from raysearch.evaluation.matches import Matches
from raysearch.selection.estimates import estimate_accuracies
from raysearch.tasks.detection.data.annotations import BOX
from raysearch.tasks.detection.scoring import Detections, match
from tests.tasks.detection.made_up import coco_evaluation

NOTHING = Detections(np.zeros((0, 4)), np.zeros(0, np.float32), np.zeros(0, np.int64))


def guesses(seed, images=12, error=0.12):
    """True boxes of all sizes, some of them crowds, and a detector that is often near."""
    random, found, truths = np.random.default_rng(seed), [], []
    for _ in range(images):
        truth = np.zeros(random.integers(6), BOX)
        start, sides = random.uniform(0, 200, (len(truth), 2)), random.uniform(8, 160, (len(truth), 2))
        truth["corners"], truth["area"] = np.hstack([start, start + sides]), 0.8 * sides.prod(1)
        truth["label"] = random.choice(4, len(truth), p=[0.5, 0.3, 0.17, 0.03])
        truth["crowd"] = random.random(len(truth)) < 0.1
        near = random.integers(len(truth), size=2 * len(truth)) if len(truth) else np.zeros(0, int)
        corners = truth["corners"][near] + random.uniform(-error, error, (len(near), 4)) * np.tile(
            sides[near], 2
        )
        corners, labels = (
            np.vstack([corners, [5, 5, 60, 40]]),
            np.append(truth["label"][near], random.integers(5)),
        )
        found.append(Detections(corners, random.random(len(labels), np.float32), labels))
        truths.append(truth)
    return found, truths


def reference(found, truths):
    def sides(corners):
        return [*corners[:2], *(corners[2:] - corners[:2])]

    boxes = [(image, box) for image, truth in enumerate(truths) for box in truth]
    annotations = [
        {"id": number, "image_id": image, "category_id": box["label"], "bbox": sides(box["corners"])}
        | {"area": box["area"], "iscrowd": int(box["crowd"])}
        for number, (image, box) in enumerate(boxes, 1)
    ]
    results = [
        {"image_id": image, "category_id": label, "bbox": sides(corners), "score": score}
        for image, own in enumerate(found)
        for corners, score, label in zip(*own, strict=True)
    ]
    images, categories = ([{"id": number} for number in range(count)] for count in (len(truths), 5))
    return coco_evaluation({"images": images, "categories": categories, "annotations": annotations}, results)


@pytest.mark.parametrize("seed", range(6))
def test_every_figure_is_pycocotools_own(seed):
    found, truths = guesses(seed)
    whole, expected = match(found, truths), reference(found, truths)
    sizes = [match(found, truths, size).mean() for size in ("small", "medium", "large")]
    figures = np.nan_to_num([whole.mean(), whole.mean(0.5), whole.mean(0.75), *sizes], nan=-1)
    assert 0.05 < figures[0] < figures[1] < 1
    assert figures == pytest.approx(expected.stats[:6], abs=1e-9)
    for label, own in whole.by_class().items():
        assert own == pytest.approx(expected.eval["precision"][:, :, label, 0, 2].mean(1), abs=1e-9)


def test_no_detections_at_all_score_zero_and_no_objects_score_nothing():
    found, truths = guesses(0)
    none = match([NOTHING] * 12, truths)
    assert none.mean() == reference([NOTHING] * 12, truths).stats[0] == 0
    assert list(none.weighted(np.ones((2, 12), np.uint8))) == [0, 0]
    assert np.isnan(match(found[:1], [np.zeros(0, BOX)]).mean())
    assert np.isnan(match([NOTHING], [np.zeros(0, BOX)]).mean())


@pytest.mark.parametrize("seed", range(4))
def test_weights_give_what_pycocotools_gives_on_really_duplicated_images(seed):
    found, truths = guesses(seed)
    times = np.random.default_rng(seed).multinomial(12, [1 / 12] * 12, size=5).astype(np.uint8)
    taken = [np.repeat(np.arange(12), own) for own in times]
    expected = [reference([found[at] for at in own], [truths[at] for at in own]).stats[0] for own in taken]
    assert times.max() > 2 and len(set(expected)) == 5
    assert match(found, truths).weighted(times) == pytest.approx(expected, abs=1e-9)


def test_ties_and_over_a_hundred_detections_are_treated_as_by_pycocotools():
    found, truths = guesses(1)
    found = [Detections(np.tile(c, (40, 1)), np.tile(s.round(1), 40), np.tile(k, 40)) for c, s, k in found]
    assert match(found, truths).mean() == pytest.approx(reference(found, truths).stats[0], abs=1e-9)


def test_a_difficult_object_is_neither_missed_nor_found_and_hides_no_smaller_box():
    truth = np.array([([0, 0, 10, 10], 100, 0, False, False), ([20, 20, 80, 80], 3600, 0, False, True)], BOX)

    def score(*corners):
        scores = np.linspace(0.9, 0.5, len(corners), dtype=np.float32)
        return match(
            [Detections(np.array(corners, float), scores, np.zeros(len(corners), int))], [truth]
        ).mean()

    assert score([0, 0, 10, 10]) == score([20, 20, 80, 80], [0, 0, 10, 10]) == 1
    assert score([30, 30, 40, 40], [0, 0, 10, 10]) == 0.5


def test_matches_survive_saving_slicing_and_joining():
    found, truths = guesses(2)
    whole = match(found, truths)
    parts = [match(found[part], truths[part]) for part in (slice(5), slice(5, 12))]
    assert (
        Matches.from_bytes(whole.to_bytes()).to_bytes()
        == whole.to_bytes()
        == Matches.joined(parts).to_bytes()
    )
    assert [whole[:5].to_bytes(), whole[5:].to_bytes()] == [part.to_bytes() for part in parts]


def estimates(*models):
    rows = [
        {"trial_id": str(at), "total": len(own), "matches": own.to_bytes()} for at, own in enumerate(models)
    ]
    return estimate_accuracies({"": pd.DataFrame(rows)}, [[row["trial_id"]] for row in rows], 0)[""]


def test_differences_are_paired():
    first, worse = (match(*guesses(3, 60, error)) for error in (0.12, 0.13))
    anchor, twin, other = estimates(first, first, worse)
    assert (
        anchor.score.low < anchor.score.value == pytest.approx(first.mean())
        and anchor.score.value < anchor.score.high
    )
    assert (twin.change.low, twin.change.high) == (0, 0)
    assert other.score.high > anchor.score.low and other.change.high < 0


def test_with_many_objects_fewer_draws_are_summed_for_nearly_the_same_intervals(monkeypatch):
    models = [made_up(seed, images=300, objects=5000, classes=3) for seed in (1, 2)]
    quick = estimates(*models, models[0])
    monkeypatch.setattr("raysearch.selection.matched.MANY_OBJECTS", 5001)
    full = estimates(*models)
    assert (quick[2].change.low, quick[2].change.high) == pytest.approx((0, 0), abs=1e-12)
    for own, expected in ((quick[0].score, full[0].score), (quick[1].change, full[1].change)):
        assert own.value == expected.value and own.low != expected.low
        assert (own.low, own.high) == pytest.approx(
            (expected.low, expected.high), abs=0.08 * (expected.high - expected.low)
        )


@pytest.mark.exhaustive
def test_intervals_cover_the_map_and_the_difference_of_all_images():
    def common(found, truths):
        """Without the rare class, which a few images often lack."""
        return match(found, [truth[truth["label"] < 3] for truth in truths])

    images, repeats = 70, 100
    both = [common(*guesses(7, images * repeats, error)) for error in (0.12, 0.14)]
    true, difference = both[0].mean(), both[1].mean() - both[0].mean()
    starts = range(0, images * repeats, images)
    found = [estimates(*(own[start : start + images] for own in both)) for start in starts]
    assert np.mean([first.score.low <= true <= first.score.high for first, _ in found]) >= 0.9
    assert np.mean([second.change.low <= difference <= second.change.high for _, second in found]) >= 0.9
