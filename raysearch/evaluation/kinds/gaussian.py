"""Accuracy on a whole split: clean, under Gaussian noise of each σ, and balanced by BaSS."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from raysearch.evaluation.base import Evaluation, Measured, Outcome, RunView, TimeEstimates, add_summary
from raysearch.evaluation.models import ListedModel
from raysearch.evaluation.outcomes import PerImage, class_scores, counts, outcome_of
from raysearch.spec import Spec
from raysearch.store.manifest import Manifest
from raysearch.store.records import Score
from raysearch.store.schemas import (
    COUNTS,
    EVALUATED,
    FLOAT,
    INT,
    MODEL_KEY,
    TEXT,
    TableBuilder,
    TableSchema,
    floats,
)


@dataclass(frozen=True, kw_only=True)
class GaussianEvaluation(Evaluation):
    """Clean accuracy on a split, and accuracy under Gaussian noise of each σ."""

    kind = "gaussian"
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

    def cost(self, times: TimeEstimates, models: int) -> float:
        passes = models * (1 + len(self.sigmas))
        return times.data.sizes[self.split] * (times.decode + passes * times.forward)

    def outcomes(self, scores: list[Score]) -> Iterator[Outcome]:
        (score,) = scores
        yield Outcome(self.split, "clean", "", outcome_of(score))
        for sigma in map(str, self.sigmas):
            yield Outcome(self.split, "gaussian", sigma, outcome_of(score, sigma))

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: RunView) -> None:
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
    model: ListedModel,
    clean: PerImage,
    noisy: list[PerImage],
    state: RunView,
) -> None:
    gaussian = float(np.mean([state.accuracy(correct, "test") for correct in noisy]))
    add_summary(tables, model, test_accuracy=state.accuracy(clean, "test"), test_gaussian_accuracy=gaussian)
    if (labels := state.labels("test")) is None:
        return
    names = state.manifest.data.classes
    totals, scores = class_scores(clean, labels, len(names))
    under_noise = np.mean([class_scores(outcome, labels, len(names))[1] for outcome in noisy], axis=0)
    for name, total, accuracy, noisy_accuracy in zip(names, totals, scores, under_noise, strict=True):
        figures = {"test_accuracy": accuracy, "test_gaussian_accuracy": noisy_accuracy}
        tables.add("classes", model.columns, figures, class_name=name, total=total)


@dataclass(frozen=True, kw_only=True)
class BalancedEvaluation(Evaluation):
    """Accuracy on test images whose spectrum BaSS has flattened."""

    kind = "balanced"
    suits_every_task = False
    # The corruption cells fill the second, as they have the corrupted images at hand.
    summary_columns: ClassVar = floats("balanced_images_accuracy", "balanced_images_corruption_accuracy")
    shares_images = True

    split: str

    @classmethod
    def for_final_stage(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        test = cls(split="test", data=manifest.data.fingerprints["test"])
        return [test] if spec.final.balanced_images else []

    def cost(self, times: TimeEstimates, models: int) -> float:
        return times.data.sizes[self.split] * (times.decode + models * times.forward)

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: RunView) -> None:
        for _, model, (score,) in results:
            add_summary(tables, model, balanced_images_accuracy=score.correct().mean())
