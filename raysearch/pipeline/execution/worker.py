"""One process's work on one device: it trains and scores trials, and runs the final stage's jobs."""

import time
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

import torch

from raysearch.data import gpu_cache
from raysearch.errors import FatalError, RankLost
from raysearch.evaluation.base import Evaluation, Job
from raysearch.evaluation.models import EvaluatedModel
from raysearch.hardware import Hardware, describe_error
from raysearch.measure.context import RunContext
from raysearch.measure.evaluator import Evaluator
from raysearch.pipeline.search.messages import StartTask, Task, TaskResult, TrialUpdate
from raysearch.store.record_store import Records
from raysearch.store.records import Epoch
from raysearch.training.parallel import Launcher
from raysearch.training.trial import OnEpoch, TrialRunner

LOST_WORKER_RETRIES = 8
LOST = f"Its worker was lost {LOST_WORKER_RETRIES + 1} times: out of memory, or a crash."
UPDATE_SECONDS = 2.0
"""Each update waits for the driver, so short epochs are not all reported."""

Report = Callable[[TrialUpdate], None]
"""Passes an update to the driver. It does not return if the driver stops the trial."""


class Worker:
    """Trains and scores on one device. It is reused from task to task."""

    def __init__(self, context: RunContext, hardware: Hardware, launcher: Launcher) -> None:
        self.context = context
        self.hardware = hardware
        self._launcher = launcher
        self.evaluator = Evaluator(context, hardware)

    def run_task(
        self, task: Task, evaluations: Sequence[Evaluation], report: Report, result: TaskResult
    ) -> None:
        """Train a start; or train and score a trial, as far as it has no record. Fills in `result`."""
        try:
            self._run_task(task, evaluations, report, result)
            return
        except torch.OutOfMemoryError:
            if not gpu_cache.release():
                raise
        # Outside the handler, whose traceback would keep the first try's tensors on the GPU.
        with gpu_cache.switched_off():
            self._run_task(task, evaluations, report, result)

    def _run_task(
        self, task: Task, evaluations: Sequence[Evaluation], report: Report, result: TaskResult
    ) -> None:
        context = self.context
        runner = TrialRunner(
            context.spec, context.data, context.folder, self.hardware, result.damaged.append, self._launcher
        )
        if isinstance(task, StartTask):
            if start := runner.train_start(task.start, _reporting(report, ()), task.after):
                report(TrialUpdate(0, 0.0, record=start))
            return
        records = Records(context.folder)
        trial = task.trial
        record = records.trial(trial.trial_id)
        if record is None or not records.has_intact_weights(record):
            record = runner.train(trial, task.rungs, _reporting(report, task.rungs), task.after)
            report(TrialUpdate(len(record.epochs), record.epochs[-1].seconds, record=record))
        if record.weights:
            evaluated = EvaluatedModel.trained(record.weights, record.trial_id, trial.configuration)
            try:
                for evaluation in evaluations:
                    if records.score(evaluated.key, evaluation.evaluation_id) is None:
                        self.run_job(Job(evaluation, (evaluated,)), result)
            finally:
                self.evaluator.forget_models()

    def run_job(self, job: Job, result: TaskResult) -> None:
        """A model has a score for the job's evaluation, and one for each that is measured beside it."""
        scores_per_model = 1 + len(job.evaluation.beside)
        keys = [evaluated.key for evaluated in job.models for _ in range(scores_per_model)]
        result.scores += zip(keys, self.evaluator.run(job), strict=True)


def _reporting(report: Report, rungs: Collection[int]) -> OnEpoch:
    reported = time.monotonic()

    def on_epoch(history: list[Epoch]) -> None:
        nonlocal reported
        at_rung = history[-1].epoch in rungs
        if at_rung or time.monotonic() - reported >= UPDATE_SECONDS:
            epochs = list(history)
            report(TrialUpdate(len(epochs), epochs[-1].seconds, epochs if at_rung else None, epochs=epochs))
            reported = time.monotonic()

    return on_epoch


@contextmanager
def task_result() -> Iterator[TaskResult]:
    """A result to fill in, which takes any error of the work. The traceback goes to standard error."""
    result = TaskResult()
    try:
        yield result
    except FatalError as error:
        result.fatal_error = error
    except RankLost:
        raise  # The executor starts the task again, as for a lost worker.
    except torch.AcceleratorError:
        raise  # CUDA stays broken in this process, which would fail every later task too.
    except Exception as error:
        traceback.print_exception(error)
        result.error = describe_error(error)
