"""What a `transformers` image processor does, found by running it. Its settings mean other things in each."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from raysearch.errors import InputError
from raysearch.store.interface import ModelInput

RAMP_HEIGHT, RAMP_WIDTH = 256, 512
SMALL_SIDE = 61
"""No network's size."""
SAME_SHARE = 1.25
"""A crop keeps half as much of the ramps' width as of their height, and a squash the same share of both."""


def processed(processor: Any, image: Image.Image) -> Tensor:
    """Float C×H×W."""
    pixels: Tensor | None = processor(image, return_tensors="pt").get("pixel_values")
    if pixels is None or pixels.ndim != 4 or len(pixels) != 1 or pixels.shape[1] not in (1, 3):
        raise InputError(
            f"{type(processor).__name__} does not turn an image into one grid of pixels, which is all that "
            "raysearch can give a model."
        )
    return pixels[0].float()


def measure_input(processor: Any) -> ModelInput:
    colours = _measure_colours(processor)
    across = processed(processor, Image.fromarray(_ramp(RAMP_WIDTH, RAMP_HEIGHT)))
    down = processed(processor, Image.fromarray(_ramp(RAMP_HEIGHT, RAMP_WIDTH).transpose(1, 0, 2)))
    small = processed(processor, Image.new("RGB", (SMALL_SIDE, SMALL_SIDE)))
    if small.shape[1:] == (SMALL_SIDE, SMALL_SIDE):  # It does not resize.
        return colours
    height, width = small.shape[1:]
    taken = replace(colours, size=(height, width), fit="crop", interpolation=_interpolation(processor))
    if across.shape != small.shape:  # It keeps the proportions, so raysearch matches only square images.
        return taken

    share_across = _share_kept(as_levels(across, colours)[0].mean(0))
    share_down = _share_kept(as_levels(down, colours)[0].mean(1))
    is_squashed = share_down < SAME_SHARE * share_across
    resized_height = max(round(height / share_down), height)
    return replace(
        taken,
        fit="squash" if is_squashed else "crop",
        crop_fraction=height / resized_height,
        crop_offset="nearest" if hasattr(processor, "data_config") else "down",  # timm's, or the library's.
    )


def as_levels(pixels: Tensor, taken: ModelInput) -> Tensor:
    """From a network's C×H×W input back to red, green and blue from 0 to 255."""
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in taken.normalisation or ((0.0,), (1.0,)))
    return ((pixels.flip(0) if taken.bgr else pixels) * std + mean) * 255


def _measure_colours(processor: Any) -> ModelInput:
    def centre(colour: tuple[int, int, int]) -> Tensor:
        pixels = processed(processor, Image.new("RGB", (RAMP_HEIGHT, RAMP_HEIGHT), colour))
        return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2].double()

    black = centre((0, 0, 0))
    span = centre((255, 255, 255)) - black
    if not bool((span > 0).all()):
        raise InputError(f"{type(processor).__name__} does not scale pixels by a fixed mean and deviation.")
    red = (centre((255, 0, 0)) - black) / span
    bgr = bool(red[-1] > red[0])
    if bgr:
        black = black.flip(0)
        span = span.flip(0)
    return ModelInput(channels=len(span), bgr=bgr, mean=_rounded(-black / span), std=_rounded(1 / span))


def _rounded(values: Tensor) -> tuple[float, ...]:
    """To the digits that float32 pixels give, so that 0.485 comes back as that."""
    return tuple(float(f"{value:.6g}") + 0.0 for value in values.tolist())


def _ramp(length: int, lines: int) -> NDArray[np.uint8]:
    """lines × length × 3, from black to white. Each line rounds differently, so their mean is exact."""
    rounding = np.arange(lines)[:, None] * 0.618034 % 1
    levels = ((np.arange(length) + 0.5) / length * 255 + rounding).astype(np.uint8)
    return np.stack([levels] * 3, axis=2)


def _share_kept(line: Tensor) -> float:
    """Of a ramp, by the slope of what is left of it. The filter bends its ends, so those are left out."""
    margin = max(len(line) // 10, 2)
    inner = line[margin:-margin].numpy()
    slope = np.polyfit(np.arange(len(inner)), inner, 1)[0]
    return float(slope * len(line) / 255)


def _interpolation(processor: Any) -> str:
    if hasattr(processor, "data_config"):
        return str(processor.data_config["interpolation"])
    resample = getattr(processor, "resample", None)
    if isinstance(resample, int):
        return Image.Resampling(resample).name.lower()
    return str(getattr(resample, "value", "bilinear")).removesuffix("-exact")
