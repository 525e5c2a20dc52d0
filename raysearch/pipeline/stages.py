"""A run's stages, and the driver that goes through them. Each stage does only what has no record."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version

from raysearch.errors import Interrupted
from raysearch.evaluation.base import Evaluation, Job
from raysearch.evaluation.models import DATA
from raysearch.hardware import Hardware, idle_gpu
from raysearch.measure.context import RunContext
from raysearch.measure.evaluator import Evaluator
from raysearch.pipeline import preflight
from raysearch.pipeline.estimate import Estimator
from raysearch.pipeline.execution.executor import Executor, ExecutorFactory
from raysearch.pipeline.planner.timed_search import Schedule
from raysearch.pipeline.preflight.disk import check_room
from raysearch.pipeline.publish import Published, publish
from raysearch.pipeline.search.coordinator import Coordinator, record_scores
from raysearch.pipeline.search.deadline import Deadline
from raysearch.pipeline.stopwatch import Stopwatch
from raysearch.results.finalists import cleaned_finalists
from raysearch.results.jobs import original_jobs, pending_jobs, score_bytes
from raysearch.results.progress import LEFT_OUT, Progress, Watcher
from raysearch.results.run_state import RunState
from raysearch.spec import Spec
from raysearch.spec.final import Analyses
from raysearch.store.atomic import PARTIAL
from raysearch.store.folder import Folder
from raysearch.store.inputs import keep_files, keep_modules
from raysearch.store.lease import Running, hold_lease
from raysearch.store.manifest import Manifest
from raysearch.store.run import PLAN, write_run
from raysearch.store.splits import write_splits
from raysearch.units import duration

CLEANED = "`raysearch clean` removed the weights of trials that {why}, so these are trained again: {count:,}."


def run(
    spec: Spec, folder: Folder, placement: ExecutorFactory, watcher: Watcher, schedule: Schedule | None = None
) -> Published:
    """A whole run. An audit is one whose search has no trials."""
    context, manifest = preflight.before_run(spec, folder, watcher)
    with Driver(context, manifest, placement, watcher, schedule) as driver:
        driver.search()
        driver.final_stage()
        return driver.publish()


def evaluate(
    saved: RunState,
    placement: ExecutorFactory,
    watcher: Watcher,
    trials: Sequence[str] = (),
    analyses: Analyses | None = None,
) -> Published:
    """The final stage of a saved run, with more `trials` beside the picks, or with `analyses`."""
    context, manifest = preflight.before_final_stage(saved, watcher, trials, analyses)
    with Driver(context, manifest, placement, watcher) as driver:
        driver.final_stage()
        return driver.publish()


class Driver(contextlib.ExitStack):
    """The process in charge of a run: it holds the lease, writes the records, and starts the executor."""

    def __init__(
        self,
        context: RunContext,
        manifest: Manifest,
        placement: ExecutorFactory,
        watcher: Watcher,
        schedule: Schedule | None = None,
    ) -> None:
        super().__init__()
        self._context = context
        self._placement = placement
        self._watcher = watcher
        self._schedule = schedule
        self._ends = schedule.ends if schedule else None
        if schedule and schedule.planning:
            manifest.planning = schedule.planning
        manifest.launch = ["run", *placement.flags]
        self._running: Running = {}
        self._executor: Executor | None = None
        self._devices = 1
        """One, unless there is training to do. So any machine can evaluate a finished search."""
        self._started = contextlib.ExitStack()
        """Closing it stops the executor."""
        with contextlib.ExitStack() as opening:
            opening.enter_context(_stop_on_sigterm())
            opening.enter_context(hold_lease(context.folder, self._running.copy))
            self.state = RunState(context.spec, manifest, context.folder)
            self.push(opening.pop_all())
        self.push(self._started)

    def search(self) -> None:
        """Train and score every trial that has no record."""
        state = self.state
        if not state.spec.spaces:
            return
        progress = Progress.of(state, {})
        to_do = progress.left + progress.ended.get("failed", 0)
        total = progress.left + sum(progress.ended.values())
        self._name_damage()
        self._watcher.note(f"Search: {total} trials, {total - to_do} already done.")
        cleaned = [trial for _, trial in state.entries() if trial.trial_id in state.records.cleaned]
        if unscored := sum(not state.is_done(trial) for trial in cleaned):
            self._watcher.note(CLEANED.format(why="need new scores", count=unscored))
        self._train(to_do)

        # Only the weights that the final stage will load are worth reading whole.
        needed = {model.trial_id for job in pending_jobs(state) for model in job.models if model.trial_id}
        if damaged := state.records.verify_weights(needed):
            self._name_damage()
            self._train(damaged)
        if left_out := len(state.manifest.left_out):
            self._watcher.warn(LEFT_OUT.format(count=left_out))

    def _train(self, trials: int) -> None:
        """`trials` is how many there are to do. Z may need the original's score even if there are none."""
        state = self.state
        if not trials:
            self._score_original()
            return
        if self._devices < state.spec.most_devices:  # The executor must start again, with larger shares.
            self._started.close()
            self._executor = None
            self._devices = state.spec.most_devices
        preflight.before_training(self._context, state, trials)
        self._show_estimate()
        self._score_original()

        executor = self._start_executor()
        deadline = Deadline(self._ends, state, self._stopwatch) if self._ends else None
        coordinator = Coordinator(state, self._watcher, self._running, executor.slots, deadline)
        with contextlib.closing(coordinator.trackers):
            executor.search(coordinator)
        state.find_configurations()
        state.update()
        self._watcher.search(Progress.of(state, {}))

    def _score_original(self) -> None:
        if jobs := original_jobs(self.state):
            self._evaluate(jobs)
            self.state.update()

    def _show_estimate(self) -> None:
        """A search over pretrained models may take minutes or a day, which its spec does not show."""
        pretrained = [model for model in self.state.spec.trained_models if model.pretrained]
        is_wanted = self._ends or len(pretrained) > 1
        if is_wanted and self._executor is None and not self._placement.address:
            total = duration(Estimator(self.state, self._stopwatch).cost().seconds)
            self._watcher.note(
                f"Estimate: about {total}, if the slowest model wins. Ctrl-C loses no finished work."
            )

    @cached_property
    def _stopwatch(self) -> Stopwatch:
        return Stopwatch(
            self._context, in_process=self._placement.in_process, reuse=self._schedule is not None
        )

    def final_stage(self) -> None:
        """Measure what the picks, the baseline and the references still lack."""
        state = self.state
        # A GPU may not repeat a trial exactly, so the pick can move on to another cleaned one.
        while cleaned := cleaned_finalists(state):
            self._watcher.note(CLEANED.format(why="are now wanted", count=len(cleaned)))
            state.retraining |= cleaned
            self._train(len(cleaned))
        jobs = original_jobs(state) + pending_jobs(state)
        self._name_damage()
        check_room(state.folder, score_bytes(state, 0, jobs))
        self._evaluate(jobs, self._watcher.final)

    def _evaluate(self, jobs: list[Job], on_progress: Callable[[int, int], None] = lambda *_: None) -> None:
        if not jobs:
            return
        executor = self._start_executor()
        on_progress(0, len(jobs))
        with contextlib.closing(executor.evaluate(jobs)) as results:
            for done, (job, result) in enumerate(results, 1):
                record_scores(self.state.records, result)
                if result.error:
                    self._watcher.warn(f"{job.evaluation} failed: {result.error}")
                on_progress(done, len(jobs))

    def publish(self) -> Published:
        """Stop the executor, and write the tables and the report."""
        self._started.close()
        if self._executor is None:
            self._keep_files()
            self._save_spec()
        self.state.update()
        self._name_damage()
        self.state.records.discard_damaged()
        return publish(self.state, self._watcher)

    def _start_executor(self) -> Executor:
        """Only once it has passed its checks does the new spec replace the folder's."""
        if self._executor is not None:
            return self._executor
        context = replace(self._context, spec=self._keep_files())
        executor = self._started.enter_context(self._placement.start(context, self._devices, self._watcher))
        self._executor = executor
        self._watcher.note(f"{executor.name}: {executor.hardware}.")
        if context.spec.resources.gpu and not self._placement.address and (problem := idle_gpu()):
            self._watcher.warn(f"This machine's GPU is not used: {problem}.")
        self.state.manifest.hardware = executor.hardware
        self.state.manifest.versions |= {name: version(name) for name in executor.libraries}
        self._save_spec()
        return executor

    def _keep_files(self) -> Spec:
        """The spec for workers, which read the models' files from the run folder."""
        return keep_files(self.state.folder, self.state.spec, self.state.manifest.files)

    def _save_spec(self) -> None:
        """With all that reading the run needs: the labels, the user's modules and the manifest."""
        state = self.state
        folder = state.folder
        state.manifest.settled = False
        _save_labels(state, self._context)
        for task_id in state.records.running_task_ids():
            state.records.discard_epochs_so_far(task_id)
        recorded = self._context.data.recorded
        if recorded and (recorded.unchecked or state.spec.spaces):
            write_splits(folder, recorded)
        keep_modules(folder, self._context.sources)
        write_run(folder, state.spec, state.manifest)
        if self._schedule and self._schedule.new_plan:
            folder.write(PLAN, self._schedule.new_plan.encode())
        for name in folder.sizes("trials") | folder.sizes("starts") | folder.sizes("backbones"):
            if name.endswith(PARTIAL):  # Left by a worker that was killed as it wrote.
                folder.delete(name)

    def _name_damage(self) -> None:
        for name in sorted(self.state.records.damaged):
            self._watcher.warn(
                f"{self.state.folder}/{name} is damaged or missing. `raysearch run` redoes what needs it."
            )


def _save_labels(state: RunState, context: RunContext) -> None:
    evaluations: list[Evaluation] = list(state.plan.labelled_splits.values())
    if "train" in state.spec.used_splits:
        evaluations.append(state.plan.training_images)
    evaluator = Evaluator(context, Hardware.here())
    for evaluation in evaluations:
        (score,) = evaluator.run(Job(evaluation, (DATA,)))
        saved = state.score(DATA, evaluation)
        if saved is None or saved.details != score.details:  # The same images may lie elsewhere now.
            state.records.save_score(DATA.key, score)


@contextlib.contextmanager
def _stop_on_sigterm() -> Iterator[None]:
    """Let SIGTERM unwind the stack as Ctrl-C does."""

    def stop(*_: object) -> None:
        raise Interrupted

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
