"""A batch's labels under `train.feature_loss`."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class FeatureTargets:
    """The labels, and the features that the model gave the clean images before it trained."""

    labels: Tensor
    features: Tensor
    """N×D."""
    spread: Tensor
    """The mean squared distance of all training images' features from their centre."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Any) -> "FeatureTargets":
        return FeatureTargets(self.labels[rows], self.features[rows], self.spread)
