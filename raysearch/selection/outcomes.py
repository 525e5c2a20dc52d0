"""How each model did on each image, read from the `outcomes` and `labels` tables."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from raysearch.evaluation.spread import Window
from raysearch.selection.matched import MatchedCells


@dataclass(frozen=True)
class Hits:
    """One measure of one configuration."""

    counts: NDArray[np.int16]
    """Seeds × images: in how many of the cells the model got the image right."""
    cells: int
    """How many cells (noise levels, severities) the measure averages over."""
    seeds: tuple[int, ...] = ()
    """The seed of each row. By default they count from 0."""
    shown: NDArray[np.int16] | None = None
    """How many of the cells hold each image, where the images are spread. Otherwise all do."""

    @classmethod
    def unpacked(cls, cells: list[list[bytes]], images: int, seeds: tuple[int, ...]) -> "Hits":
        """From seeds × cells of packed bits."""
        packed = np.array([[np.frombuffer(bits, np.uint8) for bits in seed_cells] for seed_cells in cells])
        right = np.unpackbits(packed, axis=2, count=images)
        return cls(right.sum(1, dtype=np.int16), len(cells[0]), seeds)

    @classmethod
    def spread(cls, cells: list[list[tuple[bytes, Window]]], images: int, seeds: tuple[int, ...]) -> "Hits":
        """From seeds × cells of packed bits, each of the `images` in its window."""
        _, first_window = cells[0][0]
        counts = np.zeros((len(cells), first_window.pool), np.int16)
        shown = np.zeros_like(counts)
        for row, seed_cells in enumerate(cells):
            for bits, window in seed_cells:
                positions = window.positions(images)
                counts[row, positions] += np.unpackbits(np.frombuffer(bits, np.uint8), count=images)
                shown[row, positions] += 1
        return cls(counts, len(cells[0]), seeds, shown[0])

    @property
    def images(self) -> int:
        return int(self.counts.shape[1])

    @property
    def chances(self) -> NDArray[np.int16]:
        """In how many cells each image could have been right."""
        return np.full(self.images, self.cells, np.int16) if self.shown is None else self.shown

    def evened(self, classes: NDArray[np.int64] | None) -> NDArray[Any]:
        """As `counts`, had every cell held every image.

        An accuracy on spread images is hits over chances, in each class. These stand-ins have that ratio as
        their mean, and its variance when images are resampled: they are its linearisation.
        """
        if self.shown is None:
            return self.counts
        labels = np.zeros(self.images, np.int64) if classes is None else classes[: self.images]
        chances = np.maximum(np.bincount(labels, self.shown), 1)[labels]
        ratios = np.stack([np.bincount(labels, right)[labels] for right in self.counts]) / chances
        moves = (self.counts - ratios * self.shown) * (np.bincount(labels)[labels] / chances)
        evened: NDArray[Any] = self.cells * (ratios + moves)
        return evened

    def minus(self, other: "Hits") -> "Hits":
        """The difference of two measures of the same trials and images."""
        counts = self.counts * other.cells - other.counts * self.cells
        return Hits(counts, self.cells * other.cells, self.seeds)


def read_hits(
    outcomes: pd.DataFrame, models: list[list[str]], seeds: Mapping[str, int] | None = None
) -> dict[int, Any]:
    """Add up the rows of `outcomes` for each model, given as its trial ids, by the model's position.

    A model is left out unless all its trials have as many cells and images as the most complete trial.
    `seeds` has each trial's seed. Without it, the trials of two models are paired in their order.
    The values are `Hits` or, for rows that hold a detector's matches, `MatchedCells`.
    """
    images = int(outcomes["total"].max()) if len(outcomes) else 0
    rows = outcomes[outcomes["total"] == images]
    combine: Any
    if _has_values(rows, "matches"):
        combine = MatchedCells
        cells = rows["matches"].tolist()
    else:
        combine = Hits.unpacked
        cells = rows["bits"].tolist()
    if _has_values(rows, "pool"):
        combine = Hits.spread
        windows = [Window(int(start), int(pool)) for start, pool in rows[["start", "pool"]].to_numpy()]
        cells = list(zip(cells, windows, strict=True))

    cells_by_trial = defaultdict(list)
    for trial_id, cell in zip(rows["trial_id"].tolist(), cells, strict=True):
        cells_by_trial[trial_id].append(cell)
    most_cells = max(map(len, cells_by_trial.values()), default=0)
    if not most_cells:
        return {}
    hits = {}
    for position, trial_ids in enumerate(models):
        by_seed = [cells_by_trial[trial_id] for trial_id in trial_ids]
        if by_seed and all(len(trial_cells) == most_cells for trial_cells in by_seed):
            model_seeds = tuple(seeds.get(trial_id, 0) for trial_id in trial_ids) if seeds else ()
            hits[position] = combine(by_seed, images, model_seeds)
    return hits


def _has_values(rows: pd.DataFrame, column: str) -> bool:
    return column in rows and bool(rows[column].notna().any())


def read_seeds(trials: pd.DataFrame) -> dict[str, int]:
    """Each trial's seed, by its id. Empty if the table has no seeds."""
    if "seed" not in trials:
        return {}
    return {trial_id: int(seed) for trial_id, seed in trials[["trial_id", "seed"]].dropna().to_numpy(object)}


def read_classes(labels: pd.DataFrame, split: str) -> NDArray[np.int64]:
    """The class of each image of a split."""
    return np.asarray(labels[labels["split"] == split].sort_values("image")["label"], dtype=np.int64)


def read_class_sizes(labels: pd.DataFrame, split: str) -> NDArray[np.intp]:
    """How many images of a split each class has, of the classes that have any."""
    _, sizes = np.unique(read_classes(labels, split), return_counts=True)
    return sizes


def read_groups(labels: pd.DataFrame, split: str) -> NDArray[np.int64] | None:
    """The group of each image of a split. None if no two images share one."""
    if "group" not in labels:
        return None
    groups = labels[labels["split"] == split].sort_values("image")["group"]
    return np.asarray(groups, dtype=np.int64) if groups.notna().any() else None
