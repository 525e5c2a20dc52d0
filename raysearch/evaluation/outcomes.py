"""A model's outcome on each image of a split, on its way into records and tables, and back."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.store.records import Score, pack

Floats = NDArray[np.float64]

THRESHOLDS = np.linspace(0.5, 0.95, 10)
"""How much a detection must overlap an object to hit it: COCO's ten levels of intersection over union."""
RECALLS = np.linspace(0, 1, 101)
"""Where COCO reads the precision."""
DETECTION = np.dtype(
    [("image", "<i4"), ("label", "<i4"), ("score", "<f4"), ("hit", "<u2"), ("ignored", "<u2")]
)
"""Bit t of `hit` and of `ignored` is for `THRESHOLDS[t]`. An ignored detection is neither right nor wrong."""
OBJECT = np.dtype([("image", "<i4"), ("label", "<i4")])
CELLS_AT_ONCE = 2**20
"""Draws × detections that are summed at once, which bounds the memory."""


@dataclass(frozen=True, eq=False)
class Matches:
    """A detector's outcome on some images. It stands where a classifier has one boolean for each image."""

    images: int
    detections: NDArray[Any]
    """Of `DETECTION`, image by image. Ties in score go to the earlier, as in pycocotools."""
    objects: NDArray[Any]
    """Of `OBJECT`: the true boxes that must be found."""

    def __len__(self) -> int:
        return self.images

    def __getitem__(self, images: slice) -> "Matches":
        """A run of the images, counted from 0 again."""
        start, stop, _ = images.indices(self.images)
        parts = [
            rows[(rows["image"] >= start) & (rows["image"] < stop)]
            for rows in (self.detections, self.objects)
        ]
        return Matches(stop - start, *(_moved(rows, -start) for rows in parts))

    @classmethod
    def joined(cls, parts: Sequence["Matches"]) -> "Matches":
        *starts, images = np.cumsum([0, *map(len, parts)]).tolist()
        placed = list(zip(parts, starts, strict=True))
        detections = np.concatenate([_moved(part.detections, start) for part, start in placed])
        return cls(
            images, detections, np.concatenate([_moved(part.objects, start) for part, start in placed])
        )

    def to_bytes(self) -> bytes:
        """An `.npz` with the three fields."""
        np.savez_compressed(file := io.BytesIO(), **vars(self))
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Matches":
        with np.load(io.BytesIO(content)) as saved:
            return cls(int(saved["images"]), saved["detections"], saved["objects"])

    def mean(self, threshold: float | None = None) -> float:
        """mAP, over all `THRESHOLDS` or at one. NaN if there is no object."""
        levels = slice(None) if threshold is None else np.isclose(THRESHOLDS, threshold)
        by_class = [own[levels].mean() for own in self.by_class().values()]
        return float(np.mean(by_class)) if by_class else np.nan

    def by_class(self) -> dict[int, Floats]:
        """For each class that has objects, its AP at each of the `THRESHOLDS`."""
        once = np.ones((1, self.images), np.uint8)
        return {label: self._average_precision(label, once)[0] for label in self._labels}

    def weighted(self, times: NDArray[np.uint8]) -> Floats:
        """The mAP of each draw, where `times` is draws × images: how often the draw takes each image.

        As in pycocotools, a class without objects in a draw is left out. NaN if no class has any.
        """
        total, classes = np.zeros(len(times)), np.zeros(len(times))
        for label in self._labels:
            own = self._average_precision(label, times).mean(1)
            total, classes = total + np.nan_to_num(own), classes + ~np.isnan(own)
        return total / np.where(classes > 0, classes, np.nan)

    @property
    def _labels(self) -> list[int]:
        return list(np.unique(self.objects["label"]).tolist())

    def _average_precision(self, label: int, times: NDArray[np.uint8]) -> Floats:
        """Draws × thresholds."""
        found = self.detections[self.detections["label"] == label]
        found = found[np.argsort(-found["score"], kind="stable")]
        last_hit = np.flatnonzero(found["hit"]).max(initial=-1)
        found = found[: last_hit + 1]  # What follows it cannot raise the precision.
        objects = times[:, self.objects["image"][self.objects["label"] == label]].sum(1, dtype=np.int64)
        block = max(CELLS_AT_ONCE // max(len(found), len(RECALLS)), 1)
        parts = [slice(start, start + block) for start in range(0, len(times), block)]
        precision = np.concatenate([_precision(found, times[part], objects[part]) for part in parts])
        return np.where(objects[:, None] > 0, precision, np.nan)


def _moved(rows: NDArray[Any], by: int) -> NDArray[Any]:
    rows = rows.copy()
    rows["image"] += by
    return rows


def _precision(found: NDArray[Any], times: NDArray[np.uint8], objects: NDArray[np.int64]) -> Floats:
    """Draws × thresholds: the mean over `RECALLS` of the best precision at that recall or beyond."""
    weights = times.take(found["image"], axis=1)
    so_far, needed = weights.cumsum(1, dtype=np.int32), _hits_needed(np.maximum(objects, 1))
    rows = np.arange(len(times))[:, None]
    apart = rows * (int(objects.max()) + 2)  # Lets one search serve all draws.
    result = np.zeros((len(times), len(THRESHOLDS)))
    for level in range(len(THRESHOLDS)):
        is_ignored = (found["ignored"] >> level) & 1 > 0
        hits = np.flatnonzero(((found["hit"] >> level) & 1 > 0) & ~is_ignored)
        true, counted = weights.take(hits, axis=1).cumsum(1, dtype=np.int64), so_far.take(hits, axis=1)
        if is_ignored.any():
            counted -= (weights * is_ignored).cumsum(1, dtype=np.int32).take(hits, axis=1)
        best = np.zeros((len(times), len(hits) + 1))  # The last column is for a recall that is never reached.
        np.maximum.accumulate((true / np.maximum(counted, 1))[:, ::-1], axis=1, out=best[:, -2::-1])
        first = np.searchsorted((true + apart).ravel(), needed + apart) + rows
        result[:, level] = best.take(first).mean(1)
    return result


def _hits_needed(objects: NDArray[np.int64]) -> NDArray[np.int64]:
    """Draws × recalls: the fewest hits that reach each, compared in floating point as pycocotools does."""
    nearest = np.rint(RECALLS * objects[:, None]).astype(np.int64)
    needed: NDArray[np.int64] = nearest + (nearest / objects[:, None] < RECALLS)
    return needed


PerImage = NDArray[np.bool_] | Matches
"""Both have a length and can be sliced, and `mean()` is the score: an accuracy, or mAP."""


def score_fields(outcomes: Mapping[str, PerImage]) -> dict[str, Any]:
    """The fields of a `Score` that hold these outcomes, by condition."""
    fields: dict[str, Any] = {}
    for condition, own in outcomes.items():
        fields["total"] = len(own)
        if isinstance(own, Matches):
            fields.setdefault("matches", {})[condition] = base64.b64encode(own.to_bytes()).decode()
        else:
            fields.setdefault("bits", {})[condition] = pack(own)
    return fields


def outcome_of(score: Score, condition: str = "") -> PerImage:
    """How the model did on each image under one of a score's conditions."""
    return matches_of(score, condition) if score.matches else score.correct(condition)


def matches_of(score: Score, condition: str = "") -> Matches:
    return Matches.from_bytes(base64.b64decode(score.matches[condition]))


def outcome_columns(outcome: PerImage) -> dict[str, Any]:
    """For a row of the `outcomes` table."""
    if isinstance(outcome, Matches):
        return {"total": len(outcome), "matches": outcome.to_bytes()}
    return {"total": len(outcome), "bits": np.packbits(outcome).tobytes()}


def class_scores(
    outcome: PerImage, labels: NDArray[np.int64], classes: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each class's images or objects, and its accuracy or AP. That is NaN for a class without any."""
    if isinstance(outcome, Matches):
        known = outcome.by_class()
        scores = [known[label].mean() if label in known else np.nan for label in range(classes)]
        return np.bincount(outcome.objects["label"], minlength=classes), np.array(scores)
    totals = np.bincount(labels, minlength=classes)
    return totals, np.bincount(labels, outcome, classes) / np.where(totals, totals, np.nan)


def counts(correct: PerImage) -> dict[str, Any]:
    """The values of `COUNTS`. A detector's images are not right or wrong, so it has no `correct`."""
    right = int(correct.sum()) if isinstance(correct, np.ndarray) else None
    return {"correct": right, "total": len(correct), "accuracy": float(correct.mean())}
