import numpy as np
import pytest

from raysearch.data.draw import stratified_order
from raysearch.errors import InputError


def test_every_prefix_is_near_stratified():
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(4), [500, 120, 37, 5]))
    order = stratified_order(labels)
    assert sorted(order) == list(range(len(labels)))
    counts = np.cumsum(np.eye(4)[labels[order]], axis=0)
    expected = np.arange(1, len(labels) + 1)[:, None] * np.bincount(labels) / len(labels)
    assert np.abs(counts - expected).max() < 1.5


def test_the_order_is_the_one_that_existing_runs_rely_on():
    assert stratified_order(np.arange(12) % 3).tolist() == [4, 8, 9, 10, 5, 3, 7, 2, 6, 1, 11, 0]


def test_splits_are_disjoint_and_of_the_sizes_asked(kit):
    data = kit.load("digits", validation=200, test="25%")
    assert (len(data.validation), len(data.test)) == (200, 449)
    every = np.concatenate([data.train.origin, data.validation.origin, data.test.origin])
    assert sorted(every) == list(range(1797))
    assert set(np.bincount(data.validation.labels)) <= {19, 20, 21}


def test_limits_and_validation_do_not_move_the_other_splits(kit):
    whole, limited = kit.load("digits"), kit.load("digits", train_limit=100, test_limit=50)
    assert limited.validation.fingerprint == whole.validation.fingerprint
    assert np.array_equal(limited.test.origin, whole.test.origin[:50])
    assert np.array_equal(limited.train.origin, whole.train.origin[:100])
    assert set(np.bincount(limited.train.labels)) == {10}
    without = kit.load("digits", validation=0)
    assert without.test.fingerprint == whole.test.fingerprint
    assert list(without.validation.batches(8, "cpu")) == []


def test_groups_stay_in_one_split(kit, tmp_path):
    patients = np.random.default_rng(0).integers(0, 40, 300)
    np.savez(tmp_path / "a.npz", images=kit.noise(300), labels=patients % 3, patient=patients)
    data = kit.load(tmp_path / "a.npz", group_by="patient", test=60)
    groups = [set(patients[split.origin]) for split in (data.train, data.validation, data.test)]
    assert sum(map(len, groups)) == len(set(patients))
    assert abs(len(data.test) - 60) <= 8
    assert set(data.test.labels) == set(data.validation.labels) == {0, 1, 2}
    assert data.warnings == ()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"validation": 5000}, "data.validation holds out 5,000"),
        ({"test": 0}, "no test split"),
        ({"test": 1795}, "nothing to train on"),
        ({"group_by": "writer"}, "no columns"),
        ({"image_size": 96, "stream": False}, "always stream"),
    ],
)
def test_impossible_settings(kit, settings, message):
    with pytest.raises(InputError, match=message):
        kit.load("digits", **settings)
