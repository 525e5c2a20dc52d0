"""How far a run has come, what work has no record yet, and who is told."""

import contextlib
import logging
import math
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import pandas as pd

from raysearch.evaluation.base import MODELS_PER_JOB, Evaluation, Job, TimeEstimates
from raysearch.evaluation.kinds.attack import with_budgets_together
from raysearch.evaluation.models import DATA_ALONE, EvaluatedModel, ListedModel
from raysearch.passwords import without_passwords
from raysearch.results.run_state import FamilyTrial, RunState
from raysearch.spec import BASELINE
from raysearch.store.lease import Running
from raysearch.store.run import SPEC, spec_was_changed

SILENT_EPOCHS, SILENT_SECONDS, FIRST_EPOCH_SECONDS = 10, 120, 360
"""A trial may be hung after this many epochs' time, and this long at least. The third stands for an epoch
until one has been timed."""
DAMAGE_SHOWN = 5
LEFT_OUT = "Trials that were left out, to end in time: {count:,}. A run without --minutes trains them."


@dataclass(frozen=True)
class RunningTrial:
    """A trial or a shared start that is training now."""

    trial_id: str
    family: str
    label: str
    seed: int
    epoch: int
    epochs: int
    silent_seconds: float | None = None
    """How long ago it last reported, if that is suspiciously long."""
    loss: float | None = None
    """In the last epoch that it reported."""
    validation_accuracy: float | None = None

    def silence_warning(self) -> str:
        return (
            f"{self.family} ({self.label}, seed {self.seed}) has not reported for "
            f"{(self.silent_seconds or 0) / 60:.0f} min, and may be hung. Ctrl-C loses no finished work."
        )


@dataclass(frozen=True)
class Progress:
    """How many trials have ended, which are running, and which lead so far."""

    ended: dict[str, int]
    """Trials by status."""
    running: list[RunningTrial]
    left: int
    seconds_left: float | None
    leaders: pd.DataFrame

    @classmethod
    def of(cls, state: RunState, running: Running) -> "Progress":

        ended: Counter[str] = Counter()
        unended: list[FamilyTrial] = []
        paces = [report[1] for report in running.values() if report[1]]
        for trial_id, entry in {entry.trial.trial_id: entry for entry in state.entries()}.items():
            record = state.record(entry.trial)
            if record and (
                state.is_done(entry.trial) or (record.status == "failed" and trial_id not in running)
            ):
                ended[record.status] += 1
                paces += [epoch.seconds for epoch in record.epochs[-1:] if epoch.seconds]
            else:
                unended.append(entry)
        unproposed = sum(map(state.unproposed, state.points)) * len(state.spec.seeds)
        left = unproposed + sum(entry.trial.trial_id not in running for entry in unended)

        # One model's pace says nothing of another's, nor a probe's of anything.
        spec, active = state.spec, []
        is_mixed = len(spec.trained_models) > 1 or not all(
            each.adaptation.has_epochs for each in spec.examples
        )
        epochs_left = unproposed * state.spec.train.epochs * (1 - state.spec.train.augment_from)
        for task in _tasks(state, unended, running):
            if task.trial_id in running:
                epoch, pace, *heard = running[task.trial_id]
                pace = pace or (FIRST_EPOCH_SECONDS if is_mixed else max(paces, default=FIRST_EPOCH_SECONDS))
                silence = _silence(heard[0], pace) if heard else None
                task = replace(task, epoch=max(int(epoch), task.epoch), silent_seconds=silence)
                for last in state.records.epochs_so_far(task.trial_id)[-1:]:
                    figures = {"loss": last.loss, "validation_accuracy": last.validation_accuracy}
                    task = replace(task, epoch=last.epoch, **figures)  # type: ignore[arg-type]
                active.append(task)
            epochs_left += task.epochs - task.epoch
        is_known = (
            paces
            and active
            and epochs_left
            and not is_mixed
            and not any(task.silent_seconds for task in active)
        )
        seconds = epochs_left * fmean(paces) / len(active) if is_known else None
        return cls(dict(ended), active, left, seconds, state.picks())


def _tasks(state: RunState, unended: list[FamilyTrial], running: Running) -> Iterator[RunningTrial]:
    """These trials and the shared starts that they need, each at the epoch where it begins."""
    starts = state.starts
    for family, trial in unended:
        label = state.spec.label(trial.configuration) if trial.trial_id in running else ""
        first, last = round(starts.epochs(starts.of(trial))), trial.configuration.train.epochs
        yield RunningTrial(trial.trial_id, family, label, trial.seed, first, last)
    for start in starts.pending(entry.trial for entry in unended):
        first, last = round(starts.epochs(starts.before(start))), math.ceil(starts.epochs(start))
        yield RunningTrial(start.start_id, BASELINE, "shared start", start.plain.seed, first, last)


def _silence(last_report: float, seconds_per_epoch: float) -> float | None:
    seconds = time.time() - last_report
    return seconds if seconds > max(SILENT_SECONDS, SILENT_EPOCHS * seconds_per_epoch) else None


