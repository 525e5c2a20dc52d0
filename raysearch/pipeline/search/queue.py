"""Which task runs next: whatever the rounds want and has no record, and Optuna's choices."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable

from raysearch.pipeline.search.messages import StartTask, Task, TrialTask
from raysearch.results.families import Family, FamilyTrial
from raysearch.results.run_state import RunState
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
        """A guided family has at most `parallel` configurations in training at once.

        With `takes_turns`, each family's first trial comes before any family's second.
        """
        self._state = state
        self._parallel = parallel
        self._rungs = rungs
        self._takes_turns = takes_turns
        self._ready: deque[Task] = deque()
        self._held: dict[str, list[Task]] = {}
        """By the id of a shared start that has not ended: the tasks that go on from it."""
        self._offered: set[str] = set()
        """The id of every task that was ever queued, since none is tried twice in one search."""
        self._unended: dict[str, TrialTask] = {}
        """The trials among them that have not ended."""
        self._may_want_more = False
        """Whether anything has happened since the rounds were last worked out."""
        self._add_rounds()

    def next(self) -> Task | None:
        """None if nothing can start before another task ends."""
        self._ask_optuna()
        while not self._ready and self._may_want_more:
            if not self._unended:
                self._state.find_configurations()
            self._add_rounds()
            self._ask_optuna()
        if not self._ready:
            return None
        return self._ready.popleft()

    def ended(self, task: Task) -> None:
        """If a start failed, its trials go ahead alone, and each records its own end."""
        self._unended.pop(task.task_id, None)
        self._ready += self._held.pop(task.task_id, [])
        self._may_want_more = True

    @property
    def is_finished(self) -> bool:
        """Whether `next` will never give another task."""
        if self._ready or self._held:
            return False
        if self._state.is_decided:
            return True
        # A round may wait in vain, as for a trial whose scoring failed.
        return not self._unended and not self._may_want_more

    def _add_rounds(self) -> None:
        self._may_want_more = False
        self._state.update(self._is_pending)
        for entries in self._state.rounds.values():
            self._add(entries)

    def _is_pending(self, trial: Trial) -> bool:
        """A trial that failed in an earlier search is tried again, and may yet be picked."""
        if trial.trial_id in self._offered:
            return trial.trial_id in self._unended
        return not self._state.is_done(trial)

    def _add(self, entries: list[FamilyTrial]) -> None:
        starts = self._state.starts
        entries = [entry for entry in entries if not self._state.is_done(entry.trial)]
        if self._takes_turns:
            entries = _in_turns(entries)
        for start in starts.pending(entry.trial for entry in entries):
            if start.start_id not in self._offered:
                self._offer(StartTask(start, starts.before(start)))
                self._held[start.start_id] = []
        for entry in entries:
            if entry.trial.trial_id not in self._offered:
                task = TrialTask(entry.family, entry.trial, self._rungs(entry), starts.of(entry.trial))
                self._offer(task)
                self._unended[task.task_id] = task

    def _offer(self, task: Task) -> None:
        self._offered.add(task.task_id)
        if task.after and task.after.start_id in self._held:
            self._held[task.after.start_id].append(task)
        else:
            self._ready.append(task)

    def _ask_optuna(self) -> None:
        """Until a task is ready. The family with the fewest configurations is asked first."""
        for family in sorted(self._state.families.values(), key=lambda family: len(family.points)):
            while not self._ready and self._has_room_for_a_choice(family):
                from raysearch.pipeline.search import guide  # Optuna is slow to import.

                if not guide.can_choose(self._state, family):
                    break
                point = guide.next_point(self._state, family, self._unended)
                if point is None:
                    self._state.manifest.exhausted.append(family.name)
                else:
                    self._add(family.propose(point))
                self._may_want_more = True

    def _has_room_for_a_choice(self, family: Family) -> bool:
        if family.is_waiting or not family.unproposed:
            return False
        training = {task.trial.config_id for task in self._unended.values() if task.family == family.name}
        return len(training) < self._parallel


def _in_turns(entries: list[FamilyTrial]) -> list[FamilyTrial]:
    by_family: dict[str, list[FamilyTrial]] = defaultdict(list)
    for entry in entries:
        by_family[entry.family].append(entry)
    turns = itertools.zip_longest(*by_family.values())
    return [entry for turn in turns for entry in turn if entry]
