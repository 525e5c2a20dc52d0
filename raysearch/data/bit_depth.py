"""How many bits the pixels of 16-bit images use: a scanner often fills only 10, 12 or 14."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.errors import InputError
from raysearch.spec.data import Data

LOST_BITS = 4
"""An image that uses this many bits fewer than the brightest would keep 16 grey levels at most."""
DARK_COLOUR = -1
"""Stands for the bits of a 16-bit colour image that uses 12 or fewer. Pillow reads only its top 8 of 16."""


def choose_bit_depth(bits: NDArray[Any], settings: Data, trained_at: int | None = None) -> int | None:
    """From the bits that each image uses, 0 if it is not a 16-bit one. None if none is.

    `trained_at` is the depth of the images that the model learns, or has learnt, from, if those are others.
    """
    if not settings.conventions.finds_bit_depth:
        return None
    if settings.bit_depth != 16 and 2 * np.sum(bits == DARK_COLOUR) > len(bits):
        raise InputError(
            "The colour images have 16 bits a channel and use 12 or fewer, so they would be read as nearly "
            "black. Save them with 8 bits, or stretched to 16. If they are meant to be so dark, set "
            "data.bit_depth: 16."
        )
    bits = bits[bits > 0]
    if not len(bits):
        return None
    if settings.bit_depth:
        return settings.bit_depth
    most = int(bits.max())
    usual = int(np.sort(bits)[len(bits) // 2])
    depth = trained_at or most
    if most > depth or usual <= depth - LOST_BITS:
        others = f"the model's training images used {depth}" if trained_at else f"the brightest uses {most}"
        finding = f"Some 16-bit images use {most}" if most > depth else f"Most 16-bit images use {usual}"
        raise InputError(
            f"{finding} bits, and {others}. Set data.bit_depth to the number that white has, such as 12. "
            "Brighter pixels then become white."
        )
    return depth
