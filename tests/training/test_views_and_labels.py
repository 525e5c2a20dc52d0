"""The consistency loss and mixed labels, through a real Trainer."""

import sys

import pytest
import torch

from raysearch.data import prepare
from raysearch.errors import InputError
from raysearch.hardware import Hardware
from raysearch.spec import load_spec
from raysearch.training.trainer import Trainer
from tests.support import TINY


@pytest.fixture(scope="module")
def trainer_for():
    digits = prepare(load_spec(TINY).data)

    def make(steps, *recipe):
        spec = load_spec(TINY, [f"families.noise.augment={steps}", *(f"train.{each}" for each in recipe)])
        return Trainer(spec.examples[1], 0, digits, Hardware(torch.device("cpu"), 1))

    return make


@pytest.fixture
def own(tmp_path, monkeypatch):
    (tmp_path / "own_labels.py").write_text(
        "def reverse(images, labels, generator): return images.flip(0), labels.flip(0)\n"
        "def forget(images, generator, labels): return images\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("own_labels", None)


def first_batch(trainer):
    return next(trainer.batches())


def test_consistency_adds_the_divergence_of_a_clean_and_two_augmented_views(trainer_for):
    (plain,), _ = first_batch(trainer_for("[]", "crop=false"))
    trainer = trainer_for("[{bass: {gamma: 1}}, {gaussian: {sigma: 3}}]", "consistency=1000", "crop=false")
    views, labels = first_batch(trainer)
    assert torch.equal(views[0], plain) and len(torch.stack(views).unique(dim=0)) == 3
    p = trainer.model(torch.cat(views)).detach().softmax(1).view(3, 32, 10)
    divergence = (p * (p / p.mean(0)).log()).sum(2).mean()
    expected = -p[0, range(32), labels].log().mean() + 1000 * divergence
    assert divergence > 1e-4 and trainer.step(views, labels, 0.0) == pytest.approx(expected.item(), rel=1e-3)


@pytest.mark.parametrize(("with_it", "without"), [("[]", "[]"), ("[{augmix: {jsd_weight: 0}}]", "[augmix]")])
def test_consistency_leaves_the_baseline_alone_and_is_augmixs_loss(trainer_for, with_it, without):
    first, second = trainer_for(with_it, "consistency=12"), trainer_for(without)
    assert first.step(*first_batch(first), 0.1) == second.step(*first_batch(second), 0.1)


@pytest.mark.parametrize("steps", ["[mixup]", "[cutmix, mixup]", "[{one_of: [cutmix, afa]}]"])
def test_mixed_labels_are_smoothed_and_accumulated(trainer_for, steps):
    trainer = trainer_for(steps, "label_smoothing=0.2", "accumulate=3")
    batches = list(trainer.batches())
    assert all(labels.shape == (32, 10) for _, labels in batches)
    views, labels = next(batch for batch in batches if batch[1].amax(1).min() < 1)
    trainer.model.eval()  # BatchNorm alone sees the passes.
    expected = -((0.8 * labels + 0.02) * trainer.model(views[0]).log_softmax(1)).sum(1).mean()
    assert trainer.step(views, labels, 0.1) == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("objective", ["pgd_at", "trades", "patch_pgd, width: 3"])
def test_adversarial_objectives_take_probabilities_as_they_take_classes(trainer_for, objective):
    trainer = trainer_for("[{mixup: {strength: 0}}]", f"adversarial={{steps: 1, objective: {objective}}}")
    views, labels = first_batch(trainer)
    trainer.model.eval()
    losses = []
    for each in (labels, labels.argmax(1)):
        trainer.generator.manual_seed(0)
        losses.append(trainer.step(views, each, 0.0))
    torch.testing.assert_close(*losses)


def test_labels_may_be_mixed_before_augmix_with_its_loss(trainer_for):
    trainer = trainer_for("[mixup, augmix]")
    views, labels = first_batch(trainer)
    assert len(views) == 3 and labels.amax(1).min() < 1 and trainer.step(views, labels, 0.1).isfinite()


def test_a_users_function_gets_probabilities_and_may_change_them(trainer_for, own):
    (plain,), classes = first_batch(trainer_for("[]", "crop=false"))
    trainer = trainer_for("['own_labels:reverse']", "crop=false")
    (view,), labels = first_batch(trainer)
    assert torch.equal(view, plain.flip(0)) and torch.equal(labels, torch.eye(10)[classes.flip(0)])
    pixels = (plain * 255).round().byte()
    assert torch.equal(trainer.augmenter(pixels, torch.Generator())[0], view)


@pytest.mark.parametrize(
    ("name", "recipe", "message"),
    [
        ("forget", "lr=1", r"should return \(a.*shape \(32, 10\)"),
        ("reverse", "consistency=12", "reverse mixes labels"),
        ("reverse", "adversarial={objective: mart}", "mart needs one true class"),
    ],
)
def test_a_users_function_that_cannot_work_is_refused(trainer_for, own, name, recipe, message):
    with pytest.raises(InputError, match=message):
        first_batch(trainer_for(f"['own_labels:{name}']", recipe))


def test_a_width_may_be_a_share(trainer_for):
    share, whole = (first_batch(trainer_for(f"[{{cutout: {{width: {width}}}}}]")) for width in ("50%", 4))
    assert torch.equal(share[0][0], whole[0][0])
