"""The plain training that trials with `train.augment_from` have in common."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from raysearch.spec import Configuration
from raysearch.spec.trial import Start, Trial, augment_step, steps_per_epoch

if TYPE_CHECKING:
    from raysearch.results.run_state import RunState


class SharedStarts:
    """Which plain first steps each trial can take from a shared checkpoint."""

    def __init__(self, state: "RunState") -> None:
        self._state, self._images = state, state.manifest.data.sizes["train"]
        self._steps: dict[str, set[int]] = defaultdict(set)
        """By the id of a plain configuration: the steps at which others part from it."""
        self._plain: dict[str, Trial] = {}
        """By a configuration's id: its plain form."""
        self._intact: set[str] = set()

    def add(self, configuration: Configuration, config_id: str) -> None:
        if configuration.is_late and (step := augment_step(configuration.train, self._images)):
            plain = configuration.plain()
            self._plain[config_id] = Trial(plain, self._state.identify(plain), 0)
            self._steps[self._plain[config_id].config_id].add(step)

    def of(self, trial: Trial) -> Start | None:
        """Where a trial can begin. One without augmentation, such as the baseline, takes the last start."""
        if plain := self._plain.get(trial.config_id):
            return Start(plain.with_seed(trial.seed), augment_step(trial.configuration.train, self._images))
        steps = self._steps.get(trial.config_id)
        return Start(trial, max(steps)) if steps else None

    def before(self, start: Start) -> Start | None:
        """The earlier start that this one goes on from."""
        earlier = [step for step in self._steps[start.plain.config_id] if step < start.step]
        return Start(start.plain, max(earlier)) if earlier else None

    def is_done(self, start: Start) -> bool:
        records = self._state.records
        record = records.start(start.start_id)
        if record and start.start_id not in self._intact and records.has_checkpoint(record):
            self._intact.add(start.start_id)
        return start.start_id in self._intact

    def pending(self, trials: Iterable[Trial]) -> list[Start]:
        """The starts that these trials need and that are not done, each after the one it goes on from."""
        found = {}
        for trial in trials:
            start = None if self._state.has_weights(trial) else self.of(trial)
            while start and start.start_id not in found and not self.is_done(start):
                found[start.start_id], start = start, self.before(start)
        return sorted(found.values(), key=lambda start: start.step)

    def epochs(self, start: Start | None) -> float:
        """How many epochs lie before it."""
        return start.step / steps_per_epoch(start.plain.configuration.train, self._images) if start else 0.0
