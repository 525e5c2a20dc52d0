"""What a run's records say of a trial or a model: its scores, and the labels that they are read with."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from raysearch.evaluation.base import Evaluation, Outcome
from raysearch.evaluation.models import DATA, EvaluatedModel, ListedModel
from raysearch.evaluation.outcomes import PerImage, outcome_of
from raysearch.evaluation.plan import EvaluationPlan
from raysearch.spec import ORIGINAL, Configuration, Spec
from raysearch.spec.metrics import trial_scores
from raysearch.spec.trial import Trial
from raysearch.store.folder import Folder
from raysearch.store.layout import WEIGHTS, trial_file
from raysearch.store.manifest import Manifest
from raysearch.store.record_store import Records
from raysearch.store.records import Score, TrialRecord


class RunScores:
    """Reads the records of any trial or model. It does not know which trials the spec asks for."""

    def __init__(self, spec: Spec, manifest: Manifest, folder: Folder) -> None:
        self.spec = spec
        self.manifest = manifest
        self.folder = folder
        self.records = Records(folder)
        self.plan = EvaluationPlan(spec, manifest)
        self.retraining: set[str] = set()
        """The ids of the cleaned trials whose weights are needed again."""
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

    def has_weights(self, trial: Trial) -> bool:
        """Scores outlive their weights, but nothing more can be measured or exported without them."""
        if self.evaluated_model(trial) is None or trial.trial_id in self.records.cleaned:
            return False
        return trial_file(trial.trial_id, WEIGHTS) not in self.records.damaged

    def is_done(self, trial: Trial) -> bool:
        """Whether a run has nothing more to do for this trial."""
        record = self.record(trial)
        if record is None or record.status == "failed":
            return False
        if record.status == "diverged":
            return True
        if record.status == "pruned":
            return self.spec.search.early_stopping is not None and trial.seed in self.spec.seeds
        stays_cleaned = trial.trial_id in self.records.cleaned and trial.trial_id not in self.retraining
        if not stays_cleaned and not self.has_weights(trial):
            return False
        return self.selection_scores(trial) is not None

    def is_too_slow(self, configuration: Configuration) -> bool:
        """Whether `selection.max_latency` rules it out."""
        budget = self.spec.selection.max_latency
        if not budget:
            return False
        profile = self.manifest.profile(configuration)
        return profile is not None and profile.exceeds(budget)

    def is_repeat(self, trial: Trial) -> bool:
        """Whether it is a further seed that tests a pick, and takes no part in the choice."""
        return self.spec.search.confirm == "pick" and trial.seed not in self.spec.seeds

    @property
    def original(self) -> ListedModel | None:
        """The model of `model.weights` as selection sees it: only its clean accuracy counts, for Z."""
        if not self.spec.has_original or ORIGINAL not in self.manifest.references:  # `plan` loads no model.
            return None
        evaluated = EvaluatedModel(self.manifest.references[ORIGINAL], reference=ORIGINAL)
        return ListedModel(evaluated, {"trial_id": ORIGINAL, "family": ORIGINAL})

    def original_accuracy(self) -> float:
        """On the selection split. NaN if there is no original, or until it is scored."""
        if self.original is None:
            return np.nan
        score = self.score(self.original.evaluated, self.plan.clean_and_gaussian)
        if score is None:
            return np.nan
        return self.accuracy(outcome_of(score), self.spec.selection.split)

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

    def mean_accuracy(self, cells: list[Outcome]) -> float:
        """Cells of spread images are pooled first, since one of them may lack a class."""
        labels = self.labels(cells[0].split) if self.spec.selection.accuracy == "balanced" else None
        positions = [cell.window.positions(len(cell.correct)) for cell in cells if cell.window]
        if labels is None or not positions:
            return float(np.mean([self.accuracy(cell.correct, cell.split) for cell in cells]))
        correct = np.concatenate([np.asarray(cell.correct) for cell in cells])
        return _balanced_accuracy(correct, labels[np.concatenate(positions)])

    def selection_scores(self, trial: Trial) -> dict[str, float] | None:
        """What the rule reads, by column, or None until all of it is recorded. NaN if it is not asked for."""
        evaluated = self.evaluated_model(trial)
        if evaluated is None:
            return None
        if evaluated.key in self._scores:
            return self._scores[evaluated.key]
        outcomes = self._selection_outcomes(evaluated)
        if outcomes is None:
            return None

        means = {measure: self.mean_accuracy(cells) for measure, cells in outcomes.items()}
        scores = {}
        for column, metric in trial_scores().items():
            scores[column] = means.get(metric.measure, np.nan)
            if metric.minus:
                scores[column] -= means[metric.minus.measure]
        self._scores[evaluated.key] = scores
        return scores

    def _selection_outcomes(self, evaluated: EvaluatedModel) -> dict[str, list[Outcome]] | None:
        """By measure. None if a score is missing, or the labels that a balanced accuracy needs."""
        outcomes = defaultdict(list)
        for evaluation in self.plan.for_selection:
            scores = self.scores(evaluated, evaluation)
            if not scores:
                return None
            for outcome in evaluation.outcomes(scores):
                if self.spec.selection.accuracy == "balanced" and self.labels(outcome.split) is None:
                    return None
                outcomes[outcome.measure].append(outcome)
        return outcomes


def _balanced_accuracy(correct: NDArray[np.bool_], labels: NDArray[np.int64]) -> float:
    sizes = np.bincount(labels)
    return float((np.bincount(labels, correct)[sizes > 0] / sizes[sizes > 0]).mean())
