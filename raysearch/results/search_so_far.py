"""What a round of the search is given: the earlier rounds' trials, and a way to choose among them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from raysearch.results.families import FamilyTrial
from raysearch.results.trial_rows import Row, trial_row
from raysearch.spec.identity import digest
from raysearch.spec.metrics import trial_scores
from raysearch.spec.trial import Trial
from raysearch.store.manifest import Decision

if TYPE_CHECKING:
    from raysearch.results.run_state import RunState

Choice = tuple[str, str]
"""A family, and the `config_id` of one of its configurations."""
Rule = Callable[[pd.DataFrame], list[Choice]]
"""Chooses from rows of the `trials` table, under the spec's `selection`, `search` and `seeds`."""


class SearchSoFar:
    """Passed from each round to the next."""

    def __init__(self, state: "RunState", is_pending: Callable[[Trial], bool]) -> None:
        """A trial that `is_pending` is about to run or is running, so its earlier record does not count."""
        self.state = state
        self.trials: list[FamilyTrial] = []
        """What the earlier rounds want."""
        self.decisions: dict[str, Decision] = {}
        self._is_pending = is_pending
        self._has_waited = False

    @property
    def is_decided(self) -> bool:
        """Whether the rounds so far have named every trial that they will want."""
        families = self.state.families.values()
        return not self._has_waited and not any(family.unproposed for family in families)

    def add(self, entries: list[FamilyTrial]) -> None:
        self.trials = without_duplicates([*self.trials, *entries])

    def choose(self, name: str, rule: Rule) -> list[Choice]:
        """What the rule chooses once every earlier round has ended, and nothing until then."""
        if not self.is_decided:
            return []
        return self.choose_among(self.trials, name, rule) or []

    def choose_among(self, entries: list[FamilyTrial], name: str, rule: Rule) -> list[Choice] | None:
        """None until these trials have ended. The choice is recorded, and stands while their scores do."""
        rows = self._rows_once_ended(entries)
        if rows is None:
            self._has_waited = True
            return None
        evidence = self._evidence(rows)
        decision = self.decisions.get(name) or self.state.manifest.decisions.get(name)
        if decision is None or decision.evidence != evidence:
            decision = Decision(evidence=evidence, chosen=rule(pd.DataFrame(rows)))
        self.decisions[name] = decision
        return decision.chosen

    def trials_of(self, chosen: list[Choice], further_seeds: Sequence[int] = ()) -> list[FamilyTrial]:
        """At the spec's seeds, and at these."""
        entries = []
        for family, config_id in chosen:
            trials = self.state.configurations.trials(config_id, further_seeds)
            entries += [FamilyTrial(family, trial) for trial in trials]
        return entries

    def _rows_once_ended(self, entries: list[FamilyTrial]) -> list[Row] | None:
        if not entries:
            return None
        if any(self.state.record(trial) is None or self._is_pending(trial) for _, trial in entries):
            return None
        rows = []
        for entry in entries:
            row = trial_row(self.state, entry)
            if row is None:
                return None
            rows.append(row)
        return rows

    def _evidence(self, rows: list[Row]) -> str:
        """A digest of all that a rule may read."""
        columns = ("status", "original_accuracy", *trial_scores())
        results = {f"{row['family']} {row['trial_id']}": [row[name] for name in columns] for row in rows}
        settings = self.state.spec.model_dump(mode="json", include={"selection", "search", "seeds"})
        return digest([results, settings, self.state.manifest.data.sizes])


def without_duplicates(entries: list[FamilyTrial]) -> list[FamilyTrial]:
    """A trial is listed once in each family that has it."""
    by_key = {(entry.family, entry.trial.config_id, entry.trial.seed): entry for entry in entries}
    return list(by_key.values())
