"""Fine-tuning that keeps what a backbone knew: the feature loss, fixed batch norm, and the probe's head."""

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

import raysearch
from raysearch.data import prepare
from raysearch.hardware import Hardware
from raysearch.spec import load_spec
from raysearch.training.checkpoint import restore, snapshot, to_bytes
from raysearch.training.trainer import Trainer, make_model
from tests.support import TINY

CPU = Hardware(torch.device("cpu"), 1)
RECIPE = {"freeze": "batch_norm", "head": "fitted", "feature_loss": 5, "optimizer": "adamw", "lr": 1e-3}


@pytest.fixture(scope="module")
def digits():
    return prepare(load_spec(TINY).data)


@pytest.fixture(scope="module")
def space(digits, tmp_path_factory):
    """The built-in network `small`, from the weights of a short training."""
    trainer = Trainer(load_spec(TINY).examples[0], 0, digits, CPU)
    train(trainer, 3)
    file = tmp_path_factory.mktemp("weights") / "small.safetensors"
    save_file(
        {name: tensor.contiguous() for name, tensor in trainer.model.network.state_dict().items()}, file
    )
    model = {"name": "small", "weights": str(file), "mean": list(digits.mean), "std": list(digits.std)}
    families = {"noise": {"train": RECIPE, "augment": [{"patch_gaussian": {"width": 6, "sigma": 0.5}}]}}
    return TINY | {"model": model, "train": TINY["train"] | {"freeze": "backbone"}, "families": families}


def trainer_for(space, digits, *changes):
    spec = load_spec(space, [f"families.noise.train.{change}" for change in changes])
    return Trainer(spec.examples[1], 0, digits, CPU)


def train(trainer, epochs):
    for _ in range(epochs):
        trainer.history.append(trainer.run_epoch())
    return to_bytes(trainer.model.state_dict())


@torch.no_grad()
def features(model, images):
    head, seen = [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1], []
    with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        logits = model.eval()(images)
    return seen[0], logits


def test_the_backbone_learns_and_batch_norm_keeps_its_statistics(space, digits):
    trainer = trainer_for(space, digits)
    before = {name: tensor.clone() for name, tensor in trainer.model.state_dict().items()}

    train(trainer, 1)

    changed = {name for name, now in trainer.model.state_dict().items() if not now.equal(before[name])}
    assert changed == {name for name, _ in trainer.model.named_parameters()}
    assert any("running_mean" in name for name in before)


def test_it_starts_as_the_probe(space, digits):
    probe = Trainer(load_spec(space).examples[0], 0, digits, CPU)
    probe.procedure.run_epoch(probe)
    trainer = trainer_for(space, digits)

    next(trainer.batches())

    torch.testing.assert_close(trainer.model.state_dict(), probe.model.state_dict())


def test_the_loss_is_the_distance_from_the_clean_features_over_their_spread(space, digits):
    trainer = trainer_for(space, digits)
    original = make_model(trainer.configuration, digits)
    clean, _ = features(original, digits.train.on("cpu")[0] / 255)
    (images,), targets = next(trainer.batches())
    noisy, logits = features(trainer.model, images)
    spread = (clean - clean.mean(0)).square().sum(1).mean()
    rows = trainer._order(0)[0]
    distance = (noisy - clean[rows]).square().sum(1).mean()

    loss = trainer.step([images], targets, lr=0.0)

    expected = functional.cross_entropy(logits, digits.train.on("cpu")[1][rows]) + 5 * distance / spread
    assert distance > 0 and loss.item() == pytest.approx(expected.item(), rel=1e-3)


def test_it_holds_the_features_nearer_than_plain_fine_tuning_does(space, digits):
    images, drift = digits.test.on("cpu")[0] / 255, {}
    for weight in (0, 5):
        trainer = trainer_for(space, digits, f"feature_loss={weight}")
        before, _ = features(trainer.model, images)
        train(trainer, 3)
        drift[weight] = (features(trainer.model, images)[0] - before).square().sum()
    assert drift[5] < drift[0]


def test_a_resumed_trial_keeps_the_targets_of_the_original_network(space, digits):
    straight = trainer_for(space, digits)
    train(straight, 1)
    resumed = trainer_for(space, digits)

    assert restore(resumed, snapshot(straight))

    assert train(resumed, 2) == train(straight, 2)


@pytest.mark.slow
def test_ray_gives_the_weights_of_this_process(space, tmp_path, connected):
    here = raysearch.run(space, tmp_path / "here", in_process=True)
    assert list(here.trials["status"]) == ["completed"] * 2

    on_ray = raysearch.run(space, tmp_path / "ray")

    assert on_ray.outcomes.equals(here.outcomes)
    for family in ("baseline", "noise"):
        weights, expected = (results.model(family).state_dict() for results in (on_ray, here))
        torch.testing.assert_close(weights, expected, atol=0, rtol=0)


@pytest.mark.slow
def test_two_devices_train_the_model_of_one(space, tmp_path):
    """Without augmentation nothing is drawn for each rank, and batch norm does not see the batch."""
    families = {f"on_{count}": {"train": RECIPE | {"devices": count, "optimizer": "sgd"}} for count in (1, 2)}
    plain = space | {"families": families, "train": space["train"] | {"crop": False}}

    results = raysearch.run(plain, tmp_path, in_process=True)

    one, two = (results.model(family).state_dict() for family in families)
    torch.testing.assert_close(two, one, atol=1e-4, rtol=1e-3)
    assert any(not tensor.equal(one[name]) for name, tensor in results.model("baseline").state_dict().items())
