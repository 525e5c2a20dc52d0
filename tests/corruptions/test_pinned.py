"""Values from code that matched the authors' own programs, so that a clone without them still checks it."""

import math

import pytest
import torch

from raysearch.augment import balance_uint8
from raysearch.corruptions import corrupt

PLACES = ((0, 3, 5), (1, 16, 8), (2, 27, 20))
# In grey levels, at severity 4 or τ = e: the mean, the mean absolute change, and the values at PLACES.
PINNED = {
    "defocus_blur": (148.0, 9.06, [54, 112, 182]),
    "zoom_blur": (145.34, 14.77, [73, 100, 175]),
    "gaussian_blur": (147.7, 10.2, [55, 114, 180]),
    "brightness": (183.93, 35.71, [85, 119, 181]),
    "contrast": (147.75, 31.74, [116, 131, 157]),
    "saturate": (115.02, 33.19, [32, 1, 81]),
    "pixelate": (148.46, 5.66, [45, 91, 178]),
    "jpeg_compression": (148.05, 13.72, [41, 118, 178]),
    "bass": (146.89, 37.82, [117, 88, 127]),
}


def formula_image():
    """A ramp, fine texture and blocks: 1×3×32×32 uint8."""
    y, x = torch.meshgrid(torch.arange(32), torch.arange(32), indexing="ij")
    channels = [3 * x + 4 * y + x * y * (c + 1) % 23 + 60 * ((x // 8 + y // (4 + c)) % 2) for c in range(3)]
    return torch.stack(channels)[None].clamp(max=255).byte()


@pytest.mark.parametrize("name", PINNED)
def test_values_stay_as_they_were_verified(name):
    image, (mean, change, values) = formula_image(), PINNED[name]
    (result,) = (
        balance_uint8(image, math.e).float() if name == "bass" else corrupt(image / 255, name, 4) * 255
    )
    assert result.mean().item() == pytest.approx(mean, abs=0.05)
    assert (result - image[0]).abs().mean().item() == pytest.approx(change, abs=0.05)
    assert [round(result[place].item()) for place in PLACES] == pytest.approx(values, abs=1)
