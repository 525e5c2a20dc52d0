"""Saved weights back into a model."""

import safetensors.torch

from raysearch.spec.recipe import Model, Train
from raysearch.store.manifest import DataFacts
from raysearch.training.task import TaskModel
from raysearch.training.tasks import task_named


def trained_model(model: Model, train: Train, data: DataFacts, weights: bytes) -> TaskModel:
    """On the CPU, in eval mode."""
    statistics, saved = {"mean": data.mean, "std": data.std}, safetensors.torch.load(weights)
    module = task_named(data.task).build(
        model,
        shape=data.shape,
        classes=len(data.classes),
        train=train,
        download=False,
        saved=saved,
        **statistics,
    )
    module.load_state_dict(saved)
    return module.eval()
