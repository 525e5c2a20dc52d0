"""Train a 7 × 7 Patch Gaussian grid and its baseline on one core, for `benchmarks.guided` to replay.

python -m benchmarks.train_grid SOURCE benchmarks/grids/NAME.csv
"""

import sys

import pandas as pd
import torch

from raysearch import data
from raysearch.evaluation.scoring import chunk_size, under_noise
from raysearch.spec import Configuration, Spec, load_spec
from raysearch.store.records import Score
from raysearch.training.hardware import Hardware
from raysearch.training.trainer import Trainer

AXES = {"width": [4, 8, 12, 16, 20, 26, 32], "sigma": [0.05, 0.1, 0.2, 0.3, 0.5, 0.8, 1.2]}


def scores(spec: Spec, configuration: Configuration, dataset: data.Dataset) -> dict[str, float]:
    trainer = Trainer(spec.model, configuration, 0, dataset, Hardware.here())
    for _ in range(spec.train.epochs):
        trainer.history.append(trainer.run_epoch())
    batches = dataset.validation.batches(chunk_size(dataset.shape), trainer.hardware.device)
    result = under_noise(trainer.model.eval(), batches, spec.selection.sigmas)
    score = Score(evaluation_id="", kind="gaussian", settings={}, **result)
    clean, *noisy = (score.correct(condition).mean() for condition in score.bits)
    return {"clean_accuracy": clean, "gaussian_accuracy": sum(noisy) / len(noisy)}


def train_grid(source: str) -> pd.DataFrame:
    spec = load_spec(
        {
            "data": {"source": source, "train_limit": 5000, "validation": 2000, "test_limit": 100},
            "train": {"epochs": 6, "batch_size": 64, "lr": 0.05, "warmup_epochs": 1},
            "families": {"patch_gaussian": {"augment": [{"patch_gaussian": AXES}]}},
        }
    )
    dataset = data.prepare(spec.data)
    return pd.DataFrame(
        {"family": family, **dict(zip(AXES, point, strict=False)), **scores(spec, space.at(point), dataset)}
        for family, space in spec.spaces.items()
        for point in space.points()
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    table = train_grid(sys.argv[1])
    table[["family", *AXES, "clean_accuracy", "gaussian_accuracy"]].round(5).to_csv(sys.argv[2], index=False)
