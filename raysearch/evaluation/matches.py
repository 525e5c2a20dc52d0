"""A detector's outcome on some images, and its average precision on them or on resamples of them."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.store.matches import StoredMatches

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
DRAWS_AT_ONCE = 250


class _AveragePrecisions:
    @cached_property
    def class_table(self) -> Floats:
        """A row for each class that has objects: its label, their number, and its AP at each threshold."""
        raise NotImplementedError

    def mean(self, threshold: float | None = None) -> float:
        """mAP, over all `THRESHOLDS` or at one. NaN if there is no object."""
        levels = slice(None) if threshold is None else np.isclose(THRESHOLDS, threshold)
        return float(self.class_table[:, 2:][:, levels].mean()) if len(self.class_table) else np.nan

    def by_class(self) -> dict[int, Floats]:
        """For each class that has objects, its AP at each of the `THRESHOLDS`."""
        return {int(row[0]): row[2:] for row in self.class_table}


@dataclass(frozen=True, eq=False)
class Matches(_AveragePrecisions):
    """It stands where a classifier has one boolean for each image."""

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
        file = io.BytesIO()
        np.savez_compressed(file, images=self.images, detections=self.detections, objects=self.objects)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Matches":
        with np.load(io.BytesIO(content)) as saved:
            return cls(int(saved["images"]), saved["detections"], saved["objects"])

    @cached_property
    def class_table(self) -> Floats:
        once = np.ones((self.images, 1), np.float32)
        rows = [
            [label, len(objects), *_precision(found, objects, once)[0]]
            for label, found, objects in self._classes()
        ]
        return np.array(rows, np.float64).reshape(-1, 2 + len(THRESHOLDS))

    def weighted(self, times: NDArray[np.uint8]) -> Floats:
        """The mAP of each draw, where `times` is draws × images: how often the draw takes each image.

        As in pycocotools, a class without objects in a draw is left out. NaN if no class has any.
        """
        total = np.zeros(len(times))
        classes = np.zeros(len(times))
        by_class = list(self._classes())
        for start in range(0, len(times), DRAWS_AT_ONCE):
            part = slice(start, start + DRAWS_AT_ONCE)
            taken = np.ascontiguousarray(times[part].T, np.float32)
            for _, found, objects in by_class:
                precision = _precision(found, objects, taken).mean(1)
                total[part] += np.nan_to_num(precision)
                classes[part] += ~np.isnan(precision)
        return total / np.where(classes > 0, classes, np.nan)

    def _classes(self) -> Iterator[tuple[int, NDArray[Any], NDArray[np.int32]]]:
        """Each class with objects: its label, its detections from the surest down, its objects' images."""
        labels = self.detections["label"]
        order = np.argsort(labels.astype(np.min_scalar_type(labels.max(initial=0))), kind="stable")
        known = np.unique(self.objects["label"])
        sorted_labels = labels[order]
        starts, stops = np.searchsorted(sorted_labels, known), np.searchsorted(sorted_labels, known, "right")
        for label, start, stop in zip(known.tolist(), starts, stops, strict=True):
            found = self.detections.take(order[start:stop])
            found = found.take(np.argsort(-found["score"], kind="stable"))
            yield label, found, self.objects["image"][self.objects["label"] == label]


@dataclass(frozen=True, eq=False)
class RecordedMatches(_AveragePrecisions):
    """`Matches` in a run's records. They are read only for a sum that the run has not kept."""

    images: int
    stored: StoredMatches

    def __len__(self) -> int:
        return self.images

    def __getitem__(self, images: slice) -> "Matches | RecordedMatches":
        return self if images.indices(self.images)[:2] == (0, self.images) else self.load()[images]

    def load(self) -> Matches:
        return Matches.from_bytes(self.stored.read())

    @cached_property
    def class_table(self) -> Floats:
        return self.stored.sums.get(["classes", self.stored.checksum], lambda: self.load().class_table)


def _moved(rows: NDArray[Any], by: int) -> NDArray[Any]:
    rows = rows.copy()
    rows["image"] += by
    return rows


def _precision(found: NDArray[Any], objects: NDArray[np.int32], taken: NDArray[np.float32]) -> Floats:
    """Draws × thresholds: one class's mean over `RECALLS` of the best precision at that recall or beyond.

    `taken` is images × draws. Precision rises only at a hit, so it is worked out at the hits alone.
    """
    wanted = taken[objects].sum(0).astype(np.int32)
    images = np.ascontiguousarray(found["image"])
    hits = np.flatnonzero(found["hit"])
    ignored = np.flatnonzero(found["ignored"][: hits.max(initial=0) + 1])
    hit_bits = found["hit"][hits] & ~found["ignored"][hits]
    ignored_bits = found["ignored"][ignored]
    hit_weights, ignored_weights = (taken[images[rows]].astype(np.int32) for rows in (hits, ignored))
    so_far = _taken_up_to(images, hits + 1, taken)
    reached = _recalls_reached(wanted)
    result = np.zeros((len(THRESHOLDS), len(wanted)))
    for level in range(len(THRESHOLDS)):
        level_hits = np.flatnonzero(hit_bits >> level & 1)
        left_out = np.flatnonzero(ignored_bits >> level & 1)
        true = _running_total(hit_weights[level_hits])[1:]
        counted = so_far[level_hits]
        if len(left_out):
            counted -= _running_total(ignored_weights[left_out])[
                np.searchsorted(ignored[left_out], hits[level_hits])
            ]
        best = true / np.maximum(counted, 1, out=counted)
        np.maximum.accumulate(best[::-1], out=best[::-1])
        # Each hit's best precision counts once for each recall that this hit is the first to reach.
        recalls = reached.take(np.add(true * len(wanted), np.arange(len(wanted)), dtype=np.intp))
        recalls[1:] -= recalls[:-1].copy()
        result[level] = np.einsum("hd,hd->d", best, recalls)
    return np.where(wanted > 0, result / len(RECALLS), np.nan).T


def _running_total(rows: NDArray[np.int32]) -> NDArray[np.int32]:
    """Row i is the sum of the first i rows."""
    totals = np.zeros((len(rows) + 1, rows.shape[1]), np.int32)
    np.cumsum(rows, axis=0, out=totals[1:])
    return totals


def _taken_up_to(
    images: NDArray[np.int32], stops: NDArray[np.int64], taken: NDArray[np.float32]
) -> NDArray[np.int32]:
    """Stops × draws: how often each draw takes these images before each stop."""
    from scipy.sparse import csr_array

    ends = np.append(0, stops)
    runs = csr_array((np.ones(ends[-1], np.float32), images[: ends[-1]], ends), (len(stops), len(taken)))
    return _running_total((runs @ taken).astype(np.int32))[1:]


def _recalls_reached(objects: NDArray[np.int32]) -> NDArray[np.uint8]:
    """Hits × draws: how many of the `RECALLS` so many hits reach, in floating point as pycocotools has it."""
    distinct, which = np.unique(np.maximum(objects, 1), return_inverse=True)
    recall = np.arange(distinct[-1] + 1) / distinct[:, None]
    reached: NDArray[np.uint8] = np.searchsorted(RECALLS, recall, "right").astype(np.uint8)
    return reached.T.take(which, axis=1)
