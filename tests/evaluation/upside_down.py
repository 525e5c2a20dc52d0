"""A metric with an evaluation of its own, as the manual describes: accuracy on images turned upside down."""

from dataclasses import dataclass
from typing import ClassVar

from raysearch.evaluation.base import Evaluation, Outcome
from raysearch.evaluation.outcomes import counts
from raysearch.measure.scoring import on_shared_images
from raysearch.spec.metrics import Metric
from raysearch.store.schemas import COUNTS, TEXT, TableSchema

METRIC = Metric("upside_down_accuracy", "upside-down accuracy", "Upside down", "upside_down", "turned")


@dataclass(frozen=True, kw_only=True)
class UpsideDown(Evaluation):
    kind = "upside_down"
    tables: ClassVar = {"upside_down": TableSchema(("trial_id",), {"trial_id": TEXT, **COUNTS})}

    split: str

    @classmethod
    def for_selection(cls, spec, manifest):
        split = spec.selection.split
        wanted = spec.selection.metric == "upside_down"
        return [cls(split=split, data=manifest.data.fingerprints[split])] if wanted else []

    def cost(self, times, models):
        return models * times.data.sizes[self.split] * times.forward

    def outcomes(self, scores):
        yield Outcome(self.split, "turned", "", scores[0].correct())

    @classmethod
    def add_rows(cls, tables, results, state):
        for _, model, (score,) in results:
            tables.add("upside_down", counts(score.correct()), trial_id=model.columns["trial_id"])


def measure(evaluation, evaluator, models):
    turned = ((images.flip(2), labels) for images, labels in evaluator.batches(evaluation.split))
    return on_shared_images([evaluator.model(each) for each in models], turned, {"": False}, evaluator.task)
