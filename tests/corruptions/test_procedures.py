"""The batched shortcuts against plain statements of the same steps. Statistics alone would miss these."""

import colorsys
import math

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage, signal, stats

from raysearch.corruptions import blur, corrupt, digital, filters, weather
from raysearch.corruptions.draws import Draws


@pytest.fixture
def draws():
    return Draws(torch.Generator().manual_seed(0), torch.device("cpu"))


@pytest.fixture
def images(draws):
    return draws.integers(0, 256, 2, 3, 37, 70).float()


def test_integers_are_even_over_their_range(draws):
    values, counts = draws.integers(-3, 3, 60_001).unique(return_counts=True)
    assert values.tolist() == [-3, -2, -1, 0, 1, 2]
    assert stats.chisquare(counts).pvalue > 0.01


def test_normal_draws_are_normal(draws):
    assert stats.kstest(draws.normal(3, 2, 50_000), stats.norm(3, 2).cdf).pvalue > 0.01


def test_shot_noise_is_poisson(draws):
    noisy = corrupt(torch.full((1, 3, 128, 128), 0.4), "shot_noise", 4, draws.generator)
    shares = (noisy * 5).round().long().flatten().bincount() / noisy.numel()
    assert shares.tolist() == pytest.approx(
        [*stats.poisson(2).pmf(range(5)), stats.poisson(2).sf(4)], abs=0.006
    )


def test_overwriting_follows_the_sequential_loop(draws):
    offsets = draws.integers(-2, 5, 500)
    offsets[:2], offsets[-4:] = 0, 0
    flat = list(range(500))
    for i in reversed(range(500)):
        flat[i] = flat[i + offsets[i]]
    assert blur.overwrite(offsets).tolist() == flat


def test_glass_follows_the_sequential_passes(images, draws):
    replay = Draws(draws.generator.clone_state(), draws.device)
    expected = images.numpy().copy()
    for _ in range(2):
        dy, dx = replay.integers(-2, 2, 2, 2, 33, 66).numpy()
        for n, image in enumerate(expected):
            for y in range(37 - 2, 2, -1):
                for x in range(70 - 2, 2, -1):
                    image[:, y, x] = image[:, y + dy[n, y - 3, x - 3], x + dx[n, y - 3, x - 3]]
    assert np.array_equal(blur.glass_blur(images, draws, 0.05, 2, 2), expected)


@pytest.mark.parametrize(("border", "mode"), [("edge", "nearest"), ("symmetric", "reflect")])
@pytest.mark.parametrize("sigma", [0.4, 3, 30])
def test_gaussian_equals_scipys(images, border, mode, sigma):
    expected = ndimage.gaussian_filter(images, sigma, mode=mode, truncate=3, axes=(2, 3))
    assert np.allclose(filters.gaussian(images, sigma, 3, border), expected, atol=1e-3)


def test_streak_reads_along_each_images_angle(images):
    degrees = [33.0, -100.0]
    weights = np.exp(-(np.arange(21) ** 2) / 18)
    expected = np.zeros(images.shape)
    for n, angle in enumerate(np.radians(degrees)):
        for i, weight in enumerate(weights / weights.sum()):
            shift = (0, -round(i * math.sin(angle)), -round(i * math.cos(angle)))
            expected[n] += weight * ndimage.shift(images[n], shift, order=0, mode="nearest")
    assert np.allclose(filters.streak(images, 10, 3, torch.tensor(degrees)), expected, atol=2e-3)


def test_zoom_equals_scipys_on_an_oblong(images):
    enlarged = ndimage.zoom(images[..., 7:29, 15:55], (1, 1, 39 / 22, 70 / 40), order=1)  # 38.5 rounds up.
    assert np.allclose(filters.mean_zoom(images, (1.75,)), enlarged[..., 1:38, :], atol=1e-3)


