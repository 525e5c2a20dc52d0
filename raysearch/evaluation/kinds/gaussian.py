"""Clean accuracy, and accuracy under Gaussian noise of each σ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from raysearch.evaluation.base import Evaluation, Measured, Outcome, Prices, Result, add_summary
from raysearch.evaluation.jobs import ScoredModel, Subject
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
        return [under_noise(model, evaluator.batches(self.split), self.sigmas) for model in models]

    def cost(self, prices: Prices, models: int) -> float:
        return models * (1 + len(self.sigmas)) * prices.data.sizes[self.split] * prices.forward

    def outcomes(self, scores: list[Score]) -> Iterator[Outcome]:
        (score,) = scores
        yield Outcome(self.split, "clean", "", score.correct())
        for sigma in map(str, self.sigmas):
            yield Outcome(self.split, "gaussian", sigma, score.correct(sigma))

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: "RunState") -> None:
        for evaluation, model, (score,) in results:
            noisy = {sigma: score.correct(str(sigma)) for sigma in evaluation.sigmas}
            for sigma, correct in noisy.items():
                key = {"trial_id": model.columns["trial_id"], "split": evaluation.split, "sigma": sigma}
                share = score.details["top_class_share"][str(sigma)]
                tables.add("gaussian", key, counts(correct), top_class_share=share)
            if model.is_finalist:
                _add_test_figures(tables, model, score.correct(), list(noisy.values()), state)


def _add_test_figures(
    tables: TableBuilder,
    model: ScoredModel,
    clean: NDArray[np.bool_],
    noisy: list[NDArray[np.bool_]],
    state: "RunState",
) -> None:
    gaussian = float(np.mean([state.accuracy(correct, "test") for correct in noisy]))
    add_summary(tables, model, test_accuracy=state.accuracy(clean, "test"), test_gaussian_accuracy=gaussian)
    if (labels := state.labels("test")) is None:
        return
    names = state.manifest.data.classes
    sums = (np.bincount(labels, weights, len(names)) for weights in (None, clean, np.mean(noisy, axis=0)))
    for name, total, right, right_under_noise in zip(names, *sums, strict=True):
        shares = {"test_accuracy": right, "test_gaussian_accuracy": right_under_noise}
        shares = {column: value / total for column, value in shares.items() if total}
        tables.add("classes", model.columns, shares, class_name=name, total=total)
