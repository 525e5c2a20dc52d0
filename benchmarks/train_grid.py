"""Train `grids/space.yaml` on one core without Ray, and print the table that `benchmarks.guided` replays.

python -m benchmarks.train_grid data.source=fashion_mnist > benchmarks/grids/fashion_mnist.csv
"""

import sys
from pathlib import Path

import pandas as pd
import torch

from raysearch import data
from raysearch.hardware import Hardware
from raysearch.measure.scoring import under_noise
from raysearch.spec import Configuration, Spec, load_spec
from raysearch.store.records import Score
from raysearch.training.trainer import Trainer

SPACE = Path(__file__).parent / "grids" / "space.yaml"
BY_POSITION = "data.rules=1"
"""Splits a copy of a built-in data set as the original is split. Only a saved run may have this setting."""
COLUMNS = ["family", "patch_gaussian_width", "patch_gaussian_sigma", "clean_accuracy", "gaussian_accuracy"]


def scores(spec: Spec, configuration: Configuration, dataset: data.Dataset) -> dict[str, float]:
    trainer = Trainer(configuration, 0, dataset, Hardware.here())
    for _ in range(spec.train.epochs):
        trainer.history.append(trainer.run_epoch())
    batches = dataset.validation.batches(trainer.task.chunk_size(dataset.shape), trainer.hardware.device)
    result = under_noise(trainer.model.eval(), batches, spec.selection.sigmas, trainer.task)
    score = Score(evaluation_id="", kind="gaussian", settings={}, **result)
    clean, *noisy = (score.correct(condition).mean() for condition in score.bits)
    return {"clean_accuracy": clean, "gaussian_accuracy": sum(noisy) / len(noisy)}


def train_grid(spec: Spec) -> pd.DataFrame:
    dataset = data.prepare(spec.data)
    return pd.DataFrame(
        {"family": family, **configuration.settings, **scores(spec, configuration, dataset)}
        for family, space in spec.spaces.items()
        for configuration in map(space.at, space.points())
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    grid = train_grid(load_spec(SPACE, [BY_POSITION, *sys.argv[1:]]))
    grid[COLUMNS].round(5).to_csv(sys.stdout, index=False)
