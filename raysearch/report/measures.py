"""The test-set measures that the report compares its models on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from raysearch.report import wording
from raysearch.selection.estimates import Estimate, Interval, estimate_accuracies
from raysearch.units import percent


@dataclass(frozen=True)
class Measure:
    """One test-set figure, such as clean accuracy, for every compared model."""

    title: str
    subject: str
    """Its name inside a sentence."""
    estimates: list[Estimate]
    """One for each of `ReportData.models`, over its seeds."""
    shipped: list[Interval]
    """For each of them, the figure of the one trial that would ship."""
    meaning: str = ""
    """Its definition, to follow `is`."""
    is_error: bool = False
    """True for mCE: a ratio, of which less is better."""
    warnings: dict[int, str] = field(default_factory=dict)
    """What must be said of it, by a model's position."""
    outcomes: pd.DataFrame | None = None
    """The rows that an accuracy was read from, of every tested model."""
    classes: NDArray[np.int64] | None = None
    groups: NDArray[np.int64] | None = None
    column: str = ""
    """Its name in the JSON."""
    is_attack: bool = False

    def compared(self, models: list[list[str]], seeds: Mapping[str, int]) -> list[Estimate]:
        """For any tested models, each given as its trial ids, with their differences from the first."""
        return estimate_accuracies({"": self.outcomes}, models, 0, self.classes, seeds, self.groups)[""]

    def gain(self, position: int) -> Interval:
        """On the anchor. Above 0 is better."""
        change = self.estimates[position].change
        if self.is_error:
            return Interval(-change.value, -change.high, -change.low)
        return change

    def write(self, value: float) -> str:
        return wording.ratio(value) if self.is_error else percent(value)

    def warning(self, position: int) -> str:
        return self.warnings.get(position, "") if self.known(position) else ""

    def known(self, position: int) -> bool:
        return bool(pd.notna(self.estimates[position].score.value))


@dataclass(frozen=True)
class Measures:
    """Only measures that some model has."""

    accuracy: dict[str, Measure]
    """By their column of `summary`."""
    attacks: list[Measure]
    """AutoAttack first, then by rising budget."""
    metric: str = ""
    """What the user asked to rank by."""

    def of(self, *columns: str) -> list[Measure]:
        return [self.accuracy[column] for column in columns if column in self.accuracy]

    @property
    def selected(self) -> list[Measure]:
        """What stands for the selection metric on the test images."""
        if self.metric == "pgd":
            return self.attacks
        if self.metric == "shifted":
            return self.of("shifted_accuracy")
        if self.metric == "corruptions":
            return self.of("corruption_accuracy") or self.of("test_gaussian_accuracy")
        return self.of("test_gaussian_accuracy")

    @property
    def deciding(self) -> list[Measure]:
        """What a gain may show in."""
        return distinct([*self.selected, *self.of("corruption_accuracy")])

    @property
    def main_robustness(self) -> list[Measure]:
        """The one measure of robustness that says most, if any was tested."""
        if self.metric in ("pgd", "shifted"):
            return self.deciding[:1]
        return self.deciding[-1:]  # Gaussian noise only stands in for corruptions.

    @property
    def shown(self) -> list[Measure]:
        """In the verdict: the user's own metric, corruptions, and clean accuracy."""
        return distinct([*self.selected[:1], *self.of("corruption_accuracy", "test_accuracy")])

    @property
    def every(self) -> list[Measure]:
        return distinct([*self.shown, *self.accuracy.values(), *self.attacks])


def distinct(measures: list[Measure]) -> list[Measure]:
    return list({measure.column: measure for measure in measures}.values())
