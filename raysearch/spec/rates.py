"""The learning rate of a configuration that sets none."""

import re
from pathlib import PurePosixPath

from raysearch.spec.adaptation import adaptation_for
from raysearch.spec.recipe import Model, Train

ADAMW_FINE_TUNING_RATES = {
    r"dinov2": 2e-5,
    r"^(resnet-?(18|50)|mobilenet_?v3|convnext[_-]tiny)(?![a-z\d])": 2e-4,
}
"""By a pattern that a classifier's name holds. docs/search-space.md says how they were found."""


def default_rate(model: Model, train: Train, *, by_network: bool) -> float:
    """That of the way in which the model is adapted, unless `by_network` finds one for its network."""
    adaptation = adaptation_for(train.freeze, is_trained=model.is_trained)
    if by_network and model.is_trained and train.optimizer == "adamw":
        for pattern, rate in ADAMW_FINE_TUNING_RATES.items():
            if re.search(pattern, _network_name(model)):
                return rate
    return adaptation.rates[train.optimizer]


def _network_name(model: Model) -> str:
    """Without its publisher. A function's name says nothing of its network, and a folder's can change."""
    if model.function or model.folder:
        return ""
    return PurePosixPath(str(model)).name.lower()
