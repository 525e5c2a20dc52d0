"""The configurations that a run has met: their ids, and their trials."""

from collections.abc import Sequence

from raysearch.results.scores import RunScores
from raysearch.spec import Configuration
from raysearch.spec.trial import Trial, config_id


class Configurations:
    """Gives each configuration its id, and finds it again by that."""

    def __init__(self, run: RunScores) -> None:
        self._run = run
        self._by_id: dict[str, Configuration] = {}
        self._unread: list[str] = []

    def __getitem__(self, identity: str) -> Configuration:
        return self._by_id[identity]

    def add(self, configuration: Configuration) -> str:
        """Returns its id."""
        identity = self.identify(configuration)
        if identity not in self._by_id:
            self._unread.append(identity)
        self._by_id[identity] = self.in_pixels(configuration)
        return identity

    def identify(self, configuration: Configuration) -> str:
        manifest = self._run.manifest
        model = manifest.without_paths(configuration.model)
        data = manifest.data.fingerprints["train"]
        return config_id(self.in_pixels(configuration), model, data, manifest.code, manifest.revisions)

    def in_pixels(self, configuration: Configuration) -> Configuration:
        """With each width that is a share of the image turned into pixels."""
        shorter_side = min(self._run.manifest.data.shape[1:])
        return configuration.in_pixels(shorter_side)

    def trials(self, identity: str, further_seeds: Sequence[int] = ()) -> list[Trial]:
        """At the spec's seeds and at these, without any that were left out to end in time."""
        run = self._run
        configuration = self._by_id[identity]
        trials = [Trial(configuration, identity, seed) for seed in (*run.spec.seeds, *further_seeds)]
        if not run.manifest.depends_on_seed(configuration):  # One is enough, but what has a record stays.
            first, *others = trials
            trials = [first, *filter(run.record, others)]
        return [trial for trial in trials if trial.trial_id not in run.manifest.left_out]

    def read_new_records(self) -> None:
        """Read the trials of those added since the last call, all at once, and check their weights' sizes."""
        if not self._unread:
            return
        spec = self._run.spec
        seeds = (*spec.seeds, *spec.most_further_seeds)
        trials = [Trial(self[identity], identity, seed) for identity in self._unread for seed in seeds]
        self._run.records.read_trials(trial.trial_id for trial in trials)
        self._unread = []
