"""`raysearch.evaluation.Bench` and `Materials`, which are now `Worker` and `RunContext`."""

from collections.abc import Callable, Collection, Sequence

from raysearch.evaluation.base import Evaluation, Result
from raysearch.evaluation.context import RunContext
from raysearch.evaluation.evaluator import Evaluator
from raysearch.evaluation.jobs import Job, Subject
from raysearch.spec.trial import Trial
from raysearch.store.records import CHECKPOINT, Epoch, Records, trial_file
from raysearch.training.hardware import Hardware
from raysearch.training.trial import TrialRunner

Materials = RunContext


class Bench:
    """Unlike a worker, it has no driver, and so saves its own records."""

    def __init__(self, materials: RunContext, hardware: Hardware) -> None:
        self.materials, self.hardware = materials, hardware
        self._evaluator = Evaluator(materials, hardware)

    def complete(
        self,
        trial: Trial,
        evaluations: Sequence[Evaluation],
        *,
        rungs: Collection[int] = (),
        on_epoch: Callable[[list[Epoch]], None] = lambda history: None,
    ) -> list[str]:
        """Train and score a trial, as far as it has no record. Returns the damaged files that were redone."""
        context, records, damaged = self.materials, Records(self.materials.folder), list[str]()
        record = records.trial(trial.trial_id)
        if record is None or not records.has_intact_weights(record):
            runner = TrialRunner(context.spec, context.data, context.folder, self.hardware, damaged.append)
            records.save_trial(record := runner.train(trial, rungs, on_epoch))
            context.folder.delete(trial_file(trial.trial_id, CHECKPOINT))
        if record.weights:
            subject = Subject.trained(record.weights, record.trial_id, trial.configuration)
            for evaluation in evaluations:
                if records.score(subject.key, evaluation.evaluation_id) is None:
                    self.perform(Job(evaluation, (subject,)))
        return damaged

    def perform(self, job: Job) -> None:
        for subject, score in zip(job.subjects, self._evaluator.run(job), strict=True):
            Records(self.materials.folder).save_score(subject.key, score)

    def measure(self, evaluation: Evaluation, subjects: Sequence[Subject]) -> list[Result]:
        return evaluation.measure(self._evaluator, subjects)
