"""Spreading a split's images over the cells of a measure, so that each cell has other images.

The same images in every cell would mostly measure those images.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Window(NamedTuple):
    """A cell's images: those from `start` on. After the split's first `pool` images they begin again."""

    start: int
    pool: int

    def positions(self, images: int) -> NDArray[np.int64]:
        """The number of each of the cell's images within the split."""
        return (self.start + np.arange(images)) % self.pool

    def ranges(self, images: int) -> list[tuple[int, int]]:
        """The same as one or two runs, each with its start and its stop."""
        stop = self.start + images
        return [(self.start, stop)] if stop <= self.pool else [(self.start, self.pool), (0, stop - self.pool)]


def spread(
    names: Sequence[str], severities: Sequence[int], images: int, size: int
) -> dict[tuple[str, int], Window]:
    """The window of each cell of `images`, in a split of this `size`. Empty if each cell holds them all.

    One severity's cells lie side by side, so that each severity sees as many different images as it can.
    """
    cells = [(name, severity) for severity in severities for name in names]
    pool = min(len(cells) * images, size)
    return {cell: Window(at * images % pool, pool) for at, cell in enumerate(cells)} if images < pool else {}
