import numpy as np
import pytest

from raysearch.report.estimating import measure
from raysearch.report.inputs import SearchData
from raysearch.report.sample_sizes import images_behind
from raysearch.report.weak_spot import classes_under_corruptions, log_evidence, weak_spot

FINAL = "final={corruptions: {names: [fog, snow], severities: [1, 2]}, attacks: []}"
LABELS = np.arange(300) % 10
RIGHT = np.ones(300, bool)


@pytest.fixture
def run(simulated):
    return SearchData(*simulated(FINAL), ())


def spot(run, clean=RIGHT, fog=RIGHT, snow=RIGHT, start=None):
    """With these outcomes at both severities."""
    outcomes = run.tables["outcomes"]
    for row in outcomes.query("split == 'test' and measure != 'gaussian'").itertuples():
        right = {"": clean, "fog": fog, "snow": snow}[row.cell.partition("/")[0]]
        outcomes.loc[row.Index, ["bits", "total"]] = np.packbits(right).tobytes(), len(right)
        if row.cell and start is not None:
            outcomes.loc[row.Index, ["start", "pool"]] = start, 300
    return weak_spot(run, run.models[0].evaluated[0])


def test_the_largest_sure_loss_is_quoted_with_its_images(run):
    found = spot(run, fog=LABELS != 3, snow=(LABELS != 4) | (np.arange(300) < 100))
    assert (found.corruption, found.class_name, found.clean, found.corrupted) == ("fog", "3", 1, 0)
    assert found.images == 30 and "30 images" in found.sentence


def test_five_images_are_too_few_however_far_they_fall(run):
    assert spot(run, fog=~RIGHT[:50], snow=~RIGHT[:50]) is None


def test_many_images_of_a_few_subjects_are_too_few(run):
    run.tables["labels"]["group"] = run.tables["labels"]["image"] % 30
    assert spot(run, fog=LABELS != 3) is None


@pytest.mark.parametrize("start", [None, 150])
def test_images_that_were_wrong_when_clean_are_no_loss(run, start):
    shown = np.arange(300) // 150 == bool(start)
    assert spot(run, clean=~shown, fog=~RIGHT[:150], snow=~RIGHT[:150], start=start) is None
    cells = classes_under_corruptions(run, run.models[0].evaluated[0])
    assert {(cell.clean, cell.corrupted, cell.images) for cell in cells} == {(0, 0, 15)}


def test_chance_seldom_makes_a_weak_spot_among_many_cells():
    random, cells = np.random.default_rng(0), 150
    losses = (random.random((100, cells, 20)) < 0.7) - random.binomial(5, 0.7, (100, cells, 20)) / 5
    largest = [max(map(log_evidence, search)) for search in losses]
    assert np.mean(np.array(largest) >= np.log(cells / 0.05)) <= 0.05


def test_each_figure_has_its_own_count_of_images(run):
    assert images_behind(measure(run).shown, 0) == "300 test images"
    spot(run, fog=RIGHT[:40], snow=RIGHT[:40])
    assert images_behind(measure(run).shown, 0) == "300 noisy, 300 clean and 40 corrupted images"
