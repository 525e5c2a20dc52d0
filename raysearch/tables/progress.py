"""How far a run has come, and who is told."""

import contextlib
import logging
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import pandas as pd

from raysearch.store.lease import Running
from raysearch.tables.finalists import missing_jobs
from raysearch.tables.ledger import Ledger

FINAL_STAGE_LEFT = "Final-stage tasks still to do"


@dataclass(frozen=True)
class RunningTrial:
    trial_id: str
    family: str
    label: str
    seed: int
    epoch: int
    epochs: int


@dataclass(frozen=True)
class Progress:
    ended: dict[str, int]
    """Trials by status."""
    running: list[RunningTrial]
    left: int
    seconds_left: float | None
    leaders: pd.DataFrame

    @classmethod
    def of(cls, ledger: Ledger, running: Running) -> "Progress":
        ended: Counter[str] = Counter()
        active, epochs_left, left = [], 0, 0
        paces = [seconds for epoch, seconds in running.values() if epoch]
        for trial_id, (family, trial) in {entry.trial.trial_id: entry for entry in ledger.entries()}.items():
            record, epochs = ledger.record(trial), trial.configuration.train.epochs
            if trial_id in running and not ledger.is_done(trial):
                label = trial.configuration.label(ledger.spec.train)
                active.append(RunningTrial(trial_id, family, label, trial.seed, running[trial_id][0], epochs))
                epochs_left += epochs - running[trial_id][0]
            elif record and (record.status == "failed" or ledger.is_done(trial)):
                ended[record.status] += 1
                paces += [epoch.seconds for epoch in record.epochs[-1:]]
            else:
                left, epochs_left = left + 1, epochs_left + epochs
        unproposed = sum(map(ledger.unproposed, ledger.points)) * len(ledger.spec.seeds)
        epochs_left += unproposed * ledger.spec.train.epochs
        seconds = epochs_left * fmean(paces) / len(active) if paces and active else None
        return cls(dict(ended), active, left + unproposed, seconds, ledger.picks())


def failures(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """A line for each row of `trials` that failed or diverged."""
    return [
        f"{row['family']} ({row['label']}, seed {row['seed']}) {row['status']}: {row['error']}"
        for row in rows
        if row["status"] in ("failed", "diverged")
    ]


def unfinished(ledger: Ledger) -> list[str]:
    """Sentences on the work that another `run` would do."""
    progress, jobs = Progress.of(ledger, {}), Counter(job.evaluation.kind for job in missing_jobs(ledger))
    counts = {
        "Trials still to train or score": progress.left,
        "Failed trials": progress.ended.get("failed", 0),
    }
    sentences = [f"{what}: {count}." for what, count in counts.items() if count]
    if jobs:
        sentences.append(f"{FINAL_STAGE_LEFT}: {', '.join(f'{n} {kind}' for kind, n in jobs.items())}.")
    return sentences


class Watcher:
    """Hears about a run as it goes. This one logs; the command line draws."""

    def __init__(self) -> None:
        self._stderr = sys.stderr  # Bound now, because it goes to Ray's log while Ray runs.

    def note(self, text: str) -> None:
        logging.getLogger("raysearch").info(text)

    def warn(self, text: str) -> None:
        with contextlib.redirect_stderr(self._stderr):
            logging.getLogger("raysearch").warning(text)

    def search(self, progress: Progress) -> None:
        """Called now and then during the search, and once at its end."""

    def final(self, done: int, total: int) -> None:
        """Called as each task of the final stage ends."""
