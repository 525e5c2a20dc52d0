"""Accuracy on the labelled sets of `data.shifted`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

from raysearch.evaluation.base import EVERY_TASK, Evaluation, Measured, Outcome, Prices, Result, add_summary
from raysearch.evaluation.jobs import Subject
from raysearch.evaluation.kinds.labels import LabelsEvaluation
from raysearch.spec import Spec
from raysearch.spec.identity import digest
from raysearch.statistics.per_image import outcome_of
from raysearch.store.manifest import Manifest
from raysearch.store.records import Score
from raysearch.store.schemas import (
    COUNTS,
    MODEL_KEY,
    TEXT,
    TableSchema,
    counts,
    floats,
)
from raysearch.store.table_builder import TableBuilder

if TYPE_CHECKING:
    from raysearch.evaluation.evaluator import Evaluator
    from raysearch.state import RunState


@dataclass(frozen=True, kw_only=True)
class ShiftedEvaluation(Evaluation):
    """Every trial meets each set's first half. The final stage has the rest, or all if no half selected."""

    kind = "shifted"
    tasks = EVERY_TASK
    tables: ClassVar = {
        "shifted": TableSchema(
            (*MODEL_KEY, "set", "split"),
            {"trial_id": TEXT, "family": TEXT, "set": TEXT, "split": TEXT, **COUNTS},
        )
    }
    summary_columns: ClassVar = floats("shifted_accuracy")
    shares_images = True

    split: str
    ranges: tuple[tuple[str, int, int], ...]
    """Each set's name, and the start and stop of its images. The outcome has them one after the other."""

    @classmethod
    def of(cls, split: str, spec: Spec, manifest: Manifest) -> list[Self]:
        sets, ranges = manifest.data.shifted, []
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

    def measure(self, evaluator: "Evaluator", subjects: Sequence[Subject]) -> list[Result]:
        from raysearch.evaluation.scoring import on_shared_images

        batches = (
            batch
            for name, start, stop in self.ranges
            for batch in evaluator.batches(f"shifted/{name}", start, stop)
        )
        return on_shared_images(
            [evaluator.model(subject) for subject in subjects], batches, {"": False}, evaluator.task
        )

    def cost(self, prices: Prices, models: int) -> float:
        return models * sum(stop - start for _, start, stop in self.ranges) * prices.forward

    def outcomes(self, scores: list[Score]) -> Iterator[Outcome]:
        yield Outcome(f"shifted_{self.split}", "shifted", "", outcome_of(scores[0]))

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: "RunState") -> None:
        for evaluation, model, (score,) in results:
            key = {column: model.columns[column] for column in MODEL_KEY} | {"split": evaluation.split}
            outcome, first = outcome_of(score), 0
            for name, start, stop in evaluation.ranges:
                tables.add("shifted", key, counts(outcome[first : first + stop - start]), set=name)
                first += stop - start
            if model.is_finalist:
                add_summary(tables, model, shifted_accuracy=state.accuracy(outcome, "shifted_test"))
