"""Accuracy on BaSS-balanced test images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

from raysearch.evaluation.base import Evaluation, Measured, Prices, Result, add_summary
from raysearch.evaluation.jobs import Subject
from raysearch.spec import Spec
from raysearch.store.manifest import Manifest
from raysearch.store.schemas import (
    floats,
)
from raysearch.store.table_builder import TableBuilder

if TYPE_CHECKING:
    from raysearch.evaluation.evaluator import Evaluator
    from raysearch.state import RunState


@dataclass(frozen=True, kw_only=True)
class BalancedEvaluation(Evaluation):
    kind = "balanced"
    # The corruption cells fill the second, as they have the corrupted images at hand.
    summary_columns: ClassVar = floats("balanced_images_accuracy", "balanced_images_corruption_accuracy")
    shares_images = True

    split: str

    @classmethod
    def for_final_stage(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        test = cls(split="test", data=manifest.data.fingerprints["test"])
        return [test] if spec.final.balanced_images else []

    def measure(self, evaluator: "Evaluator", subjects: Sequence[Subject]) -> list[Result]:
        from raysearch.evaluation.scoring import on_shared_images

        models = [evaluator.model(subject) for subject in subjects]
        return on_shared_images(models, evaluator.batches(self.split), {"": True})

    def cost(self, prices: Prices, models: int) -> float:
        return models * prices.data.sizes[self.split] * prices.forward

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: "RunState") -> None:
        for _, model, (score,) in results:
            add_summary(tables, model, balanced_images_accuracy=score.correct().mean())
