"""The trials that a spec asks for, and what the records hold of each."""

from collections.abc import Callable, Iterator

import pandas as pd

from raysearch.evaluation.models import ListedModel
from raysearch.results.configurations import Configurations
from raysearch.results.families import Family, FamilyTrial
from raysearch.results.finalists import given_finalists, trained_finalists
from raysearch.results.former_trials import former_repeats, set_aside_trials
from raysearch.results.rounds import ROUNDS, Round, confirmation
from raysearch.results.scores import RunScores
from raysearch.results.search_so_far import SearchSoFar, without_duplicates
from raysearch.results.starts import SharedStarts
from raysearch.results.trial_rows import Row, rows_with_eligibility
from raysearch.selection.rule import select_so_far
from raysearch.spec import Spec
from raysearch.spec.metrics import trial_scores
from raysearch.spec.trial import Trial
from raysearch.store.folder import Folder
from raysearch.store.manifest import Manifest
from raysearch.store.run import open_run


class RunState(RunScores):
    """A spec's trials beside the run's records. The search, the tables and `status` all read this.

    The rounds are worked out when it is made. Whoever then adds records calls `update`.
    """

    def __init__(self, spec: Spec, manifest: Manifest, folder: Folder) -> None:
        super().__init__(spec, manifest, folder)
        self.configurations = Configurations(self)
        self.starts = SharedStarts(self, self.configurations)
        self.families = {name: Family(name, self, self.configurations, self.starts) for name in spec.spaces}
        self.rounds: dict[Round, list[FamilyTrial]] = {}
        """The trials that each round wants."""
        self.is_decided = False
        """Whether the rounds will want no others."""
        self._later_entries: list[FamilyTrial] = []
        """Those after the `first_round`, which guided search adds to between updates."""
        self.update()
        self._find_damage()

    @classmethod
    def open(cls, folder: Folder) -> "RunState":
        spec, manifest = open_run(folder)
        return cls(spec, manifest, folder)

    def update(self, is_pending: Callable[[Trial], bool] = lambda trial: False) -> None:
        """Work out the rounds from the records as they are now. They wait for a trial that `is_pending`."""
        search = SearchSoFar(self, is_pending)
        self.configurations.read_new_records()
        for wanted_by in ROUNDS:
            self.rounds[wanted_by] = wanted_by(search)
            search.add(self.rounds[wanted_by])
            self.configurations.read_new_records()
        self.is_decided = search.is_decided
        self.manifest.decisions = search.decisions

        first_round = self.first_round()
        set_aside = set_aside_trials(self)
        repeated = former_repeats(self, first_round + set_aside)
        entries = without_duplicates(first_round + set_aside + search.trials + repeated)
        self._later_entries = entries[len(first_round) :]

    def find_configurations(self) -> None:
        """Let each guided family take in what other families have trained inside its space."""
        for family in self.families.values():
            if family.is_guided:
                family.find_configurations()

    def first_round(self) -> list[FamilyTrial]:
        """Each family's configurations so far at the spec's seeds, the baseline first."""
        return [entry for family in self.families.values() for entry in family.trials()]

    def entries(self) -> list[FamilyTrial]:
        """Every trial that is wanted or kept, in the order of the `trials` table."""
        return without_duplicates(self.first_round() + self._later_entries)

    def rows(self) -> Iterator[tuple[FamilyTrial, Row]]:
        """Each trial that has ended, with its row of the `trials` table."""
        return rows_with_eligibility(self, self.rounds[confirmation])

    def picks(self) -> pd.DataFrame:
        """The `selection` table without its settings and probabilities: quick enough to show live."""
        columns = ["trial_id", "family", "config_id", "label", "seed", "status", *trial_scores(), "eligible"]
        columns += ["original_accuracy", "repeat"]
        trials = pd.DataFrame([row for _, row in self.rows()], columns=columns)
        return select_so_far(trials, self.spec.selection)

    def finalists(self) -> list[ListedModel]:
        """The models that the final stage measures."""
        return trained_finalists(self) + given_finalists(self)

    def _find_damage(self) -> None:
        """So that `records.damaged` is whole from the beginning, and names only what this search needs."""
        trials = [entry.trial for entry in self.entries()]
        self.records.forget_damage_outside({trial.trial_id for trial in trials})
        for trial in trials:
            if start := self.starts.of(trial):
                self.records.start(start.start_id)
