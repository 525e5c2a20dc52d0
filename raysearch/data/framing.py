"""The size and the crop at which a data set's images are read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data.bit_depth import choose_bit_depth
from raysearch.data.decode import Framing
from raysearch.data.index import ImageIndex
from raysearch.spec.data import Data, is_large

IMAGENET_SIDE = 224
IMAGENET_CROP = 224 / 256


@dataclass(frozen=True)
class ImageSizes:
    """What a data set's images are like before any resize."""

    usual: Framing
    """How they are framed where no model has a say."""
    common: tuple[int, int] | None
    """The height and width, if all images have the same."""
    median_side: int
    """Of their shorter sides."""
    is_set: bool
    """Whether `data.image_size`, or a built-in data set, decides the usual size."""

    def are_whole(self, framing: Framing) -> bool:
        """Whether this framing leaves every image as it is."""
        return self.common == framing.shape[1:] and framing.crop_fraction == 1


ChooseFraming = Callable[[ImageSizes], Framing]


def choose_framing(
    facts: NDArray[Any], index: ImageIndex, settings: Data, choose: ChooseFraming | None
) -> tuple[Framing, ImageSizes]:
    """`choose` speaks for the run's models."""
    sizes = _image_sizes(facts, settings.image_size or index.image_size)
    framing = choose(sizes) if choose else sizes.usual
    depth = index.bit_depth or choose_bit_depth(facts["bits"], settings, framing.bit_depth)
    return replace(framing, bit_depth=depth), sizes


def _image_sizes(facts: NDArray[Any], side: int | None) -> ImageSizes:
    channels = 1 if facts["grey"].all() else 3
    heights = facts["height"]
    widths = facts["width"]
    common = None
    if (heights == heights[0]).all() and (widths == widths[0]).all():
        common = int(heights[0]), int(widths[0])
    median_side = int(np.median(np.minimum(heights, widths)))

    if common and _stay_as_they_are(*common, side):
        usual = Framing(channels, *common)
    else:
        square = side or min(max(median_side, 8), IMAGENET_SIDE)
        usual = Framing(channels, square, square, IMAGENET_CROP if is_large(square, square) else 1.0)
    return ImageSizes(usual, common, median_side, is_set=side is not None)


def _stay_as_they_are(height: int, width: int, side: int | None) -> bool:
    if side is not None:
        return height == width == side
    return not is_large(height, width) or height == width <= IMAGENET_SIDE
