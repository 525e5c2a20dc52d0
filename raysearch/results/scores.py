"""What a run's records say of a trial or a model: its scores, and the labels that they are read with."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from raysearch.evaluation.base import Evaluation, Outcome
from raysearch.evaluation.models import DATA, EvaluatedModel, ListedModel
from raysearch.evaluation.outcomes import PerImage, outcome_of
from raysearch.evaluation.plan import EvaluationPlan
from raysearch.spec import ORIGINAL, Spec
from raysearch.spec.metrics import trial_scores
from raysearch.spec.trial import Trial
from raysearch.store.folder import Folder
from raysearch.store.manifest import Manifest
from raysearch.store.records import Records, Score, TrialRecord


class RunScores:
    """Reads the records of any trial or model. It does not know which trials the spec asks for."""

    def __init__(self, spec: Spec, manifest: Manifest, folder: Folder) -> None:
        self.spec, self.manifest, self.folder = spec, manifest, folder
        self.records, self.plan = Records(folder), EvaluationPlan(spec, manifest)
        self._scores: dict[str, dict[str, float]] = {}
        self._labels: dict[str, NDArray[np.int64]] = {}

    def test_score(self, evaluated: EvaluatedModel) -> Score | None:
        """Its clean and noisy score on the test images, which the final stage measures first."""
        return self.score(evaluated, self.plan.clean_test)

    def was_tested(self, trial: Trial) -> bool:
        evaluated = self.evaluated_model(trial)
        return bool(evaluated and self.test_score(evaluated))

    def record(self, trial: Trial) -> TrialRecord | None:
        return self.records.trial(trial.trial_id)

    def evaluated_model(self, trial: Trial) -> EvaluatedModel | None:
        """The trial's weights, if it completed."""
        record = self.record(trial)
        if record is None or record.weights is None:
            return None
        return EvaluatedModel.trained(record.weights, record.trial_id, trial.configuration)

    @property
    def original(self) -> ListedModel | None:
        """The model of `model.weights` as selection sees it: only its clean accuracy counts, for Z."""
        if not self.spec.has_original or ORIGINAL not in self.manifest.references:  # `plan` loads no model.
            return None
        evaluated = EvaluatedModel(self.manifest.references[ORIGINAL], reference=ORIGINAL)
        return ListedModel(evaluated, {"trial_id": ORIGINAL, "family": ORIGINAL})

    def original_accuracy(self) -> float:
        """On the selection split. NaN if there is no original, or until it is scored."""
        score = self.original and self.score(self.original.evaluated, self.plan.clean_and_gaussian)
        return self.accuracy(outcome_of(score), self.spec.selection.split) if score else np.nan

    def score(self, evaluated: EvaluatedModel, evaluation: Evaluation) -> Score | None:
        return self.records.score(evaluated.key, evaluation.evaluation_id)

    def scores(self, evaluated: EvaluatedModel, evaluation: Evaluation) -> list[Score]:
        """One for each part. Empty until all are recorded: part of an attack is not a result."""
        scores = [score for part in evaluation.parts if (score := self.score(evaluated, part))]
        return scores if len(scores) == len(evaluation.parts) else []

    def labels(self, split: str) -> NDArray[np.int64] | None:
        if split not in self._labels and (score := self.score(DATA, self.plan.labels(split))):
            self._labels[split] = np.array(score.details["labels"], np.int64)
        return self._labels.get(split)

    def paths(self, split: str) -> list[str | None]:
        """Each image's file. Empty if the images have none."""
        score = self.score(DATA, self.plan.labels(split))
        return list(score.details.get("paths", ())) if score else []

    def groups(self, split: str) -> list[int]:
        """Each image's group. Empty if no two images share one."""
        score = self.score(DATA, self.plan.labels(split))
        return list(score.details.get("groups", ())) if score else []

    def unlabelled_splits(self) -> list[str]:
        return [split for split in self.plan.labelled_splits if self.labels(split) is None]

    def accuracy(self, correct: PerImage, split: str) -> float:
        """Of a split's first images: overall, or the mean over classes, as `selection.accuracy` says."""
        if self.spec.selection.accuracy == "overall" or not isinstance(correct, np.ndarray):
            return float(correct.mean())
        if (labels := self.labels(split)) is None:
            return float("nan")
        return _balanced_accuracy(correct, labels[: len(correct)])

    def _mean_accuracy(self, cells: list[Outcome]) -> float:
        """Cells of spread images are pooled first, since one of them may lack a class."""
        labels = self.labels(cells[0].split) if self.spec.selection.accuracy == "balanced" else None
        positions = [cell.window.positions(len(cell.correct)) for cell in cells if cell.window]
        if labels is None or not positions:
            return float(np.mean([self.accuracy(cell.correct, cell.split) for cell in cells]))
        correct = np.concatenate([np.asarray(cell.correct) for cell in cells])
        return _balanced_accuracy(correct, labels[np.concatenate(positions)])

    def selection_scores(self, trial: Trial) -> dict[str, float] | None:
        """What the rule reads, by column, or None until all of it is recorded. NaN if it is not asked for."""
        if (evaluated := self.evaluated_model(trial)) is None:
            return None
        if evaluated.key not in self._scores:
            outcomes = defaultdict(list)
            for evaluation in self.plan.for_selection:
                if not (scores := self.scores(evaluated, evaluation)):
                    return None
                for outcome in evaluation.outcomes(scores):
                    if self.spec.selection.accuracy == "balanced" and self.labels(outcome.split) is None:
                        return None
                    outcomes[outcome.measure].append(outcome)
            means = {measure: self._mean_accuracy(cells) for measure, cells in outcomes.items()}
            self._scores[evaluated.key] = {
                column: means.get(metric.measure, np.nan)
                - (means[metric.minus.measure] if metric.minus else 0)
                for column, metric in trial_scores().items()
            }
        return self._scores[evaluated.key]


def _balanced_accuracy(correct: NDArray[np.bool_], labels: NDArray[np.int64]) -> float:
    sizes = np.bincount(labels)
    return float((np.bincount(labels, correct)[sizes > 0] / sizes[sizes > 0]).mean())
