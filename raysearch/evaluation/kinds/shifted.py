"""Accuracy on the labelled sets of `data.shifted`."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

from raysearch.evaluation.base import Evaluation, Measured, Outcome, RunView, TimeEstimates, add_summary
from raysearch.evaluation.kinds.labels import LabelsEvaluation
from raysearch.evaluation.outcomes import class_scores, counts, outcome_of
from raysearch.spec import Spec
from raysearch.spec.identity import digest
from raysearch.store.manifest import Manifest
from raysearch.store.records import Score
from raysearch.store.schemas import (
    BYTES,
    COUNTS,
    FLOAT,
    INT,
    MODEL_KEY,
    TEXT,
    TableBuilder,
    TableSchema,
    floats,
)


@dataclass(frozen=True, kw_only=True)
class ShiftedEvaluation(Evaluation):
    """Every trial meets each set's first half. The final stage has the rest, or all if no half selected."""

    kind = "shifted"
    tables: ClassVar = {
        "shifted": TableSchema(
            (*MODEL_KEY, "set", "split"),
            {"trial_id": TEXT, "family": TEXT, "set": TEXT, "split": TEXT, **COUNTS},
        ),
        "shifted_classes": TableSchema(
            (*MODEL_KEY, "set", "class_name"),
            {
                "trial_id": TEXT,
                "family": TEXT,
                "set": TEXT,
                "class_name": TEXT,
                "total": INT,
                "accuracy": FLOAT,
            },
        ),
        "shifted_mistakes": TableSchema(
            (*MODEL_KEY, "image"),
            {"trial_id": TEXT, "family": TEXT, "set": TEXT, "image": INT, "path": TEXT}
            | {"class_name": TEXT, "predicted": TEXT, "probability": FLOAT, "png": BYTES},
        ),
    }
    summary_columns: ClassVar = floats("shifted_accuracy")
    shares_images = True

    split: str
    ranges: tuple[tuple[str, int, int], ...]
    """Each set's name, and the start and stop of its images. The outcome has them one after the other."""

    @classmethod
    def of(cls, split: str, spec: Spec, manifest: Manifest) -> list[Self]:
        sets = manifest.data.shifted
        ranges = []
        for name, facts in sets.items():
            if split == "validation":
                ranges.append((name, 0, facts.validation))
            else:
                ranges.append(
                    (name, facts.validation if spec.selection.metric == "shifted" else 0, facts.size)
                )
        data = digest([facts.fingerprint for facts in sets.values()])
        return [cls(split=split, data=data, ranges=tuple(ranges))] if sets else []

    @classmethod
    def for_selection(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        return cls.of("validation", spec, manifest)

    @classmethod
    def for_final_stage(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        return cls.of("test", spec, manifest)

    @property
    def own_labels(self) -> dict[str, Evaluation]:
        ranges = tuple((f"shifted/{name}", start, stop) for name, start, stop in self.ranges)
        split = f"shifted_{self.split}"
        return {split: LabelsEvaluation(split=split, data=self.data, ranges=ranges)}

    @property
    def slices(self) -> dict[str, slice]:
        """Where each set's images are in the outcome."""
        slices = {}
        first = 0
        for name, start, stop in self.ranges:
            slices[name] = slice(first, first + stop - start)
            first += stop - start
        return slices

    def cost(self, times: TimeEstimates, models: int) -> float:
        images = sum(stop - start for _, start, stop in self.ranges)
        return images * (times.decode + models * times.forward)

    def outcomes(self, scores: list[Score]) -> Iterator[Outcome]:
        yield Outcome(f"shifted_{self.split}", "shifted", "", outcome_of(scores[0]))

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: RunView) -> None:
        for result in results:
            evaluation, model, (score,) = result
            key = {column: model.columns[column] for column in MODEL_KEY}
            outcome = outcome_of(score)
            for name, part in evaluation.slices.items():
                tables.add("shifted", key, counts(outcome[part]), set=name, split=evaluation.split)
            if model.is_finalist:
                add_summary(tables, model, shifted_accuracy=state.accuracy(outcome, "shifted_test"))
                _add_classes(tables, result, state)
                _add_pictures(tables, result, state)


def _add_classes(tables: TableBuilder, result: Measured, state: RunView) -> None:
    evaluation, model, (score,) = result
    labels = state.labels("shifted_test")
    if labels is None:
        return
    key = {column: model.columns[column] for column in MODEL_KEY}
    classes = state.manifest.data.classes
    for name, part in evaluation.slices.items():
        totals, scores = class_scores(outcome_of(score)[part], labels[part], len(classes))
        for class_name, total, accuracy in zip(classes, totals, scores, strict=True):
            if total:
                row = {"set": name, "class_name": class_name, "total": total, "accuracy": accuracy}
                tables.add("shifted_classes", key, row)


def _add_pictures(tables: TableBuilder, result: Measured, state: RunView) -> None:
    """Scores of formats 1 to 3 have none."""
    _, model, (score,) = result
    key = {column: model.columns[column] for column in MODEL_KEY}
    paths = state.paths("shifted_test")
    for picture in score.details.get("pictures", ()):
        path = paths[picture["image"]] if paths else None
        tables.add("shifted_mistakes", key, picture, path=path, png=base64.b64decode(picture["png"]))
