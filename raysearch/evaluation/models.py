"""The models that are evaluated: what their scores are filed under, and how the tables list them."""

from dataclasses import dataclass, field
from typing import Any

from raysearch.spec import Configuration
from raysearch.spec.identity import digest


@dataclass(frozen=True)
class EvaluatedModel:
    """What is measured: a trial's weights, a reference model, or the data alone."""

    key: str
    """The digest that its scores are filed under."""
    trial_id: str | None = field(default=None, compare=False)
    configuration: Configuration | None = field(default=None, compare=False)
    reference: str | None = field(default=None, compare=False)
    weights: str = field(default="", compare=False)
    """The SHA-256 of a trial's weights file."""

    @classmethod
    def trained(cls, weights: str, trial_id: str, configuration: Configuration) -> "EvaluatedModel":
        return cls(score_key(weights, _threat_model(configuration)), trial_id, configuration, weights=weights)

    @property
    def threat_model(self) -> str:
        return _threat_model(self.configuration)


def score_key(weights: str, threat_model: str) -> str:
    """What a model's scores are filed under. Attacks on the same weights differ by threat model."""
    return weights if threat_model == "input" else digest([weights, threat_model])


def _threat_model(configuration: Configuration | None) -> str:
    balance = configuration and configuration.train.balance
    return balance.threat_model if balance else "input"


@dataclass(frozen=True)
class ListedModel:
    """An evaluated model as the tables list it."""

    evaluated: EvaluatedModel
    columns: dict[str, Any]
    """What identifies it in them."""
    label: str = ""
    is_finalist: bool = False
    """Whether it takes part in the final stage."""
    leads: bool = False
    """Whether it is a pick's lowest seed or a reference: these are analysed."""


DATA = EvaluatedModel("data")
DATA_ALONE = ListedModel(DATA, {})
