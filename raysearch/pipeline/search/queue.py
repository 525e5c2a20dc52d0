"""Which task runs next: whatever has no record, Optuna's choices, `based_on` families, then more seeds."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable
from statistics import fmean

from raysearch.errors import InputError
from raysearch.pipeline.search.messages import StartTask, Task, TrialTask
from raysearch.results.run_state import FamilyTrial, RunState
from raysearch.spec.identity import stream_seed
from raysearch.spec.metrics import METRICS
from raysearch.spec.trial import Trial


class TrialQueue:
    """The tasks that have no record, in the order in which they can start."""

    def __init__(
        self,
        state: RunState,
        parallel: int,
        rungs: Callable[[FamilyTrial], tuple[int, ...]] = lambda entry: (),
        *,
        takes_turns: bool = False,
    ) -> None:
        """With `takes_turns`, each family's first trial comes before any family's second."""
        self._takes_turns = takes_turns
        self._state, self._parallel, self._rungs = state, parallel, rungs
        self._waiting: deque[Task] = deque()
        self._held: dict[str, list[Task]] = {}
        """By the id of a shared start that has not ended: the tasks that go on from it."""
        self._offered: set[str] = set()
        self._open: dict[str, TrialTask] = {}
        """Trials that are offered and have not ended."""
        self._confirmed = False
        self._has_news = True
        """Whether a base may have ended since the `based_on` families were last looked at."""
        self._add([entry for entry in state.first_round() if not state.spec.spaces[entry.family].base])
        state.in_flight = self._open
        state.follow_bases()  # A base's failed trial is tried again, and may become its pick.
        self._add(state.first_round())

    def next(self) -> Task | None:
        """None if nothing can start before another task ends."""
        if not self._waiting:
            self._ask_optuna()
        while not self._waiting and self._has_news:
            self._has_news = self._state.follow_bases()
            if self._has_news:
                self._add(self._state.first_round())
                self._ask_optuna()
        if not self._open and not self._confirmed:
            # A guided family also holds what the others trained inside its space.
            self._state.find_configurations()
            self._add(self._state.confirmation())
            # The first repeats of a pick may ask for more.
            self._confirmed = not self._open or self._state.spec.search.confirm != "pick"
        return self._waiting.popleft() if self._waiting else None

    def ended(self, task: Task) -> None:
        """If a start failed, its trials go ahead alone, and each records its own end."""
        self._open.pop(task.task_id, None)
        self._has_news = True
        self._waiting += self._held.pop(task.task_id, [])

    @property
    def is_finished(self) -> bool:
        """Whether `next` will never give another task."""
        state = self._state
        more_rounds = state.spec.search.confirm or any(map(state.unproposed, state.points))
        return not self._waiting and not self._held and (self._confirmed or not more_rounds)

    def _add(self, entries: list[FamilyTrial]) -> None:
        state = self._state
        entries = [entry for entry in entries if not state.is_done(entry.trial)]
        if self._takes_turns:
            entries = _in_turns(entries)
        for start in state.starts.pending(entry.trial for entry in entries):
            if self._offer(StartTask(start, state.starts.before(start))):
                self._held[start.start_id] = []
        for entry in entries:
            task = TrialTask(entry.family, entry.trial, self._rungs(entry), state.starts.of(entry.trial))
            if self._offer(task):
                self._open[task.task_id] = task

    def _offer(self, task: Task) -> bool:
        if task.task_id in self._offered:
            return False
        self._offered.add(task.task_id)
        self._held.get(task.after.start_id if task.after else "", self._waiting).append(task)
        return True

    def _ask_optuna(self) -> None:
        state = self._state
        for family in sorted(state.points, key=lambda name: len(state.points[name])):
            while family in state.spaces and state.unproposed(family) and not self._waiting:
                in_flight = {task.trial.config_id for task in self._open.values() if task.family == family}
                if len(in_flight) >= self._parallel or not self._propose(family):
                    break

    def _propose(self, family: str) -> bool:
        from raysearch.pipeline.search.sampler import STARTUP_TRIALS, Observation, Point, suggest

        state, minimum = self._state, self._minimum()
        space, known = state.spaces[family], state.points[family]
        if math.isnan(minimum) and len(known) >= STARTUP_TRIALS:
            return False  # Without Z there is nothing to learn from, so wait for the baseline.

        def observe(config_id: str) -> Observation | None:
            trials = state.seeded(config_id)
            if math.isnan(minimum) or any(trial.trial_id in self._open for trial in trials):
                return None
            return Observation(self._mean(trials, ranked_by), minimum - self._mean(trials, "clean_accuracy"))

        def is_new(point: Point) -> bool:
            try:
                configuration = space.at(point)
                return state.identify(configuration) not in known and not state.is_too_slow(configuration)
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
        """Z, or NaN until its anchor has been scored."""
        threshold = self._state.spec.selection.min_clean_accuracy
        return float(threshold.resolve(family=self._best_accuracy, original=self._state.original_accuracy))

    def _best_accuracy(self, family: str) -> float:
        """The highest clean accuracy among its configurations so far."""
        state, accuracies = self._state, []
        for config_id in state.points[family]:
            if completed := [trial for trial in state.seeded(config_id) if state.selection_scores(trial)]:
                accuracies.append(self._mean(completed, "clean_accuracy"))
        return max(accuracies, default=math.nan)


def _in_turns(entries: list[FamilyTrial]) -> list[FamilyTrial]:
    by_family: dict[str, list[FamilyTrial]] = defaultdict(list)
    for entry in entries:
        by_family[entry.family].append(entry)
    return [entry for turn in itertools.zip_longest(*by_family.values()) for entry in turn if entry]
