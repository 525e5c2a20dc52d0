"""The work that another `run` would do, and the trials that went wrong."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from raysearch.results.finalists import cleaned_finalists
from raysearch.results.jobs import original_jobs, pending_jobs
from raysearch.results.progress import Progress
from raysearch.results.run_state import RunState
from raysearch.store.run import SPEC, spec_was_changed

DAMAGE_SHOWN = 5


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
    if unlabelled := state.unlabelled_splits():
        jobs["labels"] = len(unlabelled)
    damaged = sorted(state.records.damaged)
    if spec_was_changed(state.folder, state.manifest):
        damaged.insert(0, SPEC)
    trials = progress.left + len(cleaned_finalists(state))
    return Unfinished(trials, progress.ended.get("failed", 0), dict(jobs), damaged)


def failures(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """A line for each way in which rows of `trials` failed or diverged."""
    alike = defaultdict(list)
    for row in rows:
        if row["status"] in ("failed", "diverged"):
            alike[row["status"], row["error"]].append(f"{row['family']} ({row['label']}, seed {row['seed']})")
    lines = []
    for (status, error), (first, *others) in alike.items():
        trials = f"{first} and {len(others):,} more" if others else first
        lines.append(f"{trials} {status}: {error}")
    return lines
