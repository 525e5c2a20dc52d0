"""Which trial runs next: whatever has no record, then Optuna's choices, then the confirming seeds."""

import math
from collections import deque
from statistics import fmean

from raysearch.errors import InputError
from raysearch.selection.rule import RANKED_BY
from raysearch.spec import BASELINE
from raysearch.spec.identity import stream_seed
from raysearch.spec.trial import Trial
from raysearch.spec.values import Threshold
from raysearch.tables.ledger import Entry, Ledger


class Agenda:
    def __init__(self, ledger: Ledger, parallel: int) -> None:
        self._ledger, self._parallel = ledger, parallel
        self._waiting: deque[Entry] = deque()
        self._offered: set[str] = set()
        self._open: dict[str, Entry] = {}
        """Offered and not yet ended."""
        self._confirming = False
        self._add(ledger.first_round())

    def next(self) -> Entry | None:
        """None if nothing can start before another trial ends."""
        if not self._waiting:
            self._ask_optuna()
        if not self._open and not self._confirming:
            self._confirming = True
            self._ledger.gather()  # A guided family also holds what the others trained inside its space.
            self._add(self._ledger.confirmation())
        return self._waiting.popleft() if self._waiting else None

    def ended(self, trial: Trial) -> None:
        del self._open[trial.trial_id]

    @property
    def is_finished(self) -> bool:
        """Whether `next` will never give another trial."""
        more_rounds = self._ledger.spec.search.confirm or any(
            map(self._ledger.unproposed, self._ledger.points)
        )
        return not self._waiting and (self._confirming or not more_rounds)

    def _add(self, entries: list[Entry]) -> None:
        for entry in entries:
            trial_id = entry.trial.trial_id
            if trial_id not in self._offered and not self._ledger.is_done(entry.trial):
                self._offered.add(trial_id)
                self._open[trial_id] = entry
                self._waiting.append(entry)

    def _ask_optuna(self) -> None:
        ledger = self._ledger
        for family in sorted(ledger.points, key=lambda name: len(ledger.points[name])):
            while ledger.unproposed(family) and not self._waiting:
                in_flight = {entry.trial.config_id for entry in self._open.values() if entry.family == family}
                if len(in_flight) >= self._parallel or not self._propose(family):
                    break

    def _propose(self, family: str) -> bool:
        from raysearch.search.sampler import STARTUP_TRIALS, Observation, Point, suggest

        ledger, minimum = self._ledger, self._minimum()
        space, known = ledger.spec.spaces[family], ledger.points[family]
        if math.isnan(minimum) and len(known) >= STARTUP_TRIALS:
            return False  # Without Z there is nothing to learn from, so wait for the baseline.

        def observe(config_id: str) -> Observation | None:
            trials = ledger.seeded(config_id)
            if math.isnan(minimum) or any(trial.trial_id in self._open for trial in trials):
                return None
            return Observation(self._mean(trials, ranked_by), minimum - self._mean(trials, "clean_accuracy"))

        def is_new(point: Point) -> bool:
            try:
                return ledger.identify(space.at(point)) not in known
            except InputError:  # Each value is valid, but not these together.
                return False

        ranked_by = RANKED_BY[ledger.spec.selection.metric]
        history = [(point, observe(config_id)) for config_id, point in known.items()]
        point = suggest(space.axes, history, is_new, seed=stream_seed(family))
        if point is None:
            ledger.manifest.exhausted.append(family)
        else:
            self._add([Entry(family, trial) for trial in ledger.propose(family, point)])
        return point is not None

    def _mean(self, trials: list[Trial], score: str) -> float:
        """NaN unless every trial completed."""
        return fmean((self._ledger.selection_scores(trial) or {}).get(score, math.nan) for trial in trials)

    def _minimum(self) -> float:
        ledger = self._ledger
        threshold = Threshold.read(ledger.spec.selection.min_clean_accuracy)
        if not threshold.relative:
            return threshold.value
        (baseline,) = ledger.points[BASELINE]
        completed = [trial for trial in ledger.seeded(baseline) if ledger.selection_scores(trial)]
        return self._mean(completed, "clean_accuracy") + threshold.value if completed else math.nan
