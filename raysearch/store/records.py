"""The records that are a run's truth: one for each trial, and one for each score of a set of weights."""

import base64
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from raysearch.passwords import without_passwords
from raysearch.spec.configuration import Cell
from raysearch.spec.trial import Trial
from raysearch.store.layout import backbone_file

Status = Literal["completed", "diverged", "failed", "pruned"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="null")


class Epoch(Record):
    """One epoch of a trial."""

    epoch: int
    """From 1."""
    loss: float | None
    lr: float
    """At the epoch's first step."""
    seconds: float
    accuracy: float | None = None
    """Clean validation accuracy, measured only where early stopping decides."""
    validation_accuracy: float | None = None
    """The same after every epoch, on the first `validation_images`."""
    validation_images: int | None = None


class EpochsSoFar(Record):
    """Of a trial or a shared start that is training. It is only for show, and is deleted when that ends."""

    epochs: list[Epoch]


class Proposal(Record):
    """A configuration that guided search chose, saved before it trains so that a resumed run finishes it."""

    config_id: str
    settings: dict[str, Cell]


class Backbone(Record):
    """The file of weights that the probes of one network share."""

    sha256: str
    size: int

    @property
    def file(self) -> str:
        return backbone_file(self.sha256)


class TrialRecord(Proposal):
    """How a trial ended, and the checksum of its weights."""

    trial_id: str
    seed: int
    status: Status
    error: Annotated[str, AfterValidator(without_passwords)] | None = None
    epochs: list[Epoch] = Field(default_factory=list)
    device: str | None = None
    precision: str | None = None
    threads: int | None = None
    node: str | None = None
    """The host name of the machine that finished it."""
    weights: str | None = None
    """The SHA-256 of `weights.safetensors`."""
    weights_bytes: int = 0
    backbone: Backbone | None = None
    """A probe's `weights.safetensors` holds only its head and, under `BACKBONE_KEY`, this one's SHA-256."""

    @classmethod
    def of(cls, trial: Trial, **outcome: Any) -> "TrialRecord":
        identity = {"trial_id": trial.trial_id, "config_id": trial.config_id, "seed": trial.seed}
        return cls.model_validate({**identity, "settings": trial.configuration.settings, **outcome})


class StartRecord(Record):
    """A shared start, whose checkpoint lies beside this."""

    start_id: str
    seed: int
    step: int
    seconds: float
    size: int
    """The checkpoint's, in bytes."""


class Score(Record):
    """The result of one evaluation of one model."""

    evaluation_id: str
    kind: str
    settings: dict[str, Any]
    total: int = 0
    bits: dict[str, str] = Field(default_factory=dict)
    """Which of the `total` images were classified correctly, packed, for each condition."""
    matches: dict[str, Any] = Field(default_factory=dict)
    """In their place, a detector's `Matches` in base64. From `Records`, they come as `StoredMatches`."""
    details: dict[str, Any] = Field(default_factory=dict)
    seconds: float = 0.0

    def correct(self, condition: str = "") -> NDArray[np.bool_]:
        packed = np.frombuffer(base64.b64decode(self.bits[condition]), np.uint8)
        return np.unpackbits(packed, count=self.total).view(np.bool_)


def pack(correct: ArrayLike) -> str:
    """One bit for each image, in base64."""
    return base64.b64encode(np.packbits(np.asarray(correct, np.bool_)).tobytes()).decode()
