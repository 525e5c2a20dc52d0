"""How many bits the pixels of 16-bit images use: a scanner often fills only 10, 12 or 14."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.errors import InputError
from raysearch.spec.data import Data

LOST_BITS = 4
"""An image that uses this many bits fewer than the brightest would keep 16 grey levels at most."""


def choose_bit_depth(bits: NDArray[Any], settings: Data, trained_at: int | None = None) -> int | None:
    """From the bits that each image uses, 0 if it is not a 16-bit one. None if none is.

    `trained_at` is the depth of the images that the model learns, or has learnt, from, if those are others.
    """
    bits = bits[bits > 0]
    if not len(bits) or settings.rules == 1:
        return None
    if settings.bit_depth:
        return settings.bit_depth
    most, usual = int(bits.max()), int(np.sort(bits)[len(bits) // 2])
    depth = trained_at or most
    if most > depth or usual <= depth - LOST_BITS:
        others = f"the model's training images used {depth}" if trained_at else f"the brightest uses {most}"
        own = f"Some 16-bit images use {most}" if most > depth else f"Most 16-bit images use {usual}"
        raise InputError(
            f"{own} bits, and {others}. Set data.bit_depth to the number that white has, such as 12. "
            "Brighter pixels then become white."
        )
    return depth
