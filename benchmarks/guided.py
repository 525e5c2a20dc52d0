"""Replay guided search on two grids that were really trained, and count the trials until a good pick.

A good pick meets Z and is within 1 point of the whole grid's pick. The sampler is chosen on Fashion-MNIST.
"""

import statistics
from collections.abc import Callable
from functools import partial

import pandas as pd
import torch
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler

from benchmarks.train_grid import SPACE
from raysearch.pipeline.search.sampler import STARTUP_TRIALS, Observation, Point, suggest
from raysearch.selection.rule import TOLERANCE
from raysearch.spec import load_spec

REPEATS = 20
MARGINS = (1, 2, 4)
"""Z is this many points below the baseline."""
SAMPLERS = {
    "GP": partial(GPSampler, n_startup_trials=STARTUP_TRIALS),
    "TPE": partial(TPESampler, n_startup_trials=STARTUP_TRIALS),
    "random": RandomSampler,
}


def observations(name: str, margin: float) -> dict[Point, Observation]:
    baseline, *rows = pd.read_csv(SPACE.with_name(f"{name}.csv")).itertuples()
    return {
        (int(row.patch_gaussian_width), row.patch_gaussian_sigma): Observation(
            row.gaussian_accuracy - row.clean_accuracy,
            baseline.clean_accuracy - margin / 100 - row.clean_accuracy,
        )
        for row in rows
    }


def good_points(grid: dict[Point, Observation]) -> set[Point]:
    feasible = {point: seen.robustness for point, seen in grid.items() if seen.shortfall <= TOLERANCE}
    return {point for point, robustness in feasible.items() if robustness >= max(feasible.values()) - 0.01}


def trials_needed(
    grid: dict[Point, Observation], sampler: Callable[..., BaseSampler], seed: int, in_flight: int = 1
) -> int:
    axes, good, tried = load_spec(SPACE).spaces["patch_gaussian"].axes, good_points(grid), list[Point]()
    while good.isdisjoint(tried):
        history = [(p, grid[p] if i <= len(tried) - in_flight else None) for i, p in enumerate(tried)]
        tried.append(suggest(axes, history, lambda p: p not in tried, seed=seed, sampler=sampler))
    return len(tried)


def measure() -> dict[str, float]:
    torch.set_num_threads(1)
    figures = {}
    for name in ("fashion_mnist", "cifar10"):
        for margin in MARGINS:
            grid, title = observations(name, margin), f"{name}, Z = baseline - {margin}%"
            figures[f"{title}: good points of {len(grid)}"] = len(good_points(grid))
            ways = {label: (sampler, 1) for label, sampler in SAMPLERS.items()}
            for label, (sampler, in_flight) in (ways | {"GP, 4 in flight": (SAMPLERS["GP"], 4)}).items():
                counts = [trials_needed(grid, sampler, seed, in_flight) for seed in range(REPEATS)]
                figures[f"{title}: {label} (median trials)"] = statistics.median(counts)
    return figures
