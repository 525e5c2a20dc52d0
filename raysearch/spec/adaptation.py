"""The ways of adapting a model to the data. The rest of raysearch reads these records, and names none."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

PROCEDURES = "raysearch.training.procedures"


@dataclass(frozen=True, kw_only=True, eq=False)
class Adaptation:
    """How a trial trains, what it saves, and what the report calls it. It needs no torch."""

    title: str
    """As in `ResNet-18, fine-tuned`."""
    label: str
    """For a trial's label, where the shared recipe adapts in another way."""
    freeze: str
    """The value of `train.freeze` that asks for it."""
    from_trained: bool | None = None
    """Whether it is only for models that start from trained weights, or only for the others."""
    procedure: str
    """The `module:class` of its `Procedure`, which trains it and knows what that costs."""
    rates: Mapping[str, float]
    """The default learning rate of each optimiser, for a network that has none of its own."""
    settings: tuple[str, ...] | None = None
    """The settings of `train` that apply to it, unless those of training in epochs do."""
    keeps_backbone: bool = False
    """Only the last layer changes. Trials then share the backbone's features and its file, and a seed
    changes nothing but the augmentation."""

    @property
    def has_epochs(self) -> bool:
        """Whether it takes optimiser steps, and so has a learning rate and a pace."""
        return self.settings is None or "epochs" in self.settings


FROM_SCRATCH = Adaptation(
    title="trained from scratch",
    label="fine-tuned",  # Beside probes, the user's own function is taken to load trained weights.
    freeze="none",
    from_trained=False,
    procedure=f"{PROCEDURES}:Procedure",
    rates={"sgd": 0.1, "adamw": 1e-3, "muon": 0.1},
)
FINE_TUNE = Adaptation(
    title="fine-tuned",
    label="fine-tuned",
    freeze="none",
    from_trained=True,
    procedure=f"{PROCEDURES}:Procedure",
    rates={"sgd": 1e-3, "adamw": 1e-4, "muon": 1e-3},
)
FINE_TUNE_WITH_FIXED_STATISTICS = replace(
    FINE_TUNE, freeze="batch_norm", from_trained=None, procedure=f"{PROCEDURES}:FixedBatchNorm"
)
PROBE = Adaptation(
    title="probed",
    label="frozen",
    freeze="backbone",
    procedure=f"{PROCEDURES}:Probe",
    rates=FINE_TUNE.rates,
    settings=("freeze", "views", "loss", "label_smoothing", "balance"),
    keeps_backbone=True,
)
ADAPTATIONS = [FROM_SCRATCH, FINE_TUNE, FINE_TUNE_WITH_FIXED_STATISTICS, PROBE]


def freeze_values() -> list[str]:
    return list(dict.fromkeys(adaptation.freeze for adaptation in ADAPTATIONS))


def adaptation_for(freeze: str, *, is_trained: bool) -> Adaptation:
    """The one that this `train.freeze` asks for, of a model that does or does not start trained."""
    for adaptation in ADAPTATIONS:
        if adaptation.freeze == freeze and adaptation.from_trained in (None, is_trained):
            return adaptation
    raise ValueError(f"should be one of {', '.join(freeze_values())}")
