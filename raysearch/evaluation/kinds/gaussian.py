"""Clean accuracy, and accuracy under Gaussian noise of each σ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from raysearch.evaluation.base import EVERY_TASK, Evaluation, Measured, Outcome, Prices, Result, add_summary
from raysearch.evaluation.jobs import ScoredModel, Subject
from raysearch.spec import Spec
from raysearch.statistics.per_image import PerImage, class_scores, outcome_of
from raysearch.store.manifest import Manifest
from raysearch.store.records import Score
from raysearch.store.schemas import (
    COUNTS,
    EVALUATED,
    FLOAT,
    INT,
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
class GaussianEvaluation(Evaluation):
    kind = "gaussian"
    tasks = EVERY_TASK
    tables: ClassVar = {
        "gaussian": TableSchema(
            ("trial_id", "split", "sigma"),
            {"trial_id": TEXT, "split": TEXT, "sigma": FLOAT, **COUNTS, "top_class_share": FLOAT},
        ),
        "classes": TableSchema(
            (*MODEL_KEY, "class_name"),
            {**EVALUATED, "class_name": TEXT, "total": INT}
            | floats("test_accuracy", "test_gaussian_accuracy"),
        ),
    }
    summary_columns: ClassVar = floats("test_accuracy", "test_gaussian_accuracy")

    split: str
    sigmas: tuple[float, ...]

    @classmethod
    def for_selection(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        split = spec.selection.split
        return [cls(split=split, data=manifest.data.fingerprints[split], sigmas=spec.selection.sigmas)]

    @classmethod
    def for_final_stage(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        return [cls(split="test", data=manifest.data.fingerprints["test"], sigmas=spec.selection.sigmas)]

    def measure(self, evaluator: "Evaluator", subjects: Sequence[Subject]) -> list[Result]:
        from raysearch.evaluation.scoring import under_noise

        models = map(evaluator.model, subjects)
        return [
            under_noise(model, evaluator.batches(self.split), self.sigmas, evaluator.task) for model in models
        ]

    def cost(self, prices: Prices, models: int) -> float:
        return models * (1 + len(self.sigmas)) * prices.data.sizes[self.split] * prices.forward

    def outcomes(self, scores: list[Score]) -> Iterator[Outcome]:
        (score,) = scores
        yield Outcome(self.split, "clean", "", outcome_of(score))
        for sigma in map(str, self.sigmas):
            yield Outcome(self.split, "gaussian", sigma, outcome_of(score, sigma))

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: "RunState") -> None:
        for evaluation, model, (score,) in results:
            noisy = {sigma: outcome_of(score, str(sigma)) for sigma in evaluation.sigmas}
            for sigma, correct in noisy.items():
                key = {"trial_id": model.columns["trial_id"], "split": evaluation.split, "sigma": sigma}
                share = score.details["top_class_share"][str(sigma)]
                tables.add("gaussian", key, counts(correct), top_class_share=share)
            if model.is_finalist:
                _add_test_figures(tables, model, outcome_of(score), list(noisy.values()), state)


def _add_test_figures(
    tables: TableBuilder,
    model: ScoredModel,
    clean: PerImage,
    noisy: list[PerImage],
    state: "RunState",
) -> None:
    gaussian = float(np.mean([state.accuracy(correct, "test") for correct in noisy]))
    add_summary(tables, model, test_accuracy=state.accuracy(clean, "test"), test_gaussian_accuracy=gaussian)
    if (labels := state.labels("test")) is None:
        return
    names = state.manifest.data.classes
    totals, scores = class_scores(clean, labels, len(names))
    under_noise = np.mean([class_scores(each, labels, len(names))[1] for each in noisy], axis=0)
    for name, total, own, own_under_noise in zip(names, totals, scores, under_noise, strict=True):
        figures = {"test_accuracy": own, "test_gaussian_accuracy": own_under_noise}
        tables.add("classes", model.columns, figures, class_name=name, total=total)
