"""Which images each model got right, read from the `outcomes` and `labels` tables."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray


@dataclass(frozen=True)
class Hits:
    """One measure of one configuration."""

    counts: NDArray[np.int16]
    """Seeds × images: in how many of the cells the model got the image right."""
    cells: int
    """How many cells (noise levels, severities) the measure averages over."""

    def minus(self, other: "Hits") -> "Hits":
        """The difference of two measures of the same trials and images."""
        return Hits(self.counts * other.cells - other.counts * self.cells, self.cells * other.cells)


def read_hits(outcomes: pd.DataFrame, groups: list[list[str]]) -> dict[int, Hits]:
    """Add up the rows of `outcomes` for each group of trial ids, by the group's position.

    A group is left out unless all its trials have as many cells and images as the most complete trial.
    """
    images = int(outcomes["total"].max()) if len(outcomes) else 0
    rows = outcomes[outcomes["total"] == images]
    packed = defaultdict(list)
    for trial_id, bits in zip(rows["trial_id"].tolist(), rows["bits"].tolist(), strict=True):
        packed[trial_id].append(np.frombuffer(bits, np.uint8))
    cells = max(map(len, packed.values()), default=0)
    counts = {
        trial_id: np.unpackbits(np.stack(bits), axis=1, count=images).sum(0, dtype=np.int16)
        for trial_id, bits in packed.items()
        if len(bits) == cells
    }
    return {
        position: Hits(np.stack([counts[trial_id] for trial_id in group]), cells)
        for position, group in enumerate(groups)
        if group and all(trial_id in counts for trial_id in group)
    }


def read_classes(labels: pd.DataFrame, split: str) -> NDArray[np.int64]:
    """The class of each image of a split."""
    return np.asarray(labels[labels["split"] == split].sort_values("image")["label"], dtype=np.int64)