def failures(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """A line for each way in which rows of `trials` failed or diverged."""
    alike = defaultdict(list)
    for row in rows:
        if row["status"] in ("failed", "diverged"):
            alike[row["status"], row["error"]].append(f"{row['family']} ({row['label']}, seed {row['seed']})")
    return [
        f"{first}{f' and {len(others):,} more' if others else ''} {status}: {error}"
        for (status, error), (first, *others) in alike.items()
    ]


class Watcher:
    """Hears about a run as it goes. This one logs; the command line draws."""

    def __init__(self) -> None:
        self._stderr = sys.stderr  # Bound now, because it goes to Ray's log while Ray runs.
        self._warned: set[str] = set()

    def note(self, text: str) -> None:
        self.show_note(without_passwords(text))

    def show_note(self, text: str) -> None:
        logging.getLogger("raysearch").info(text)

    def warn(self, text: str) -> None:
        """Each sentence is shown once."""
        if text not in self._warned:
            self._warned.add(text)
            self.show_warning(without_passwords(text))

    def show_warning(self, text: str) -> None:
        with contextlib.redirect_stderr(self._stderr):
            logging.getLogger("raysearch").warning(text)

    def search(self, progress: Progress) -> None:
        """Called now and then during the search, and once at its end."""

    def final(self, done: int, total: int) -> None:
        """Called as each task of the final stage ends."""

    def summed(self, done: int) -> None:
        """Called as the report ends each new sum over a detector's matches. A cell has two."""


def pending_jobs(state: RunState) -> list[Job]:
    """The final stage's jobs for today's finalists."""
    return final_jobs(
        state, state.finalists(), lambda evaluated, part: state.score(evaluated, part) is not None
    )


def original_jobs(state: RunState) -> list[Job]:
    """What comes before the search, since Z may be measured from the original."""
    if state.original is None or state.score(state.original.evaluated, state.plan.clean_and_gaussian):
        return []
    return [Job(state.plan.clean_and_gaussian, (state.original.evaluated,))]


def score_bytes(state: RunState, trials: int, jobs: list[Job]) -> int:
    """The room that the outcomes of so many trials and of these jobs take, in records and tables."""
    passes = TimeEstimates(state.manifest.data, 1, 0, lambda *_: 0, lambda *_: 0)
    images = trials * sum(each.cost(passes, 1) for each in state.plan.for_selection)
    images += sum(job.evaluation.cost(passes, len(job.models)) for job in jobs)
    return round(images * state.spec.task_spec.outcome_bytes)


def final_jobs(
    state: RunState, models: list[ListedModel], is_scored: Callable[[EvaluatedModel, Evaluation], bool]
) -> list[Job]:
    """What these models lack."""
    jobs = []
    for evaluation in state.plan.for_final_stage:
        wanted = dict.fromkeys(
            each.evaluated for each in (DATA_ALONE, *models) if evaluation.applies_to(each)
        )
        together = MODELS_PER_JOB if evaluation.shares_images else 1
        for part in evaluation.parts:
            lacking = [evaluated for evaluated in wanted if not is_scored(evaluated, part)]
            jobs += [Job(part, tuple(lacking[i : i + together])) for i in range(0, len(lacking), together)]
    return with_budgets_together(jobs)


@dataclass(frozen=True)
class Unfinished:
    """The work that another `run` would do."""

    trials: int
    failed: int
    jobs: dict[str, int]
    """The final stage's, by kind."""
    damaged: list[str]
    """Files of the run that are missing, cut short or changed."""

    def sentences(self) -> list[str]:
        damaged = ", ".join(self.damaged[:DAMAGE_SHOWN])
        if len(self.damaged) > DAMAGE_SHOWN:
            damaged += f" and {len(self.damaged) - DAMAGE_SHOWN:,} more"
        counts = {
            "Missing, damaged or changed": damaged,
            "Trials still to train or score": self.trials,
            "Failed trials": self.failed,
            "Final-stage tasks still to do": ", ".join(f"{n} {kind}" for kind, n in self.jobs.items()),
        }
        return [f"{what}: {count}." for what, count in counts.items() if count]

    def __bool__(self) -> bool:
        return bool(self.trials or self.failed or self.jobs or self.damaged)


def unfinished(state: RunState) -> Unfinished:
    """Compare what the spec asks for with the records."""
    progress = Progress.of(state, {})
    jobs = Counter(job.evaluation.kind for job in (*original_jobs(state), *pending_jobs(state)))
    jobs["labels"] = len(state.unlabelled_splits())
    damaged = sorted(state.records.damaged)
    if spec_was_changed(state.folder, state.manifest):
        damaged.insert(0, SPEC)
    trials = progress.left + len(state.cleaned_finalists() - state.retraining)
    return Unfinished(trials, progress.ended.get("failed", 0), dict(+jobs), damaged)
