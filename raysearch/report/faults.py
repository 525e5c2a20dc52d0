"""Models that are of no use, whatever they are compared with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from raysearch.units import percent

HARDLY_ANY = 0.1
"""A detector whose AP50 is below this finds hardly any object."""
NEAR_GUESSING = 0.1
"""A classifier is useless within this share of the way from guessing to no mistakes."""


@dataclass(frozen=True)
class Fault:
    reason: Literal["finds_no_objects", "one_answer", "near_guessing"]
    words: str
    """To follow the model's name."""


def detector_fault(trial_ids: Sequence[str], tables: Mapping[str, pd.DataFrame]) -> Fault | None:
    """Of the mean over these trials, on the clean test images."""
    map50 = _mean(tables["summary"], trial_ids, "map50")
    if map50 < HARDLY_ANY:
        return Fault("finds_no_objects", f"finds hardly any object (AP50 {percent(map50)})")
    return None


def classifier_fault(
    trial_ids: Sequence[str], tables: Mapping[str, pd.DataFrame], classes: int
) -> Fault | None:
    """Of the mean over these trials, on the clean test images.

    With uneven classes, one answer to every image has a high accuracy. So each class is looked at too.
    """
    rows = tables["classes"]
    rows = rows[rows["trial_id"].isin(trial_ids) & (rows["total"] > 0)]
    by_class = rows.groupby("class_name")["test_accuracy"].mean()
    found = by_class[by_class > 0]
    if len(by_class) > 1 and len(found) == 1:
        return Fault("one_answer", f"is right on no class but {found.index[0]}")

    guessing = 1 / classes
    useless = min(guessing + NEAR_GUESSING * (1 - guessing), 3 * guessing)
    accuracy = _mean(tables["summary"], trial_ids, "test_accuracy")
    if accuracy < useless:
        return Fault("near_guessing", f"is hardly better than guessing ({percent(accuracy)} right)")
    if by_class.mean() < useless:
        figure = f"{percent(by_class.mean())} right, as a mean over classes"
        return Fault("near_guessing", f"is hardly better than guessing ({figure})")
    return None


def _mean(summary: pd.DataFrame, trial_ids: Sequence[str], column: str) -> float:
    rows = summary[summary["trial_id"].isin(trial_ids)]
    return float(rows.reindex(columns=[column])[column].astype(float).mean())
