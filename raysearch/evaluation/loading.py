"""Saved weights back into a model."""

import safetensors.torch

from raysearch.models import Classifier, build_model
from raysearch.spec.recipe import Model, Train
from raysearch.store.manifest import DataFacts


def trained_model(model: Model, train: Train, data: DataFacts, weights: bytes) -> Classifier:
    """On the CPU, in eval mode."""
    statistics = {"mean": data.mean, "std": data.std}
    module = build_model(
        model, shape=data.shape, classes=len(data.classes), train=train, download=False, **statistics
    )
    module.load_state_dict(safetensors.torch.load(weights))
    return module.eval()
