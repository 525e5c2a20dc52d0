"""The time and the disk that the rest of a run will take, from the speeds that a `Stopwatch` finds."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from raysearch.analysis import forward_passes
from raysearch.evaluation.base import Evaluation, Job, TimeEstimates
from raysearch.evaluation.kinds.analysis import AnalysisEvaluation
from raysearch.evaluation.kinds.attack import AttackEvaluation
from raysearch.pipeline.plan import state_with_profiles
from raysearch.pipeline.preflight import gather
from raysearch.pipeline.preflight.disk import disk_needed
from raysearch.pipeline.preflight.profiles import over_budget
from raysearch.pipeline.preflight.rehearsal import needs_gradients, rehearse
from raysearch.pipeline.stopwatch import Stopwatch
from raysearch.results.expected import expected_rounds, jobs_after
from raysearch.results.jobs import score_bytes
from raysearch.results.run_state import RunState
from raysearch.spec import Configuration, Spec
from raysearch.spec.trial import Start, Trial
from raysearch.store.folder import Folder
from raysearch.training.procedures import procedure_of
from raysearch.training.trial import watched_images

CHECK_SECONDS = 10.0
"""For Python to start, and for the checks before a run. These allowances are from two slow cores."""
CHECK_LOADS = 5
"""The checks build each network about this often."""
WORKER_SECONDS = 12.0
"""For Ray's workers to start, once for the search and once for the final stage."""
REPORT_SECONDS = 4.0


@dataclass(frozen=True)
class Cost:
    """The time and the disk that the rest of a run is expected to take."""

    hardware: str
    search_seconds: float
    final_jobs: int
    final_seconds: float
    """If every image falls to AutoAttack's screen."""
    analysis_seconds: float
    survivor_seconds: float
    """What AutoAttack adds if every image survives it. That share cannot be known before training."""
    disk_bytes: int

    @property
    def seconds(self) -> float:
        return self.search_seconds + self.final_seconds


def estimate_cost(spec: Spec, folder: Folder, *, reuse: bool = False) -> Cost:
    """Check the spec as a run would, time each kind of work that has no record yet, and scale that up."""
    context, manifest = gather(spec, folder, download_corruptions=False)
    weight_bytes = rehearse(context)  # First, so that what fails is explained.
    state = state_with_profiles(context, manifest)
    over_budget(spec, manifest)
    stopwatch = Stopwatch(context, reuse=reuse)
    return Estimator(state, stopwatch).cost(weight_bytes)


