import math
from itertools import combinations

import numpy as np
import pytest
import torch

from raysearch.augment import balance_uint8, bass
from raysearch.augment.balance import random_bass
from raysearch.errors import InputError


def by_the_definition(channel, tau):
    spectrum = np.fft.fft2(channel * 255)
    down, across = (np.fft.fftfreq(side, 1 / side).round() for side in channel.shape)
    ring = np.sqrt(down[:, None] ** 2 + across**2).astype(int)
    amplitudes = {k: np.abs(spectrum[ring == k]).mean() for k in range(1, ring.max())}
    amplitudes = {k: a for k, a in amplitudes.items() if a > 1}
    targets = {k: math.log(a) ** math.log(tau) for k, a in amplitudes.items()}
    for k, a in amplitudes.items():
        spectrum[ring == k] *= (targets[k] / sum(targets.values())) / (a / sum(amplitudes.values()))
    return (np.fft.ifft2(spectrum).real / 255).clip(0, 1)


@pytest.mark.parametrize("size", [32, 128])
def test_matches_the_authors_program(reference_data, size):
    reference = np.load(reference_data("reference/bass.npz"))
    images, expected = (
        torch.from_numpy(reference[f"{name}_{size}"]).reshape(-1, size, size, 3).permute(0, 3, 1, 2)
        for name in ("images", "balanced")
    )
    assert (balance_uint8(images, math.e).int() - expected).abs().max() <= 1
    assert ((bass(images / 255) * 255).floor() - expected).abs().max() <= 1


@pytest.mark.parametrize("size", [(24, 30), (9, 16), (16, 9), (7, 7), (1, 8), (2, 2)])
@pytest.mark.parametrize("tau", [1, math.e, 400])
def test_matches_the_definition_at_any_size(pixels, size, tau):
    images = pixels[:1, :1, : size[0], : size[1]] / 255
    np.testing.assert_allclose(
        bass(images, tau)[0, 0], by_the_definition(images[0, 0].numpy(), tau), atol=1e-5
    )


def test_different_taus_give_different_images(pixels):
    for first, second in combinations([bass(pixels / 255, tau) for tau in (1, math.e, 20, 400, 1e300)], 2):
        assert (first - second).abs().mean() > 1 / 255


@pytest.mark.parametrize("size", [(8, 8), (7, 11)])
def test_flat_images_stay_and_have_finite_gradients(size):
    levels = torch.arange(256, dtype=torch.uint8).view(-1, 1, 1, 1).repeat(1, 1, *size)
    assert torch.equal(balance_uint8(levels, math.e), levels)
    images = (levels / 255).requires_grad_()
    (gradient,) = torch.autograd.grad(bass(images, 1.5).square().sum(), images)
    assert gradient.isfinite().all()


def test_the_gradient_is_right(pixels):
    assert torch.autograd.gradcheck(bass, (pixels[:1, :1, :5, 10:16].double() / 255).requires_grad_())


def test_exports_for_any_batch_size(pixels):
    class Layer(torch.nn.Module):
        def forward(self, images):
            return bass(images)

    program = torch.export.export(Layer(), (pixels[:2] / 255,), dynamic_shapes=({0: torch.export.Dim("n")},))
    for count in (1, 5):
        torch.testing.assert_close(program.module()(pixels[:count] / 255), bass(pixels[:count] / 255))


def test_an_image_is_balanced_alike_in_any_batch(seeded):
    images = torch.randint(256, (100, 3, 32, 32), dtype=torch.uint8, generator=seeded())
    pieces = [balance_uint8(piece, 20) for piece in images.split(7)]
    assert torch.equal(torch.cat(pieces), balance_uint8(images, 20))


@pytest.mark.parametrize("gamma", [0, 0.25, 1])
def test_gamma_is_the_share_that_is_balanced(gamma, seeded):
    images = torch.rand(1000, 1, 6, 6, generator=seeded(1))
    changed = (random_bass(images, gamma=gamma, generator=seeded()) != images).any((1, 2, 3))
    assert changed.float().mean() == pytest.approx(gamma, abs=0.04 if 0 < gamma < 1 else 0)


@pytest.mark.parametrize("tau", [0.5, math.inf, math.nan])
def test_a_bad_tau_is_named(pixels, tau):
    with pytest.raises(InputError, match="tau"):
        bass(pixels / 255, tau)