def test_elastic_equals_scipys_two_warps(images, draws):
    replay = Draws(draws.generator.clone_state(), draws.device)
    moves, noise = replay.uniform(-3, 3, 2, 3, 2).numpy(), replay.uniform(-20, 20, 2, 2, 37, 70)
    field = ndimage.gaussian_filter(noise, 2, truncate=3, axes=(2, 3))
    points = np.array([[47, 30], [47, 6], [23, 6]])
    y, x = np.mgrid[:37, :70]
    result = digital.elastic_transform(images, draws, 20, 2, 3)
    for n in range(2):
        back = np.linalg.solve(np.c_[points + moves[n], np.ones(3)], points)
        source = np.dstack([x, y, np.ones_like(x)]) @ back
        warped = ndimage.map_coordinates(
            images[n, 0], [source[..., 1], source[..., 0]], order=1, mode="mirror"
        )
        expected = ndimage.map_coordinates(
            warped, [y + field[n, 1], x + field[n, 0]], order=1, mode="reflect"
        )
        assert np.allclose(result[n, 0], expected, atol=0.02)


def test_brightness_and_saturation_equal_a_trip_through_hsv(draws):
    pixels = [(0, 0, 0), (90, 90, 90), (255, 10, 40), (20, 200, 190), (100, 110, 120)]
    x = torch.tensor(pixels).float().view(-1, 3, 1, 1)
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels]
    brighter = [colorsys.hsv_to_rgb(h, s, min(v + 51, 255)) for h, s, v in hsv]
    stronger = [colorsys.hsv_to_rgb(h, min(2 * s + 0.1, 1), v) for h, s, v in hsv]
    assert np.allclose(digital.brightness(x.clone(), draws, 0.2).flatten(1), brighter, atol=1e-3)
    assert np.allclose(digital.saturate(x.clone(), draws, 2, 0.1).flatten(1), stronger, atol=1e-3)


@pytest.mark.parametrize(("size", "roughness"), [(32, 19.5), (64, 15), (224, 11.8)])
def test_ice_has_the_statistics_of_the_photographs(draws, size, roughness):
    ice = weather.ice(draws, 8, size, size, roughness)
    assert ice.std((2, 3)).mean().item() == pytest.approx(23, rel=0.05)
    assert ice.diff().abs().mean().item() == pytest.approx(roughness, rel=0.05)


def test_distance_is_euclidean_up_to_the_cap(draws):
    mask = draws.uniform(0, 1, 1, 1, 60, 90) < 0.001
    expected = np.minimum(ndimage.distance_transform_edt(~mask[0, 0]), 20)
    assert expected.max() == 20
    assert np.allclose(weather.distance_to(mask)[0, 0], expected)


def test_canny_keeps_a_weak_edge_only_where_it_joins_a_strong_one():
    x = torch.zeros(2, 1, 12, 8)
    x[0, 0, :, 4:] = torch.arange(42, 18, -2)[:, None]
    x[1, 0, :, 4:] = 20
    edges = weather.canny(x, 50, 150)
    assert edges[0, 0].sum(1).tolist() == [1] * 12
    assert not edges[1].any()


@pytest.mark.parametrize("factor", [0.25, 0.6, 0.95])
def test_pixelating_a_batch_equals_pillow_on_each_image(images, draws, factor):
    box = Image.Resampling.BOX
    pixelated = digital.pixelate(images.clone(), draws, factor)
    for image, result in zip(images.byte().permute(0, 2, 3, 1).numpy(), pixelated, strict=True):
        coarse = Image.fromarray(image).resize((int(70 * factor), int(37 * factor)), box)
        assert np.array_equal(result.permute(1, 2, 0), coarse.resize((70, 37), box))


@pytest.mark.parametrize("side", [5, 21])
def test_small_and_large_kernels_equal_scipys(images, side):
    kernels = torch.rand(2, 1, side, side + 2, generator=torch.Generator().manual_seed(0)) / side**2
    expected = [
        signal.correlate(image, kernel, "valid") for image, kernel in zip(images, kernels, strict=True)
    ]
    assert np.allclose(filters.correlate(images, kernels), expected, atol=2e-3)
