"""How far a run has come, and who is told."""

import contextlib
import logging
import math
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean

import pandas as pd

from raysearch.passwords import without_passwords
from raysearch.results.families import FamilyTrial
from raysearch.results.run_state import RunState
from raysearch.spec import BASELINE, Spec
from raysearch.store.lease import Running
from raysearch.store.records import TrialRecord

SILENT_EPOCHS = 10
"""A trial may be hung once it has not reported for as long as this many epochs take."""
SILENT_SECONDS = 120
"""And for this long at least."""
FIRST_EPOCH_SECONDS = 360
"""Stands for an epoch until one has been timed."""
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
        """`running` is as in the lease."""
        ended, unended = _ended_and_unended(state, running)
        unproposed = sum(family.unproposed for family in state.families.values()) * len(state.spec.seeds)
        not_started = sum(trial.trial_id not in running for _, trial in unended)
        paces = _seconds_per_epoch(state.spec, ended, running)

        active = []
        epochs_left = unproposed * state.spec.train.epochs * (1 - state.spec.train.augment_from)
        for task in _tasks(state, unended, running):
            if task.trial_id in running:
                task = _as_last_reported(state, task, running, max(paces, default=FIRST_EPOCH_SECONDS))
                active.append(task)
            epochs_left += task.epochs - task.epoch

        seconds_left = None
        may_be_hung = any(task.silent_seconds for task in active)
        if paces and active and epochs_left and not may_be_hung:
            seconds_left = epochs_left * fmean(paces) / len(active)
        statuses = Counter[str](record.status for record in ended)
        return cls(dict(statuses), active, unproposed + not_started, seconds_left, state.picks())


def _ended_and_unended(state: RunState, running: Running) -> tuple[list[TrialRecord], list[FamilyTrial]]:
    """Each trial once. One that failed has ended, unless it is being tried again."""
    entries = {entry.trial.trial_id: entry for entry in state.entries()}
    ended = []
    unended = []
    for trial_id, entry in entries.items():
        record = state.record(entry.trial)
        if record is None:
            unended.append(entry)
        elif state.is_done(entry.trial) or (record.status == "failed" and trial_id not in running):
            ended.append(record)
        else:
            unended.append(entry)
    return ended, unended


def _seconds_per_epoch(spec: Spec, ended: list[TrialRecord], running: Running) -> list[float]:
    """Every pace that was timed. Empty if they differ in kind: one model's says nothing of another's."""
    if len(spec.trained_models) > 1 or not all(example.adaptation.has_epochs for example in spec.examples):
        return []
    paces = [report[1] for report in running.values()]
    paces += [record.epochs[-1].seconds for record in ended if record.epochs]
    return [pace for pace in paces if pace]


def _tasks(state: RunState, unended: list[FamilyTrial], running: Running) -> Iterator[RunningTrial]:
    """These trials and the shared starts that they need, each at the epoch where it begins."""
    starts = state.starts
    for family, trial in unended:
        label = state.spec.label(trial.configuration) if trial.trial_id in running else ""
        first = round(starts.epochs(starts.of(trial)))
        last = trial.configuration.train.epochs
        yield RunningTrial(trial.trial_id, family, label, trial.seed, first, last)
    for start in starts.pending(entry.trial for entry in unended):
        first = round(starts.epochs(starts.before(start)))
        last = math.ceil(starts.epochs(start))
        yield RunningTrial(start.start_id, BASELINE, "shared start", start.plain.seed, first, last)


def _as_last_reported(
    state: RunState, task: RunningTrial, running: Running, usual_pace: float
) -> RunningTrial:
    epoch, pace, *reported_at = running[task.trial_id]  # An older driver's lease has no time.
    task = replace(task, epoch=max(int(epoch), task.epoch))
    if reported_at:
        silence = time.time() - reported_at[0]
        if silence > max(SILENT_SECONDS, SILENT_EPOCHS * (pace or usual_pace)):
            task = replace(task, silent_seconds=silence)
    if epochs := state.records.epochs_so_far(task.trial_id):
        last = epochs[-1]
        task = replace(task, epoch=last.epoch, loss=last.loss, validation_accuracy=last.validation_accuracy)
    return task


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
