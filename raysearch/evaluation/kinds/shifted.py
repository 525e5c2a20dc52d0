"""Accuracy on the labelled sets of `data.shifted`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

from raysearch.evaluation.base import Evaluation, Measured, Outcome, RunView, TimeEstimates, add_summary
from raysearch.evaluation.kinds.labels import LabelsEvaluation
from raysearch.evaluation.outcomes import counts, outcome_of
from raysearch.spec import Spec
from raysearch.spec.identity import digest
from raysearch.store.manifest import Manifest
from raysearch.store.records import Score
from raysearch.store.schemas import COUNTS, MODEL_KEY, TEXT, TableBuilder, TableSchema, floats


@dataclass(frozen=True, kw_only=True)
class ShiftedEvaluation(Evaluation):
    """Every trial meets each set's first half. The final stage has the rest, or all if no half selected."""

    kind = "shifted"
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

    def cost(self, times: TimeEstimates, models: int) -> float:
        return models * sum(stop - start for _, start, stop in self.ranges) * times.forward

    def outcomes(self, scores: list[Score]) -> Iterator[Outcome]:
        yield Outcome(f"shifted_{self.split}", "shifted", "", outcome_of(scores[0]))

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: RunView) -> None:
        for evaluation, model, (score,) in results:
            key = {column: model.columns[column] for column in MODEL_KEY} | {"split": evaluation.split}
            outcome, first = outcome_of(score), 0
            for name, start, stop in evaluation.ranges:
                tables.add("shifted", key, counts(outcome[first : first + stop - start]), set=name)
                first += stop - start
            if model.is_finalist:
                add_summary(tables, model, shifted_accuracy=state.accuracy(outcome, "shifted_test"))
