"""What a classifier answered and how sure it was: kept in a score at a bounded size, and read back."""

import base64
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raysearch.store.records import Score

BINS = 300
"""Of confidence, each open below and closed above. They add up to the 15 of ECE, and to hundredths."""
ECE_BINS = 15
"""As in Guo et al., On Calibration of Modern Neural Networks."""
CLEAN_KEPT, CELL_KEPT = 10_000, 1_000
"""The most answers kept one by one: of the clean test images, and of a corruption at one severity."""
CONFUSIONS_KEPT = 250
"""The commonest pairs of a class and a wrong answer. That is every pair of up to 16 classes."""

BIN = np.dtype([("bin", "<u2"), ("total", "<i4"), ("correct", "<i4"), ("confidence", "<f8")])
"""`confidence` is the sum over the bin's images."""
CONFUSION = np.dtype([("label", "<i4"), ("predicted", "<i4"), ("count", "<i4")])
ANSWER = np.dtype([("predicted", "<i4"), ("confidence", "<f4")])
"""`predicted` is −1, with confidence 0, where the logits were not finite."""


class Answers(NamedTuple):
    """Of one model under one condition. `bins` and `confusions` count every image."""

    bins: NDArray[Any]
    confusions: NDArray[Any]
    first: NDArray[Any]

    @classmethod
    def of(
        cls, labels: NDArray[np.int64], predicted: NDArray[np.int64], confidence: NDArray[Any], kept: int
    ) -> "Answers":
        """With `kept` at 0 there are only the bins."""
        per_image = np.zeros(len(labels), BIN)
        per_image["bin"] = np.clip(np.ceil(confidence.astype(float) * BINS) - 1, 0, BINS - 1)
        per_image["total"] = 1
        per_image["correct"] = labels == predicted
        per_image["confidence"] = confidence
        wrong = np.stack([labels, predicted], 1)[(labels != predicted) & (predicted >= 0)]
        pairs, counts = np.unique(wrong, axis=0, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: CONFUSIONS_KEPT if kept else 0]
        confusions = np.array([(*pairs[at], counts[at]) for at in commonest], CONFUSION)
        first = np.array(list(zip(predicted[:kept], confidence[:kept], strict=True)), ANSWER)
        return cls(pooled([per_image]), confusions, first)

    def packed(self) -> list[str]:
        return [base64.b64encode(part.tobytes()).decode() for part in self]

    @classmethod
    def read(cls, score: Score) -> "Answers | None":
        """None for a task that has no confidence, and for scores of formats 1 and 2."""
        if "answers" not in score.details:
            return None
        parts = zip(score.details["answers"], (BIN, CONFUSION, ANSWER), strict=True)
        return cls(*(np.frombuffer(base64.b64decode(text), kind) for text, kind in parts))


def pooled(parts: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """The bins of several sets of images as one. Empty bins are left out."""
    rows = np.concatenate(list(parts))
    bins = np.zeros(BINS, BIN)
    bins["bin"] = np.arange(BINS)
    for field in ("total", "correct", "confidence"):
        bins[field] = np.bincount(rows["bin"], rows[field], BINS)
    return bins[bins["total"] > 0]


def calibration_error(bins: NDArray[Any]) -> float:
    """ECE: the mean gap between confidence and accuracy over 15 equal bins, weighted by their images."""
    gaps = np.bincount(bins["bin"] // (BINS // ECE_BINS), bins["correct"] - bins["confidence"])
    return float(np.abs(gaps).sum() / bins["total"].sum())


def reject_threshold(bins: NDArray[Any]) -> float | None:
    """The lowest confidence, in hundredths, above which answers are wrong at most half as often as all."""
    images = int(bins["total"].sum())
    errors = int((bins["total"] - bins["correct"]).sum())
    for hundredths in range(100):
        above = bins[bins["bin"] >= hundredths * (BINS // 100)]
        answered = int(above["total"].sum())
        wrong = int((above["total"] - above["correct"]).sum())
        if answered and 2 * wrong * images <= errors * answered:
            return hundredths / 100
    return None
