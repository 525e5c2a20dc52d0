"""Cards that torch cannot use, and cards that are too small."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

import raysearch
from raysearch.data import gpu_cache
from raysearch.errors import GpuError
from raysearch.hardware import assigned_gpu, idle_gpu, usable_gpu_count
from raysearch.measure.evaluator import Evaluator, InPasses, Limits
from raysearch.training.trial import TrialRunner
from tests.hardware.simulation import simulated_gpu
from tests.support import TINY

FINAL = {
    "corruptions": {"source": "generated", "names": "shot_noise"},
    "attacks": [
        {"name": "pgd", "eps": "24/255", "steps": 3},
        {"name": "autoattack", "eps": 0.3, "images": 20},
    ],
    "analyses": {"names": ["gradient_spectrum"], "images": 20},
}


def test_a_card_that_is_too_old_is_named_and_not_counted(monkeypatch):
    with simulated_gpu(), monkeypatch.context() as patch:
        assert (usable_gpu_count(), idle_gpu(), assigned_gpu("a").type) == (1, None, "cuda")
        patch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
        assert usable_gpu_count() == 0
        assert "compute capability 7.0" in idle_gpu()
        with pytest.raises(GpuError, match=r"Node a cannot use .* needs 7\.5"):
            assigned_gpu("a")


def test_passes_give_the_whole_batchs_logits_and_gradient():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten()).eval()
    images, sizes = torch.rand(10, 1, 5, 5, requires_grad=True), []
    expected = model(images), *torch.autograd.grad(model(images).square().sum(), images)
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    logits = InPasses(model, 3)(images)
    torch.testing.assert_close((logits, *torch.autograd.grad(logits.square().sum(), images)), expected)
    assert max(sizes) == 3


def test_a_device_that_fits_nothing_gets_advice_that_trains_nothing_again():
    with pytest.raises(MemoryError, match="Neither trains anything again"):
        Limits(1, 1).lowered(1)


@pytest.mark.slow
def test_a_small_device_reaches_the_same_verdicts(tmp_path, monkeypatch):
    """It holds one model, and six images in a pass."""
    space = TINY | {"final": FINAL}
    roomy = raysearch.run(space, out=tmp_path / "roomy", in_process=True)
    load, seen = Evaluator._load, SimpleNamespace(images=0, models=0)

    def refuse_many(_, inputs):
        seen.images += len(inputs[0]) > 6
        if len(inputs[0]) > 6:
            raise torch.OutOfMemoryError

    def load_if_it_fits(evaluator, subject):
        if evaluator.loaded.cache_info().currsize and evaluator._limits:
            seen.models += 1
            raise torch.OutOfMemoryError
        model = load(evaluator, subject)
        model.body.register_forward_pre_hook(refuse_many)
        return model

    monkeypatch.setattr(Evaluator, "_load", load_if_it_fits)
    small = raysearch.run(space, out=tmp_path / "small", in_process=True)
    assert small.unfinished == [] and seen.images and seen.models
    assert small.outcomes.equals(roomy.outcomes)
    assert small.attacks["accuracy"].between(0.05, 0.95).any()


def test_training_gets_the_memory_that_cached_images_hold(tmp_path, monkeypatch):
    train = TrialRunner.train
    tries = []

    def train_once_the_cache_is_empty(*arguments):
        tries.append(1)
        if len(tries) == 1:
            gpu_cache.keep("images", torch.device("cuda", 0), "pixels", 1)
        if gpu_cache.recall("images", torch.device("cuda", 0)):
            raise torch.OutOfMemoryError
        return train(*arguments)

    monkeypatch.setattr(TrialRunner, "train", train_once_the_cache_is_empty)
    results = raysearch.run(TINY, out=tmp_path, in_process=True)

    assert set(results.trials["status"]) == {"completed"}
    assert len(tries) == len(results.trials) + 1
