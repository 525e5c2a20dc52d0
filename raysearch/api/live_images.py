"""One item of a data set in memory, as a PNG file and a label."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from raysearch.api.live_transforms import Statistics
from raysearch.errors import InputError

ROUNDING = 1e-3
"""How far outside [0, 1] a pixel may lie once its normalisation is undone."""
IMAGE_KEYS = ("pixel_values", "image", "img")
LABEL_KEYS = ("label", "labels", "target")


def image_and_label(item: Any) -> tuple[Any, Any]:
    """Either is None if the item lacks it."""
    if isinstance(item, Mapping):
        image = next((item[key] for key in IMAGE_KEYS if key in item), None)
        return image, next((item[key] for key in LABEL_KEYS if key in item), None)
    if isinstance(item, tuple | list) and len(item) >= 2:
        return item[0], item[1]
    return None, None


def as_label(label: Any, where: str) -> int | str:
    plain = label.tolist() if hasattr(label, "tolist") else label
    if not isinstance(plain, int | str):
        raise InputError(f"{where} should have one class as its label: a whole number or a name.")
    return plain


def is_normalised(image: Any) -> bool:
    """Whether it has floats outside [0, 1]."""
    pixels = np.asarray(image)
    return pixels.dtype.kind == "f" and not _is_in_range(pixels)


def is_same_image(first: Any, second: Any) -> bool:
    return bool(np.array_equal(np.asarray(first), np.asarray(second)))


def as_png(image: Any, statistics: Statistics | None, where: str) -> bytes:
    """`statistics` is the normalisation to undo, and `where` names the item in messages."""
    if not isinstance(image, Image.Image):
        image = Image.fromarray(_as_pixels(image, statistics, where))
    if image.mode in ("CMYK", "YCbCr"):
        image = image.convert("RGB")
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def _is_in_range(pixels: Any) -> bool:
    return bool(-ROUNDING <= pixels.min() <= pixels.max() <= 1 + ROUNDING)


def _as_pixels(image: Any, statistics: Statistics | None, where: str) -> Any:
    """H×W or H×W×C, in uint8."""
    pixels = np.asarray(image)
    if pixels.ndim == 4 and len(pixels) == 1:  # As an image processor gives it.
        pixels = pixels[0]
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and pixels.shape[2] > 4:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.dtype.kind not in "uif":
        raise InputError(f"{where} should be a PIL image, or an array of C×H×W or H×W×C, not {pixels.shape}.")
    if pixels.dtype != np.uint8:
        if statistics:
            mean, std = statistics
            pixels = pixels * std + mean
        if not _is_in_range(pixels):
            raise InputError(
                f"{where} has pixels from {pixels.min():.3g} to {pixels.max():.3g}. Give them as uint8, or "
                "as floats from 0 to 1: noise and corruptions come before a model's normalisation."
            )
        pixels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels
