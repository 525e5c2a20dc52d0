import math

import pytest
import torch

from raysearch.augment import prime
from raysearch.augment.primitives import displacements, recolour, refilter, warp


def full(images, strength):
    return torch.full((len(images), 1, 1, 1), float(strength))


def test_the_warp_has_the_mean_square_of_its_definition(seeded):
    side, draws = 32, 100_000
    highest = torch.randint(3, 101, (draws,), generator=seeded())
    reach, heat = torch._sample_dirichlet(torch.full((2, draws, 2), 0.5), seeded())[..., 0]
    cutoff = (2 + reach * (highest - 1)).floor()
    coldest = 1 / (math.pi * side**2 * cutoff.log())
    temperature = coldest + heat * (4 / (math.pi**3 * cutoff**2 * cutoff.log()) - coldest).clamp(min=0)
    radius = torch.hypot(*torch.meshgrid(*[torch.arange(1.0, 102)] * 2, indexing="ij"))
    power = torch.stack([(radius[radius < c + 0.5] ** -2).sum() for c in range(102)])[cutoff.long()]
    # A squared sine averages (n − 1) / 2n over the n pixels of an axis.
    expected = (side**2 * temperature * power).mean() * ((side - 1) / (2 * side)) ** 2

    images, generator = torch.empty(20, 1, side, side), seeded()
    fields = torch.cat([displacements(images, full(images, 1), generator) for _ in range(200)])
    assert fields.square().mean() == pytest.approx(expected.item(), rel=0.1)
    assert fields[..., [0, -1]].abs().max() < 1e-5 and fields[..., [0, -1], :].abs().max() < 1e-5


def test_the_warp_reads_each_pixel_from_its_displaced_place(seeded):
    rows, columns = torch.meshgrid(torch.arange(12.0), torch.arange(20.0), indexing="ij")
    images = torch.stack([columns / 19, rows / 11]).expand(8, -1, -1, -1)
    moved = displacements(images, full(images, 1), seeded()) / torch.tensor([19, 11]).view(2, 1, 1)
    torch.testing.assert_close(warp(images, full(images, 1), seeded()), (images - moved).clamp(0, 1))


def test_a_colour_map_keeps_black_and_white_and_has_the_variance_of_its_definition(seeded):
    images = torch.tensor([0, 128 / 255, 128 / 255, 1]).expand(4000, 3, 1, 4)
    change = (recolour(images, full(images, 0.1), seeded()) - images)[:, :, 0]
    assert change[..., [0, 3]].abs().max() < 1e-6 and torch.equal(change[..., 1], change[..., 2])
    # On average 50.5 terms, each with a mean squared sine of ½ and a mean variance of 0.005.
    assert change[..., 1].square().mean() == pytest.approx(0.1**2 * 50.5 * 0.5 * 0.005, rel=0.06)


def test_a_large_images_colour_map_has_a_band_of_twenty_frequencies(seeded):
    images = (torch.arange(256) / 255).expand(50, 1, 1, 256)
    change = (recolour(images, full(images, 0.001), seeded()) - images)[:, 0, 0]
    sines = (math.pi * torch.arange(1, 255)[:, None] * torch.arange(256) / 255).sin()
    assert ((change @ sines.T).abs() > 1e-4).sum(1).max() == 20


@pytest.mark.parametrize(("strength", "gain"), [(1, 1), (0.25, 0.25**3)])
def test_a_filter_is_an_impulse_plus_noise_whose_sum_fades_first(seeded, strength, gain):
    images = torch.zeros(40_000, 2, 3, 3, dtype=torch.float64)
    images[:, 0, 1, 1] = images[:, 1] = 1e-3
    response = refilter(images, full(images, strength), seeded()) * 1e3
    # σ² averages 16 / 3. Clipping hides what is negative, which is half of the mean square.
    cell = strength**2 * 16 / 3 * (8 + strength**4) / 9
    assert 2 * response[:, 0, 0].square().mean() == pytest.approx(cell, rel=0.1)
    brighter = (response[:, 1, 1, 1] - 1).clamp(min=0)
    assert 2 * brighter.square().mean() == pytest.approx(gain**2 * 9 * 16 / 3, rel=0.1)


def test_mild_prime_keeps_the_brightness(pixels, seeded):
    images = pixels.repeat(4, 1, 1, 1) / 255
    assert (prime(images, 0.25, generator=seeded()) - images).mean((1, 2, 3)).std() < 0.03
