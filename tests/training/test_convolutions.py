"""A CPU's bfloat16 convolution on a small map neither invents a divergence nor hides one.

Only some processors have the fault, so most tests put a kernel that always has it in the place of torch's.
"""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from raysearch.data import prepare
from raysearch.hardware import Hardware
from raysearch.spec import load_spec
from raysearch.training import convolutions
from raysearch.training.trainer import Trainer
from tests.support import TINY


class FaultyKernel:
    def __init__(self, real):
        self.real, self.types = real, []

    def call_boxed(self, keys, gradient, maps, weight, *settings):
        self.types.append(weight.dtype)
        gradients = self.real.call_boxed(keys, gradient, maps, weight, *settings)
        if weight.dtype == torch.bfloat16 and maps.shape[2:] == (1, 1) and weight.shape[2:] == (3, 3):
            gradients[1][..., 0, 0] = torch.nan
        return gradients


@pytest.fixture
def faulty(monkeypatch):
    kernel = FaultyKernel(convolutions._torchs_kernel())
    monkeypatch.setattr(convolutions, "_torchs_kernel", lambda: kernel)
    return kernel


def trained(lr=0.01, steps=3):
    """At 16 px, the last stage of this network has a 3×3 convolution of stride 2 on a 1×1 map."""
    train = {"batch_size": 8, "lr": lr, "precision": "bfloat16"}
    spec = load_spec(TINY | {"model": {"timm": "test_resnet"}, "train": train}, ["data.image_size=16"])
    trainer = Trainer(spec.examples[0], 0, prepare(spec.data), Hardware(torch.device("cpu"), 1))
    for _ in range(steps):
        freed = [torch.full((2**power,), torch.nan) for power in range(8, 20) for _ in range(4)]
        del freed
        trainer.run_steps(1)
    return trainer


def test_training_with_torchs_own_kernel_stays_finite():
    assert not trained(steps=30).has_diverged()


def test_training_never_meets_the_fault(faulty):
    assert not trained().has_diverged()
    assert set(faulty.types) == {torch.bfloat16, torch.float32}


def test_without_the_guard_it_would(faulty, monkeypatch):
    monkeypatch.setattr(convolutions, "_overhangs", lambda *_: False)
    assert trained().has_diverged()


def test_a_true_divergence_is_still_one(faulty):
    assert trained(lr=1e30).has_diverged()


def convolve(maps: torch.Tensor, weight: torch.Tensor):
    return functional.conv2d(maps, weight, stride=2, padding=1)


CALLS = {
    "functional": lambda: convolve,
    "checkpointed": lambda: lambda *inputs: checkpoint(convolve, *inputs, use_reentrant=False),
    "compiled": lambda: torch.compile(convolve, backend="aot_eager"),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_gradient_is_right_however_the_convolution_is_called(faulty, name):
    convolutions.guard_small_maps()
    torch.manual_seed(0)
    maps, weight = torch.randn(4, 8, 1, 1).bfloat16().float(), torch.randn(8, 8, 3, 3, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        output = CALLS[name]()(maps, weight)
    output.sum().backward()
    expected = functional.pad(maps.sum(0).bfloat16().float(), (1, 1, 1, 1)).expand_as(weight)
    assert output.dtype == torch.bfloat16 and torch.equal(weight.grad, expected)


@pytest.mark.parametrize(
    ("layer", "size", "dtype"),
    [
        (nn.Conv2d(4, 4, 3, 2, 1), (1, 9), torch.float32),
        (nn.Conv2d(4, 4, 7, 1, 3, groups=4), (4, 4), torch.float32),
        (nn.Conv2d(4, 4, 3, 1, 4, dilation=4), (8, 8), torch.float32),
        (nn.Conv1d(4, 4, 3, 2, 1), (1,), torch.float32),
        (nn.ConvTranspose2d(4, 4, 3, 2, 1), (1, 1), torch.float32),
        (nn.Conv2d(4, 4, 3, 2, 1), (3, 3), torch.bfloat16),
        (nn.Conv2d(4, 4, 1), (1, 1), torch.bfloat16),
    ],
    ids=str,
)
def test_only_a_kernel_that_overhangs_its_map_leaves_bfloat16(faulty, layer, size, dtype):
    convolutions.guard_small_maps()
    with torch.autocast("cpu", torch.bfloat16):
        output = layer(torch.ones(2, 4, *size, requires_grad=True))
    output.sum().backward()
    assert faulty.types == [dtype] and layer.weight.grad.isfinite().all()


def test_a_gradient_that_is_not_finite_passes_through(faulty):
    convolutions.guard_small_maps()
    weight = torch.ones(2, 2, 3, 3, dtype=torch.bfloat16, requires_grad=True)
    (convolve(torch.ones(1, 2, 1, 1).bfloat16(), weight) * torch.inf).sum().backward()
    assert not weight.grad[..., 1, 1].isfinite().any()
