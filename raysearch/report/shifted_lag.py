"""The shifted set on which a model lags far behind its own test score."""

import math
from dataclasses import dataclass

import pandas as pd

from raysearch.report import wording
from raysearch.report.compared_model import ComparedModel
from raysearch.report.inputs import ReportData
from raysearch.selection.outcomes import read_groups
from raysearch.units import percent

FAR_BEHIND = 0.1
STANDARD_ERRORS = 2


@dataclass(frozen=True)
class Lag:
    """A model's score on one shifted set, and on the test images of the same classes in the same shares."""

    name: str
    noun: str
    shifted: float
    clean: float
    images: int

    @property
    def sentence(self) -> str:
        return (
            f"On {self.name} ({wording.count(self.images, 'image')}), {self.noun} falls from "
            f"{percent(self.clean, 0)} to {percent(self.shifted, 0)}. Add such images to training."
        )


def lag_of(run: ReportData, model: ComparedModel) -> Lag | None:
    """The `worst_lag` of its first tested seed."""
    return worst_lag(run, model.evaluated[0]) if model.evaluated else None


def worst_lag(run: ReportData, trial_id: str) -> Lag | None:
    """The largest lag of over `FAR_BEHIND` that is also beyond chance."""
    clean = run.tables["classes"]
    clean = clean[(clean["trial_id"] == trial_id) & (clean["total"] > 0)].drop_duplicates("class_name")
    shifted = run.tables["shifted_classes"]
    shifted = shifted[shifted["trial_id"] == trial_id].drop_duplicates(["set", "class_name"])
    if clean.empty or shifted.empty:
        return None
    classes = shifted.merge(clean, on="class_name", suffixes=("", "_clean"))
    lags = [_lag(run, str(name), rows) for name, rows in classes.groupby("set", sort=False)]
    return max(filter(None, lags), key=lambda lag: lag.clean - lag.shifted, default=None)


def _lag(run: ReportData, name: str, classes: pd.DataFrame) -> Lag | None:
    weights = classes["total"]
    if not run.spec.task_spec.counts_errors or run.spec.selection.accuracy == "balanced":
        weights = weights.clip(upper=1)
    weights = weights / weights.sum()
    shifted = float(weights @ classes["accuracy"])
    clean = float(weights @ classes["test_accuracy"])
    variance = _variance(shifted, weights, classes["total"] * _subjects_per_image(run, "shifted_test"))
    variance += _variance(clean, weights, classes["total_clean"] * _subjects_per_image(run, "test"))
    if clean - shifted <= max(FAR_BEHIND, STANDARD_ERRORS * math.sqrt(variance)):
        return None
    sets = run.tables["shifted"]
    images = sets.loc[(sets["set"] == name) & (sets["split"] == "test"), "total"].max()
    return Lag(name, run.noun, shifted, clean, int(images))


def _variance(score: float, weights: pd.Series, sizes: pd.Series) -> float:
    """Of a weighted mean over classes, with one more right and one more wrong answer (Agresti and Caffo)."""
    size = 1 / float((weights**2 / sizes).sum())
    share = (score * size + 1) / (size + 2)
    return share * (1 - share) / (size + 2)


def _subjects_per_image(run: ReportData, split: str) -> float:
    groups = read_groups(run.tables["labels"], split)
    return 1.0 if groups is None else len(set(groups)) / len(groups)
