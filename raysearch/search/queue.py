"""Which trial runs next: whatever has no record, then Optuna's choices, then the confirming seeds."""

import math
from collections import deque
from statistics import fmean

from raysearch.errors import InputError
from raysearch.spec import BASELINE
from raysearch.spec.identity import stream_seed
from raysearch.spec.metrics import METRICS
from raysearch.spec.trial import Trial
from raysearch.spec.values import Threshold
from raysearch.state.run_state import FamilyTrial, RunState


class TrialQueue:
    def __init__(self, state: RunState, parallel: int) -> None:
        self._state, self._parallel = state, parallel
        self._waiting: deque[FamilyTrial] = deque()
        self._offered: set[str] = set()
        self._open: dict[str, FamilyTrial] = {}
        """Offered and not yet ended."""
        self._confirming = False
        self._add(state.first_round())

    def next(self) -> FamilyTrial | None:
        """None if nothing can start before another trial ends."""
        if not self._waiting:
            self._ask_optuna()
        if not self._open and not self._confirming:
            self._confirming = True
            # A guided family also holds what the others trained inside its space.
            self._state.find_configurations()
            self._add(self._state.confirmation())
        return self._waiting.popleft() if self._waiting else None

    def ended(self, trial: Trial) -> None:
        del self._open[trial.trial_id]

    @property
    def is_finished(self) -> bool:
        """Whether `next` will never give another trial."""
        more_rounds = self._state.spec.search.confirm or any(map(self._state.unproposed, self._state.points))
        return not self._waiting and (self._confirming or not more_rounds)

    def _add(self, entries: list[FamilyTrial]) -> None:
        for entry in entries:
            trial_id = entry.trial.trial_id
            if trial_id not in self._offered and not self._state.is_done(entry.trial):
                self._offered.add(trial_id)
                self._open[trial_id] = entry
                self._waiting.append(entry)

    def _ask_optuna(self) -> None:
        state = self._state
        for family in sorted(state.points, key=lambda name: len(state.points[name])):
            while state.unproposed(family) and not self._waiting:
                in_flight = {entry.trial.config_id for entry in self._open.values() if entry.family == family}
                if len(in_flight) >= self._parallel or not self._propose(family):
                    break

    def _propose(self, family: str) -> bool:
        from raysearch.search.sampler import STARTUP_TRIALS, Observation, Point, suggest

        state, minimum = self._state, self._minimum()
        space, known = state.spec.spaces[family], state.points[family]
        if math.isnan(minimum) and len(known) >= STARTUP_TRIALS:
            return False  # Without Z there is nothing to learn from, so wait for the baseline.

        def observe(config_id: str) -> Observation | None:
            trials = state.seeded(config_id)
            if math.isnan(minimum) or any(trial.trial_id in self._open for trial in trials):
                return None
            return Observation(self._mean(trials, ranked_by), minimum - self._mean(trials, "clean_accuracy"))

        def is_new(point: Point) -> bool:
            try:
                return state.identify(space.at(point)) not in known
            except InputError:  # Each value is valid, but not these together.
                return False

        ranked_by = METRICS[state.spec.selection.metric].column
        history = [(point, observe(config_id)) for config_id, point in known.items()]
        point = suggest(space.axes, history, is_new, seed=stream_seed(family))
        if point is None:
            state.manifest.exhausted.append(family)
        else:
            self._add([FamilyTrial(family, trial) for trial in state.propose(family, point)])
        return point is not None

    def _mean(self, trials: list[Trial], score: str) -> float:
        """NaN unless every trial completed."""
        return fmean((self._state.selection_scores(trial) or {}).get(score, math.nan) for trial in trials)

    def _minimum(self) -> float:
        state = self._state
        threshold = Threshold.read(state.spec.selection.min_clean_accuracy)
        if not threshold.relative:
            return threshold.value
        (baseline,) = state.points[BASELINE]
        completed = [trial for trial in state.seeded(baseline) if state.selection_scores(trial)]
        return self._mean(completed, "clean_accuracy") + threshold.value if completed else math.nan
