"""What a tracker is told."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from raysearch.spec.configuration import Cell


@dataclass(frozen=True)
class TrackedTrial:
    """A trial, or a shared start."""

    trial_id: str
    family: str
    label: str
    seed: int
    settings: Mapping[str, Cell]

    def __str__(self) -> str:
        parts = dict.fromkeys([self.family, self.label, f"seed {self.seed}"])
        return ", ".join(filter(None, parts))


class Tracker(Protocol):
    name: str

    def log(self, trial: TrackedTrial, epoch: int, figures: Mapping[str, float]) -> None:
        """Epochs come in order. When a stopped run goes on, they start from 1 again."""

    def end(self, trial: TrackedTrial, epoch: int, scores: Mapping[str, float], status: str) -> None:
        """`scores` are the trial's columns of the `trials` table."""

    def close(self) -> None:
        """The search is over, perhaps with trials that have not ended."""
