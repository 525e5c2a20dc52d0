"""The plain training that trials with `train.augment_from` have in common."""

from collections import defaultdict
from collections.abc import Iterable

from raysearch.results.configurations import Configurations
from raysearch.results.scores import RunScores
from raysearch.spec import Configuration
from raysearch.spec.trial import Start, Trial, augment_step, steps_per_epoch


class SharedStarts:
    """Which plain first steps each trial can take from a shared checkpoint."""

    def __init__(self, run: RunScores, configurations: Configurations) -> None:
        self._run = run
        self._configurations = configurations
        self._images = run.manifest.data.sizes["train"]
        self._steps: dict[str, set[int]] = defaultdict(set)
        """By the id of a plain configuration: the steps at which others part from it."""
        self._plain: dict[str, Trial] = {}
        """By a configuration's id: its plain form."""
        self._intact: set[str] = set()
        for example in run.spec.examples:  # So that the baseline need not wait for Optuna.
            self.add(configurations.in_pixels(example), configurations.identify(example))

    def add(self, configuration: Configuration, config_id: str) -> None:
        if not configuration.is_late:
            return
        step = augment_step(configuration.train, self._images)
        if step == 0:
            return
        plain = configuration.plain()
        plain_id = self._configurations.identify(plain)
        self._plain[config_id] = Trial(plain, plain_id, 0)
        self._steps[plain_id].add(step)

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
        records = self._run.records
        record = records.start(start.start_id)
        if record and start.start_id not in self._intact and records.has_checkpoint(record):
            self._intact.add(start.start_id)
        return start.start_id in self._intact

    def pending(self, trials: Iterable[Trial]) -> list[Start]:
        """The starts that these trials need and that are not done, each after the one it goes on from."""
        found = {}
        for trial in trials:
            if self._run.has_weights(trial):
                continue
            start = self.of(trial)
            while start and start.start_id not in found and not self.is_done(start):
                found[start.start_id] = start
                start = self.before(start)
        return sorted(found.values(), key=lambda start: start.step)

    def epochs(self, start: Start | None) -> float:
        """How many epochs lie before it."""
        if start is None:
            return 0.0
        return start.step / steps_per_epoch(start.plain.configuration.train, self._images)
