"""Which images each model got right, read from the `outcomes` and `labels` tables."""

from collections import defaultdict
from collections.abc import Mapping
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
    seeds: tuple[int, ...] = ()
    """The seed of each row. By default they count from 0."""

    def minus(self, other: "Hits") -> "Hits":
        """The difference of two measures of the same trials and images."""
        counts = self.counts * other.cells - other.counts * self.cells
        return Hits(counts, self.cells * other.cells, self.seeds)


def read_hits(
    outcomes: pd.DataFrame, groups: list[list[str]], seeds: Mapping[str, int] | None = None
) -> dict[int, Hits]:
    """Add up the rows of `outcomes` for each group of trial ids, by the group's position.

    A group is left out unless all its trials have as many cells and images as the most complete trial.
    `seeds` has each trial's seed. Without it, the trials of two groups are paired in their order.
    """
    images = int(outcomes["total"].max()) if len(outcomes) else 0
    rows = outcomes[outcomes["total"] == images]
    packed = defaultdict(list)
    for trial_id, bits in zip(rows["trial_id"].tolist(), rows["bits"].tolist(), strict=True):
        packed[trial_id].append(np.frombuffer(bits, np.uint8))
    cells = max(map(len, packed.values()), default=0)
    hits = {}
    for position, group in enumerate(groups):
        if group and all(len(packed[trial_id]) == cells > 0 for trial_id in group):
            bits = np.unpackbits(np.array([packed[trial_id] for trial_id in group]), axis=2, count=images)
            own = tuple(seeds.get(trial_id, 0) for trial_id in group) if seeds else ()
            hits[position] = Hits(bits.sum(1, dtype=np.int16), cells, own)
    return hits


def read_seeds(trials: pd.DataFrame) -> dict[str, int]:
    """Each trial's seed, by its id. Empty if the table has no seeds."""
    if "seed" not in trials:
        return {}
    return {trial_id: int(seed) for trial_id, seed in trials[["trial_id", "seed"]].dropna().to_numpy(object)}


def read_classes(labels: pd.DataFrame, split: str) -> NDArray[np.int64]:
    """The class of each image of a split."""
    return np.asarray(labels[labels["split"] == split].sort_values("image")["label"], dtype=np.int64)
