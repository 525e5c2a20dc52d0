import math

import pytest
import torch

from raysearch.augment import afa


def waves(count, height, width, generator):
    """What is added to flat images, at a strength too small to be clipped, scaled back up."""
    images = torch.full((count, 3, height, width), 0.5, dtype=torch.float64)
    return (afa(images, 0.01, generator=generator) - images) * 100


@pytest.mark.parametrize("size", [(8, 8), (12, 20)])
def test_half_the_images_get_waves_of_exponential_size(seeded, size):
    sizes = waves(2000, *size, seeded()).square().mean((2, 3)).sqrt()
    sizes = sizes[sizes[:, 0] > 0]
    assert len(sizes) == pytest.approx(1000, abs=70)
    assert (sizes.mean(), sizes.std()) == pytest.approx((10 / 32, 10 / 32), rel=0.07)
    assert torch.corrcoef(sizes.T)[0, 1].abs() < 0.1


def test_every_wave_is_one_of_the_definition(seeded):
    steps = torch.linspace(-4, 4, 8, dtype=torch.float64)
    angle = torch.linspace(-math.pi, 0, 448).view(-1, 1, 1)
    frequency = torch.arange(1, 9).view(-1, 1, 1, 1)
    basis = (
        2 * math.pi * frequency / 8 * (steps * angle.cos() + steps[:, None] * angle.sin()) - math.pi / 4
    ).sin()
    found = waves(60, 8, 8, seeded()).view(-1, 64)
    unit = torch.nn.functional.normalize
    likeness, best = (unit(found[found.any(1)]) @ unit(basis.view(-1, 64)).T).max(1)
    assert likeness.min() > 1 - 1e-6 and len((best // 448).unique()) == 8
