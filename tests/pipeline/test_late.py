"""Late augmentation, and the start that trials share."""

import os

import pytest
import torch

import raysearch
from raysearch.data import prepare
from raysearch.hardware import Hardware
from raysearch.results.run_state import RunState
from raysearch.spec import load_spec
from raysearch.spec.recipe import Train
from raysearch.spec.trial import augment_step
from raysearch.store.folder import Folder
from raysearch.training.checkpoint import to_bytes
from raysearch.training.trainer import Trainer
from tests.support import TINY

pytestmark = pytest.mark.slow


WIDTHS = "families.noise.augment.0.patch_gaussian.width"
# 24 steps, of which the first 13 are plain: the start ends inside the second epoch. DropBlock draws too.
LATE = TINY | {
    "train": TINY["train"] | {"augment_from": "55%", "dropblock": 0.9},
    "resources": TINY["resources"] | {"checkpoint_seconds": 0},
}


@pytest.fixture
def steps(monkeypatch):
    """Counts the optimiser's steps. After `limit` of them, the run is interrupted."""
    step = Trainer.step

    def counted(trainer, *arguments):
        if counted.count == counted.limit:
            raise KeyboardInterrupt
        counted.count += 1
        return step(trainer, *arguments)

    counted.count, counted.limit = 0, None
    monkeypatch.setattr(Trainer, "step", counted)
    return counted


def run(out, *overrides):
    return raysearch.run(LATE, out=out, overrides=overrides, in_process=True)


def assert_weights_as_if_alone(out):
    state = RunState.open(Folder(out))
    data = prepare(state.spec.data)
    for _, trial in state.entries():
        trainer = Trainer(trial.configuration, trial.seed, data, Hardware(torch.device("cpu"), 1))
        for _ in range(trial.configuration.train.epochs):
            trainer.history.append(trainer.run_epoch())
        saved = (out / "trials" / trial.trial_id / "weights.safetensors").read_bytes()
        assert saved == to_bytes(trainer.model.state_dict())
        assert [epoch.loss for epoch in state.record(trial).epochs] == [
            epoch.loss for epoch in trainer.history
        ]


@pytest.mark.parametrize(("share", "step"), [("29%", 29), (0.755, 75), ("100%", 100), (0, 0)])
def test_the_share_is_rounded_down_to_a_step(share, step):
    assert augment_step(Train(epochs=10, batch_size=10, augment_from=share), images=109) == step


def test_batches_are_plain_up_to_that_step_and_augmented_from_it():
    spec = load_spec(LATE)
    data, cpu = prepare(spec.data), Hardware(torch.device("cpu"), 1)
    plain, late = (Trainer(each, 0, data, cpu) for each in spec.examples[:2])
    for trainer in (plain, late):
        trainer.history.append(trainer.run_epoch())
    same = [a[0][0].equal(b[0][0]) for a, b in zip(plain.batches(), late.batches(), strict=True)]
    assert same == [True] * 5 + [False] * 3


@pytest.mark.parametrize("recipe", [[], ["model=fast", "train.optimizer=muon", "train.head=fitted"]])
def test_sharing_changes_no_weight_even_across_kills(tmp_path, steps, recipe):
    for steps.limit in (10, 21):  # Inside the start, and then inside the baseline's own part.
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path, *recipe)
    steps.limit = None
    results = run(tmp_path, *recipe)
    assert steps.count == 13 + 3 * 11 + 2 + 3, "only the steps since each checkpoint are lost"
    assert list(results.starts["step"]) == [13]
    assert set(results.trials["start_id"]) == set(results.starts["start_id"])
    assert_weights_as_if_alone(tmp_path)


def test_twelve_configurations_and_their_baseline_cost_four_trainings_and_more_cost_a_quarter(
    tmp_path, steps
):
    grid = ["train.augment_from=75%", "families.noise.augment.0.patch_gaussian.sigma=[0.1, 0.2, 0.3]"]
    assert len(run(tmp_path, *grid, f"{WIDTHS}=[1, 2, 3, 4]").trials) == 13
    assert steps.count == 4 * 24
    run(tmp_path, *grid, f"{WIDTHS}=[1, 2, 3, 4, 5]")
    assert steps.count == 4 * 24 + 3 * 6


def test_as_an_axis_each_start_goes_on_from_the_one_before(tmp_path, steps):
    axis = "families.noise.train={augment_from: [0, 25%, 75%, 100%]}"
    results = run(tmp_path, "train.augment_from=0", f"{WIDTHS}=3", axis, "seeds=[0, 1]")
    assert steps.count == 2 * (24 + 24 + 18 + 6)
    assert sorted(results.starts["step"]) == [6, 6, 18, 18, 24, 24]
    assert_weights_as_if_alone(tmp_path)


def test_the_baseline_is_the_same_trial_with_and_without_it(tmp_path, steps):
    first = run(tmp_path, "train.augment_from=0").trials["trial_id"]
    assert list(run(tmp_path).trials["trial_id"] == first) == [True, False, False]
    assert steps.count == 3 * 24 + 13 + 2 * 11


def test_a_start_that_is_lost_or_damaged_costs_only_time(tmp_path, steps, caplog):
    run(tmp_path, f"{WIDTHS}=1")
    (checkpoint,) = tmp_path.glob("starts/*/checkpoint.safetensors")
    os.truncate(checkpoint, 50)
    run(tmp_path, f"{WIDTHS}=[1, 2]")
    assert steps.count == 2 * 13 + 3 * 11
    checkpoint.write_bytes(checkpoint.read_bytes()[:-1] + b"?")
    run(tmp_path, f"{WIDTHS}=[1, 2, 3]")
    assert f"{checkpoint.parent.name}/checkpoint.safetensors was damaged" in caplog.text
    assert_weights_as_if_alone(tmp_path)


def test_guided_search_and_early_stopping_share_the_start(tmp_path, steps):
    search = "search={method: optuna, trials: 2, early_stopping: {grace_epochs: 1}}"
    results = run(tmp_path, search, f"{WIDTHS}={{low: 1, high: 8}}")
    pruned = (results.trials["status"] == "pruned").sum()
    assert steps.count == 13 + 3 * 11 - 8 * pruned
