import pytest
import torch

from raysearch.augment import cutout, gaussian, patch_gaussian, patch_mask, random_erasing
from raysearch.corruptions.draws import normal
from raysearch.errors import InputError


def grey(*shape):
    return torch.full(shape, 0.5)


def every_patch(height, width, side):
    masks = torch.zeros(height, width, height, width, dtype=torch.bool)
    for y in range(height):
        for x in range(width):
            masks[
                y, x, max(y - side // 2, 0) : y + (side + 1) // 2, max(x - side // 2, 0) : x + (side + 1) // 2
            ] = 1
    return masks.flatten(0, 1)


@pytest.mark.parametrize("side", [1, 2, 3, 4, 6, 9, 50])
@pytest.mark.parametrize("size", [(6, 6), (5, 8)])
def test_patches_are_those_of_the_definition_and_equally_likely(side, size, seeded):
    images = grey(4000, 1, *size)
    expected = every_patch(*size, side)
    for masks in (patch_mask(images, side, seeded()), patch_gaussian(images, side, 100.0, seeded()) != 0.5):
        assert torch.equal(masks[:, 0].unique(dim=0), expected.unique(dim=0))
        torch.testing.assert_close(masks[:, 0].float().mean(0), expected.float().mean(0), atol=0.03, rtol=0)


def test_sampled_widths_run_from_one_to_the_width(seeded):
    masks = patch_gaussian(grey(3000, 1, 5, 6), 3, 100.0, seeded(), sample_width=True) != 0.5
    expected = torch.cat([every_patch(5, 6, side) for side in (1, 2, 3)])
    assert torch.equal(masks[:, 0].unique(dim=0), expected.unique(dim=0))


@pytest.mark.parametrize("width", [15, 16, 100, None])
def test_each_image_has_one_uniform_noise_level(width, seeded):
    images = grey(400, 3, 20, 28)
    noisy = patch_gaussian(images, width, 0.1, seeded()) if width else gaussian(images, 0.1, seeded())
    noise = (noisy - 0.5).flatten(1)
    levels = (noise.square().sum(1) / (noise != 0).sum(1)).sqrt()
    torch.testing.assert_close(levels.sort().values, torch.linspace(0, 0.1, 400), atol=0.012, rtol=0)


@pytest.mark.parametrize("width", [2, 3, 4, 5, 20])
def test_noise_is_independent_between_pixels_and_channels(width, seeded):
    noise = patch_gaussian(grey(40_000, 2, 6, 7), width, 0.1, seeded()) - 0.5
    correlation = noise.flatten(1).T.corrcoef().fill_diagonal_(0)
    assert correlation.abs().max() < 0.1


def test_normal_draws_are_normal(seeded):
    draws = normal((200_001,), grey(1), seeded())
    assert (torch.special.ndtr(draws.sort().values) - torch.linspace(0, 1, len(draws))).abs().max() < 0.004
    assert draws.std() == pytest.approx(1, abs=0.005)
    assert draws[1:].view(-1, 4).std(0).tolist() == pytest.approx([1] * 4, abs=0.01)


def test_cutout_fills_the_patch_with_the_mean(seeded):
    images = grey(8, 3, 9, 12)
    expected = torch.where(patch_mask(images, 4, seeded()), torch.tensor([0.1, 0.2, 0.3])[:, None, None], 0.5)
    assert torch.equal(cutout(images, 4, seeded(), mean=(0.1, 0.2, 0.3)), expected)


def test_random_erasing_erases_whole_rectangles_of_the_asked_size(seeded):
    erased = random_erasing(grey(600, 1, 40, 50), 0.7, 0.1, 0.3, 0.5, generator=seeded())[:, 0] != 0.5
    chosen = erased[erased.any((1, 2))]
    height, width, area = chosen.any(2).sum(1), chosen.any(1).sum(1), chosen.sum((1, 2))
    assert len(chosen) / 600 == pytest.approx(0.7, abs=0.05)
    assert torch.equal(area, height * width) and chosen.any((0, 1)).all() and chosen.any((0, 2)).all()
    assert [area.min() / 2000, area.max() / 2000] == pytest.approx([0.1, 0.3], abs=0.012)
    assert [(height / width).min(), (height / width).max()] == pytest.approx([0.5, 2], rel=0.07)


def test_random_erasing_skips_a_rectangle_that_cannot_fit(seeded):
    assert (random_erasing(grey(8, 1, 8, 8), 1.0, 1.0, 1.0, generator=seeded()) == 0.5).all()


def test_random_erasing_with_a_width_erases_cutouts_patch(seeded):
    images = grey(8, 1, 9, 12)
    erased = random_erasing(images, 1.0, width=4, generator=seeded()) != 0.5
    assert torch.equal(erased, patch_mask(images, 4, seeded()))


@pytest.mark.parametrize(("name", "value"), [("width", 0), ("sigma", -1.0), ("sigma", float("nan"))])
def test_bad_parameters_are_named(name, value):
    with pytest.raises(InputError, match=name):
        patch_gaussian(grey(1, 1, 4, 4), **{name: value})
