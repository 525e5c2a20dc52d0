"""The trials of the current spec, set against the records."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from raysearch.selection import select
from raysearch.selection.confirm import worth_confirming
from raysearch.spec import Configuration, Spec
from raysearch.spec.evaluations import DATA, Evaluation, ShardedAttack, Subject
from raysearch.spec.trial import Trial, config_id
from raysearch.store.folder import Folder
from raysearch.store.manifest import Manifest
from raysearch.store.records import Proposal, Records, Score, TrialRecord, score_file, trial_file
from raysearch.store.run import open_run
from raysearch.store.schemas import SCORES
from raysearch.tables.wanted import Wanted

TRIAL_COLUMNS = ["trial_id", "family", "config_id", "label", "seed", "status", *SCORES, "eligible"]


class Entry(NamedTuple):
    """A trial in its family. Two families can share a trial."""

    family: str
    trial: Trial


class Ledger:
    def __init__(self, spec: Spec, manifest: Manifest, folder: Folder) -> None:
        self.spec, self.manifest, self.folder = spec, manifest, folder
        self.records, self.wanted = Records(folder), Wanted(spec, manifest)
        self.points: dict[str, dict[str, tuple[Any, ...]]] = {family: {} for family in spec.spaces}
        """Each family's configurations so far, as their values on its axes, by `config_id`."""
        self._configurations: dict[str, Configuration] = {}
        self._scores: dict[str, dict[str, float]] = {}
        self._labels: dict[str, NDArray[np.int64]] = {}
        self.gather()
        self.records.survey(entry.trial.trial_id for entry in self.first_round())
        self.records.survey(entry.trial.trial_id for entry in self.confirmation())

    @classmethod
    def open(cls, folder: Folder) -> "Ledger":
        return cls(*open_run(folder), folder)

    def gather(self) -> None:
        """A grid is known in advance. A guided family holds whatever was recorded inside its space."""
        known = self.records.proposals() if any(map(self.spec.is_guided, self.points)) else []
        for family, space in self.spec.spaces.items():
            if not self.spec.is_guided(family):
                for point in space.points():
                    self.enter(family, point)
                continue
            for proposal in sorted(known, key=lambda proposal: proposal.config_id):
                for point in space.candidates(proposal.settings):
                    if self.identify(space.at(point)) == proposal.config_id:
                        self.enter(family, point)

    def identify(self, configuration: Configuration) -> str:
        data = self.manifest.data.fingerprints["train"]
        return config_id(configuration, self.spec.model, data, self.manifest.code)

    def enter(self, family: str, point: tuple[Any, ...]) -> str:
        configuration = self.spec.spaces[family].at(point)
        identity = self.identify(configuration)
        self._configurations[identity] = configuration
        self.points[family].setdefault(identity, point)
        return identity

    def propose(self, family: str, point: tuple[Any, ...]) -> list[Trial]:
        trials = self.seeded(self.enter(family, point))
        self.records.save_proposal(
            Proposal(config_id=trials[0].config_id, settings=trials[0].configuration.settings)
        )
        return trials

    def seeded(self, identity: str) -> list[Trial]:
        return [Trial(self._configurations[identity], identity, seed) for seed in self.spec.seeds]

    def first_round(self) -> list[Entry]:
        """Every configuration so far at the spec's seeds, the baseline first."""
        return [
            Entry(family, trial)
            for family, points in self.points.items()
            for identity in points
            for trial in self.seeded(identity)
        ]

    def unproposed(self, family: str) -> int:
        """How many more configurations guided search may choose."""
        if not self.spec.is_guided(family) or family in self.manifest.exhausted:
            return 0
        return max(self.spec.budget(family) - len(self.points[family]), 0)

    def confirmation(self) -> list[Entry]:
        """The leaders at every seed of `search.confirm`. Empty until the first round has ended."""
        confirm = self.spec.search.confirm
        if confirm is None or any(map(self.unproposed, self.points)):
            return []
        entries = self.first_round()
        rows = [row for entry in entries if (row := self._row(entry))]
        if len(rows) < len(entries):
            return []
        images = self.manifest.data.sizes[self.spec.selection.split]
        chosen = worth_confirming(pd.DataFrame(rows), self.spec.selection, confirm.top, images)
        fresh = (seed for seed in itertools.count() if seed not in self.spec.seeds)
        seeds = [*self.spec.seeds, *itertools.islice(fresh, max(confirm.seeds - len(self.spec.seeds), 0))]
        return [
            Entry(family, Trial(self._configurations[identity], identity, seed))
            for family, identity in chosen
            for seed in seeds
        ]

    def entries(self) -> list[Entry]:
        return self._with(self.confirmation())

    def _with(self, confirmed: list[Entry]) -> list[Entry]:
        return self.first_round() + [entry for entry in confirmed if entry.trial.seed not in self.spec.seeds]

    def record(self, trial: Trial) -> TrialRecord | None:
        return self.records.trial(trial.trial_id)

    def subject(self, trial: Trial) -> Subject | None:
        """The trial's weights, if it completed."""
        record = self.record(trial)
        if record is None or record.weights is None:
            return None
        return Subject.trained(record.weights, record.trial_id, trial.configuration)

    def is_done(self, trial: Trial) -> bool:
        """Whether a run has nothing more to do for this trial."""
        record = self.record(trial)
        if record is None or record.status == "failed":
            return False
        if record.status == "pruned":
            return self.spec.search.early_stopping is not None and trial.seed in self.spec.seeds
        return record.status == "diverged" or self.selection_scores(trial) is not None

    def refresh(self, trial: Trial) -> None:
        """Read what a worker has written about this trial."""
        self.records.forget(trial_file(trial.trial_id))
        if subject := self.subject(trial):
            for evaluation in self.wanted.for_selection:
                self.records.forget(score_file(subject.key, evaluation.evaluation_id))

    def score(self, subject: Subject, evaluation: Evaluation) -> Score | None:
        return self.records.score(subject.key, evaluation.evaluation_id)

    def shards(self, subject: Subject, attack: ShardedAttack) -> list[Score]:
        """Empty until every shard is recorded: part of an attack is not a result."""
        scores = [score for shard in attack.shards if (score := self.score(subject, shard))]
        return scores if len(scores) == len(attack.shards) else []

    def labels(self, split: str) -> NDArray[np.int64] | None:
        if split not in self._labels and (score := self.score(DATA, self.wanted.labels(split))):
            self._labels[split] = np.array(score.details["labels"], np.int64)
        return self._labels.get(split)

    def accuracy(self, correct: NDArray[np.bool_], split: str) -> float:
        """Over all images, or the mean over classes, as `selection.accuracy` says."""
        if self.spec.selection.accuracy == "overall":
            return float(correct.mean())
        if (labels := self.labels(split)) is None:
            return float("nan")
        sizes = np.bincount(labels)
        return float((np.bincount(labels, correct)[sizes > 0] / sizes[sizes > 0]).mean())

    def noise_scores(self, score: Score, split: str) -> tuple[float, float]:
        """Clean and Gaussian accuracy."""
        noisy = [self.accuracy(score.correct(str(sigma)), split) for sigma in score.settings["sigmas"]]
        return self.accuracy(score.correct(), split), float(np.mean(noisy))

    def selection_scores(self, trial: Trial) -> dict[str, float] | None:
        """What the rule reads, or None until all of it is recorded."""
        if (subject := self.subject(trial)) is None:
            return None
        if subject.key not in self._scores:
            split, attack = self.spec.selection.split, self.wanted.selection_attack
            noise = self.score(subject, self.wanted.for_selection[0])
            shards = self.shards(subject, attack) if attack else []
            if noise is None or (attack and not shards):
                return None
            clean, gaussian = self.noise_scores(noise, split)
            pgd = self.accuracy(joined(shards), split) if shards else float("nan")
            self._scores[subject.key] = dict(
                zip(SCORES, (clean, gaussian, gaussian - clean, pgd), strict=True)
            )
        return self._scores[subject.key]

    def _row(self, entry: Entry) -> dict[str, Any] | None:
        family, trial = entry
        record, scores = self.record(trial), self.selection_scores(trial)
        if record is None or (record.status == "completed" and scores is None):
            return None
        return {
            "trial_id": record.trial_id,
            "family": family,
            "config_id": trial.config_id,
            "label": trial.configuration.label(self.spec.train),
            "seed": trial.seed,
            "status": record.status,
            "split": self.spec.selection.split,
            **(scores or dict.fromkeys(SCORES, float("nan"))),
            "train_seconds": sum(epoch.seconds for epoch in record.epochs),
            "device": record.device,
            "precision": record.precision,
            "error": record.error,
        }

    def rows(self) -> Iterator[tuple[Entry, dict[str, Any]]]:
        """Each trial that has ended, with its row of the `trials` table."""
        confirmed = self.confirmation()
        found = [(entry, self._row(entry)) for entry in self._with(confirmed)]
        lacking = {(family, trial.config_id) for (family, trial), row in found if row is None}
        finalists = {(family, trial.config_id) for family, trial in confirmed}
        for entry, row in found:
            key = (entry.family, entry.trial.config_id)
            if row is not None:
                yield entry, row | {"eligible": key not in lacking and (key in finalists or not finalists)}

    def picks(self) -> pd.DataFrame:
        """The `selection` table without its settings and probabilities: quick enough to show live."""
        trials = pd.DataFrame([row for _, row in self.rows()], columns=TRIAL_COLUMNS)
        return select(trials, self.spec.selection.min_clean_accuracy, self.spec.selection.metric)


def joined(shards: list[Score]) -> NDArray[np.bool_]:
    return np.concatenate([shard.correct() for shard in shards])
