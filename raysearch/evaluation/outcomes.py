"""A model's outcome on each image of a split, on its way into records and tables, and back."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.evaluation.matches import Matches, RecordedMatches
from raysearch.store.records import Score, pack

PerImage = NDArray[np.bool_] | Matches | RecordedMatches
"""All have a length and can be sliced, and `mean()` is the score: an accuracy, or mAP."""


def score_fields(outcomes: Mapping[str, PerImage]) -> dict[str, Any]:
    """The fields of a `Score` that hold these outcomes, by condition."""
    fields: dict[str, Any] = {}
    for condition, outcome in outcomes.items():
        fields["total"] = len(outcome)
        if isinstance(outcome, Matches):
            fields.setdefault("matches", {})[condition] = base64.b64encode(outcome.to_bytes()).decode()
        else:
            fields.setdefault("bits", {})[condition] = pack(np.asarray(outcome))
    return fields


def outcome_of(score: Score, condition: str = "") -> PerImage:
    """How the model did on each image under one of a score's conditions."""
    return matches_of(score, condition) if score.matches else score.correct(condition)


def matches_of(score: Score, condition: str = "") -> Matches | RecordedMatches:
    if isinstance(content := score.matches[condition], str):
        return Matches.from_bytes(base64.b64decode(content))
    return RecordedMatches(score.total, content)


def outcome_columns(outcome: PerImage) -> dict[str, Any]:
    """For a row of the `outcomes` table, from an outcome in a run's records."""
    if isinstance(outcome, RecordedMatches):
        return {"total": len(outcome), "matches": outcome.stored}
    return {"total": len(outcome), "bits": np.packbits(np.asarray(outcome)).tobytes()}


def class_scores(
    outcome: PerImage, labels: NDArray[np.int64], classes: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each class's images or objects, and its accuracy or AP. That is NaN for a class without any."""
    if isinstance(outcome, np.ndarray):  # A classifier's: whether each image is right.
        totals = np.bincount(labels, minlength=classes)
        correct = np.bincount(labels, weights=outcome, minlength=classes)
        return totals, correct / np.where(totals > 0, totals, np.nan)

    table = outcome.class_table  # A detector's, with a row for each class that has objects.
    present = table[:, 0].astype(np.int64)
    object_counts = table[:, 1]
    ap_by_overlap = table[:, 2:]
    objects = np.zeros(classes, np.int64)
    objects[present] = object_counts
    scores = np.full(classes, np.nan)
    scores[present] = ap_by_overlap.mean(axis=1)
    return objects, scores


def counts(correct: PerImage) -> dict[str, Any]:
    """The values of `COUNTS`. A detector's images are not right or wrong, so it has no `correct`."""
    right = int(correct.sum()) if isinstance(correct, np.ndarray) else None
    return {"correct": right, "total": len(correct), "accuracy": float(correct.mean())}
