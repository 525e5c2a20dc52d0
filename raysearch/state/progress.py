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

from raysearch.state.run_state import RunState
from raysearch.store.lease import Running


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
    def of(cls, ledger: RunState, running: Running) -> "Progress":
        state = ledger  # The parameter keeps its released name.
        ended: Counter[str] = Counter()
        active, epochs_left, left = [], 0, 0
        paces = [seconds for epoch, seconds in running.values() if epoch]
        for trial_id, (family, trial) in {entry.trial.trial_id: entry for entry in state.entries()}.items():
            record, epochs = state.record(trial), trial.configuration.train.epochs
            if trial_id in running and not state.is_done(trial):
                label = trial.configuration.label(state.spec.train)
                active.append(RunningTrial(trial_id, family, label, trial.seed, running[trial_id][0], epochs))
                epochs_left += epochs - running[trial_id][0]
            elif record and (record.status == "failed" or state.is_done(trial)):
                ended[record.status] += 1
                paces += [epoch.seconds for epoch in record.epochs[-1:]]
            else:
                left, epochs_left = left + 1, epochs_left + epochs
        unproposed = sum(map(state.unproposed, state.points)) * len(state.spec.seeds)
        epochs_left += unproposed * state.spec.train.epochs
        seconds = epochs_left * fmean(paces) / len(active) if paces and active else None
        return cls(dict(ended), active, left + unproposed, seconds, state.picks())


def failures(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """A line for each row of `trials` that failed or diverged."""
    return [
        f"{row['family']} ({row['label']}, seed {row['seed']}) {row['status']}: {row['error']}"
        for row in rows
        if row["status"] in ("failed", "diverged")
    ]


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