class Estimator:
    """Seconds for the work of one run. Ask about work in the order in which it will be done.

    Trials with the same frozen backbone share its features, so only the first to need them pays for them.
    """

    def __init__(self, state: RunState, stopwatch: Stopwatch) -> None:
        self._state = state
        self._stopwatch = stopwatch
        self._slots = max(stopwatch.workers // state.spec.most_devices, 1)
        self._worker_seconds = 0.0 if stopwatch.in_process else WORKER_SECONDS
        self._known_features: set[object] = set()
        for _, trial in state.entries():
            if trial.configuration.adaptation.keeps_backbone and state.is_done(trial):
                self._known_features.add(_features("training", trial.configuration))

    def cost(self, weight_bytes: int = 0) -> Cost:
        """Of all that is left, if the slowest model wins wherever the search has a choice."""
        state = self._state
        stopwatch = self._stopwatch
        rounds = expected_rounds(state, stopwatch.forward)
        search = sum(self._round_seconds([trial for _, trial in entries]) for entries in rounds)
        if rounds:
            networks = {example.model: example for example in state.spec.examples}.values()
            checks = CHECK_SECONDS + CHECK_LOADS * sum(map(stopwatch.load, networks))
            search += checks + self._worker_seconds

        trials = list(itertools.chain(*rounds))
        jobs = jobs_after(state, trials, stopwatch.forward)
        analyses = [job for job in jobs if isinstance(job.evaluation, AnalysisEvaluation)]
        survivors = sum(
            job.evaluation.survivor_cost(self._times(_configurations(job)), len(job.models))
            for job in jobs
            if isinstance(job.evaluation, AttackEvaluation)
        )
        machine = f"{self._slots} trials at a time on {stopwatch.hardware.name}"
        if state.spec.most_devices > 1:
            machine += f", each on {state.spec.most_devices} such devices that never wait"
        cost = Cost(
            hardware=machine,
            search_seconds=search,
            final_jobs=len(jobs),
            final_seconds=self.final_seconds(jobs),
            analysis_seconds=self._shared_out(sum(map(self._job_seconds, analyses))),
            survivor_seconds=self._shared_out(survivors),
            disk_bytes=disk_needed(len(trials), weight_bytes) + score_bytes(state, len(trials), jobs),
        )
        stopwatch.rest()
        return cost

    def trial_seconds(self, trial: Trial) -> float:
        """To train and score it, on a worker that has the machine to itself."""
        state = self._state
        configuration = trial.configuration
        seconds = 2 * self._stopwatch.load(configuration)
        if not state.has_weights(trial):
            shared_epochs = state.starts.epochs(state.starts.of(trial))
            share_left = 1 - shared_epochs / configuration.train.epochs
            seconds += share_left * self._training_seconds(configuration)
        for evaluation in state.plan.for_selection:
            seconds += self._evaluation_seconds(evaluation, [configuration])
        return seconds

    def final_seconds(self, jobs: Sequence[Job]) -> float:
        """On the clock, from the end of the search to the report."""
        if not jobs:
            return 0.0
        known_before = set(self._known_features)
        work = sum(map(self._job_seconds, jobs))
        self._known_features = known_before
        models = {model for job in jobs for model in job.models if model.configuration}
        loading = sum(self._stopwatch.load(model.configuration) for model in models)
        return self._worker_seconds + loading + self._shared_out(work) + REPORT_SECONDS

    def _round_seconds(self, trials: list[Trial]) -> float:
        starts = list(map(self._start_seconds, self._state.starts.pending(trials)))
        return self._on_the_clock(starts) + self._on_the_clock(list(map(self.trial_seconds, trials)))

    def _on_the_clock(self, tasks: list[float]) -> float:
        """When the last task ends, if each takes the first free slot. Busy slots slow each other."""
        ends = [0.0] * self._slots
        for seconds in tasks:
            ends[ends.index(min(ends))] += seconds
        last_end = max(ends)
        if not last_end or self._slots == 1:
            return last_end
        others_busy = (sum(ends) / last_end - 1) / (self._slots - 1)
        return last_end * (1 + others_busy * (self._stopwatch.crowding() - 1))

    def _shared_out(self, seconds: float) -> float:
        """On the clock, if all workers share this much work evenly."""
        if not seconds:  # Measuring the crowding takes time.
            return 0.0
        return seconds * self._stopwatch.crowding() / self._stopwatch.workers

    def _start_seconds(self, start: Start) -> float:
        starts = self._state.starts
        configuration = start.plain.configuration
        epochs = starts.epochs(start) - starts.epochs(starts.before(start))
        return self._training_seconds(configuration) * epochs / configuration.train.epochs

    def _training_seconds(self, configuration: Configuration) -> float:
        sizes = self._state.manifest.data.sizes
        stopwatch = self._stopwatch
        train = configuration.train
        is_first = self._is_first("training", configuration)
        seconds = procedure_of(configuration).seconds(
            configuration, sizes["train"], stopwatch, is_first=is_first
        )
        if configuration.adaptation.has_epochs:
            watched = watched_images(sizes["train"], sizes["validation"])
            seconds += train.epochs * watched * (stopwatch.decode() + stopwatch.forward(configuration))
        return seconds

    def _job_seconds(self, job: Job) -> float:
        return self._evaluation_seconds(job.evaluation, _configurations(job))

    def _evaluation_seconds(self, evaluation: Evaluation, models: list[Configuration | None]) -> float:
        takes_gradients = isinstance(evaluation, AttackEvaluation | AnalysisEvaluation)
        computed = []
        for model in models:
            # Gradients need the whole network, so they cannot use a backbone's cached features.
            if takes_gradients or model is None or self._needs_features(evaluation, model):
                computed.append(model)
        return evaluation.cost(self._times(computed), len(computed))

    def _needs_features(self, evaluation: Evaluation, model: Configuration) -> bool:
        return not model.adaptation.keeps_backbone or self._is_first(evaluation, model)

    def _is_first(self, images: object, configuration: Configuration) -> bool:
        """Whether no earlier work has left the features of this backbone for these images."""
        features = _features(images, configuration)
        is_first = features not in self._known_features
        if configuration.adaptation.keeps_backbone:
            self._known_features.add(features)
        return is_first

    def _times(self, models: list[Configuration | None]) -> TimeEstimates:
        """The mean over these models."""
        stopwatch = self._stopwatch
        data = self._state.manifest.data
        if self._state.spec.examples and not self._state.spec.finished_models:
            models = [model for model in models if model]
        has_gradients = models and needs_gradients(self._state.spec)
        return TimeEstimates(
            data,
            forward=fmean(map(stopwatch.forward, models)) if models else 0.0,
            gradient=fmean(map(stopwatch.gradient, models)) if has_gradients else 0.0,
            corrupt=stopwatch.corrupt,
            analysis_passes=lambda name, settings: forward_passes(name, data.shape, settings),
            decode=stopwatch.decode(),
        )


def _features(images: object, configuration: Configuration) -> object:
    return images, configuration.model, configuration.train.balance


def _configurations(job: Job) -> list[Configuration | None]:
    """None stands for a model that the run was given."""
    return [model.configuration for model in job.models]
