"""Corruptions of the validation images, behind `metric: corruptions`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from raysearch.evaluation.base import EVERY_TASK, Evaluation, Outcome, Prices, Result
from raysearch.evaluation.jobs import Subject
from raysearch.spec import Spec
from raysearch.statistics.per_image import PerImage, outcome_of
from raysearch.store.manifest import Manifest
from raysearch.store.records import Score

if TYPE_CHECKING:
    from raysearch.evaluation.evaluator import Evaluator


@dataclass(frozen=True, kw_only=True)
class SelectionCorruptionEvaluation(Evaluation):
    """One corruption at several severities. It is always generated: the official files hold test images."""

    kind = "selection_corruption"
    tasks = EVERY_TASK

    split: str
    images: int
    name: str
    severities: tuple[int, ...]
    code: str | None
    """The digest of a user's own corruption."""

    @classmethod
    def for_selection(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        settings, split = spec.selection.scored_corruptions, spec.selection.split
        if settings is None:
            return []
        return [
            cls(
                split=split,
                data=manifest.data.fingerprints[split],
                images=min(settings.images, manifest.data.sizes[split]),
                name=name,
                severities=settings.severities,
                code=manifest.code.get(name),
            )
            for name in settings.names
        ]

    @property
    def methods(self) -> list[str]:
        return [*super().methods, f"corruption {self.name}"]

    def measure(self, evaluator: "Evaluator", subjects: Sequence[Subject]) -> list[Result]:
        from raysearch.evaluation.scoring import corrupted, result_of, shared_outcomes

        models = [evaluator.model(subject) for subject in subjects]
        clean = list(evaluator.batches(self.split, stop=self.images))
        outcomes: list[dict[str, PerImage]] = [{} for _ in models]
        for severity in self.severities:
            batches = corrupted(clean, self.name, severity, evaluator.task)
            cell = shared_outcomes(models, batches, {str(severity): False}, evaluator.task)
            for own, outcome in zip(outcomes, cell, strict=True):
                own |= outcome
        return list(map(result_of, outcomes))

    def cost(self, prices: Prices, models: int) -> float:
        return len(self.severities) * self.images * (prices.corrupt(self.name) + models * prices.forward)

    def outcomes(self, scores: list[Score]) -> Iterator[Outcome]:
        for severity in map(str, self.severities):
            yield Outcome(self.split, self.kind, f"{self.name}/{severity}", outcome_of(scores[0], severity))
