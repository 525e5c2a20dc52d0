"""The evaluations that a spec asks for on a run's data, under that run's revisions."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from raysearch.errors import InputError
from raysearch.evaluation.base import Evaluation
from raysearch.evaluation.kinds.analysis import AnalysisEvaluation
from raysearch.evaluation.kinds.attack import AttackEvaluation
from raysearch.evaluation.kinds.corruption import CorruptionEvaluation, SelectionCorruptionEvaluation
from raysearch.evaluation.kinds.gaussian import BalancedEvaluation, GaussianEvaluation
from raysearch.evaluation.kinds.labels import LabelsEvaluation, TrainingImagesEvaluation
from raysearch.evaluation.kinds.pictures import (
    BoxesEvaluation,
    DamageEvaluation,
    MistakesEvaluation,
    SamplesEvaluation,
)
from raysearch.evaluation.kinds.shifted import ShiftedEvaluation
from raysearch.spec import ORIGINAL, Spec
from raysearch.spec.metrics import METRICS
from raysearch.spec.revisions import revision_of
from raysearch.store.manifest import Manifest

KINDS: dict[str, type[Evaluation]] = {
    evaluation.kind: evaluation
    for evaluation in (
        GaussianEvaluation,
        BoxesEvaluation,
        SamplesEvaluation,
        MistakesEvaluation,
        ShiftedEvaluation,
        SelectionCorruptionEvaluation,
        CorruptionEvaluation,
        DamageEvaluation,
        BalancedEvaluation,
        AttackEvaluation,
        AnalysisEvaluation,
    )
}
"""In the order of the final stage: quick and widely useful work first, so that a stopped run shows most."""


class EvaluationPlan:
    """What a run measures of every trial, and what it measures in the final stage."""

    def __init__(self, spec: Spec, manifest: Manifest) -> None:
        self._spec = spec
        self._manifest = manifest
        self._kinds = [kind for kind in KINDS.values() if kind.suits(spec.task_spec)]
        for name, metric in METRICS.items():
            if metric.evaluation not in KINDS:
                raise InputError(
                    f"The metric `{name}` reads `{metric.evaluation}`, which is not a kind of evaluation. "
                    f"There are: {', '.join(KINDS)}."
                )

    @cached_property
    def for_selection(self) -> list[Evaluation]:
        """What every trial is scored on."""
        if not self._spec.spaces:
            return []
        return self._planned(
            evaluation
            for kind in self._kinds
            for evaluation in kind.for_selection(self._spec, self._manifest)
        )

    @cached_property
    def for_final_stage(self) -> list[Evaluation]:
        return self._planned(
            evaluation
            for kind in self._kinds
            for evaluation in kind.for_final_stage(self._spec, self._manifest)
        )

    @cached_property
    def clean_and_gaussian(self) -> Evaluation:
        """The one of `for_selection` that gives clean accuracy."""
        return next(
            evaluation for evaluation in self.for_selection if isinstance(evaluation, GaussianEvaluation)
        )

    @cached_property
    def clean_test(self) -> Evaluation:
        """The same of `for_final_stage`."""
        return next(
            evaluation for evaluation in self.for_final_stage if isinstance(evaluation, GaussianEvaluation)
        )

    @property
    def selection_parts(self) -> list[Evaluation]:
        return [part for evaluation in self.for_selection for part in evaluation.parts]

    @cached_property
    def labelled_splits(self) -> dict[str, Evaluation]:
        """What records the labels of each split that is scored."""
        fingerprints = self._manifest.data.fingerprints
        found: dict[str, Evaluation] = {
            split: LabelsEvaluation(split=split, data=fingerprints[split])
            for split in (self._spec.selection.split, "test")
            if split in self._spec.used_splits
        }
        for evaluation in (*self.for_selection, *self.for_final_stage):
            found |= evaluation.own_labels
        return dict(zip(found, self._planned(found.values()), strict=True))

    @property
    def training_images(self) -> Evaluation:
        original = self._manifest.files.get(ORIGINAL) if self._spec.has_original else None
        selects_on_test = (
            self._spec.selection.split == "test" and self._manifest.contents.lists_choosing_images
        )
        return TrainingImagesEvaluation(
            data=self._manifest.data.fingerprints["train"],
            original=original,
            selects_on_test=selects_on_test or None,
        )

    def labels(self, split: str) -> Evaluation:
        return self.labelled_splits[split]

    def methods(self, evaluation: Evaluation) -> list[str]:
        """The names under which a correction concerns it: those for every task, and for this run's."""
        return [*evaluation.methods, *(f"{method} in {self._spec.task}" for method in evaluation.methods)]

    def _planned(self, evaluations: Iterable[Evaluation]) -> list[Evaluation]:
        revisions = self._manifest.revisions
        revised = (
            replace(evaluation, revision=revision_of(self.methods(evaluation), revisions))
            for evaluation in evaluations
        )
        return list({evaluation.evaluation_id: evaluation for evaluation in revised}.values())
