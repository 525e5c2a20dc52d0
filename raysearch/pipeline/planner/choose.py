"""Times the candidates on this machine, and takes each step that still fits."""

import copy
import math
import os
import time
from dataclasses import dataclass, replace
from functools import partial

from raysearch.errors import InputError
from raysearch.evaluation.kinds.attack import SURVIVOR_FORWARDS, SURVIVOR_GRADIENTS
from raysearch.hardware import usable_gpu_count
from raysearch.pipeline.estimate import Estimator
from raysearch.pipeline.execution.resources import MAX_AUTO_THREADS
from raysearch.pipeline.planner import steps
from raysearch.pipeline.planner.folder_search import FolderSearch
from raysearch.pipeline.planner.steps import Plan, Step
from raysearch.pipeline.preflight import gather
from raysearch.pipeline.preflight.manifest import corruption_facts
from raysearch.pipeline.preflight.profiles import add_profiles
from raysearch.pipeline.stopwatch import Stopwatch
from raysearch.results.run_state import RunState
from raysearch.spec import Spec
from raysearch.store.run import earlier_manifest
from raysearch.tasks.runtime import task_runtime

DEFAULT_MINUTES = 30
PLANNING_SECONDS = 30.0
"""Allowed for reading the images and timing the networks."""
PLANNED_SHARE = 0.95
"""Of the minutes. The rest is for errors in the estimate."""
SHARE_FOR_FIRST_STEPS = 0.8
"""Images are made larger only as long as the first steps fit in this share of the time."""
FORWARDS_PER_GRADIENT = 3
TRIALS_AT_ONCE = 4
"""On many CPUs. A plan has few trials, and each round waits for its slowest."""


@dataclass(frozen=True)
class Choice:
    plan: Plan
    minutes: float


def choose_plan(
    search: FolderSearch, saved: Plan | None, minutes: float | None, started: float, *, in_process: bool
) -> Choice:
    """A new plan, or the `saved` one widened. Without `minutes`: the default, or the least that would do.

    The minutes began at `started`, on the clock of `time.monotonic`.

    Raises:
        InputError: The smallest plan needs more than `minutes`.
    """
    plan = saved or _smallest_plan(search, in_process)
    costs = _Costs(search, plan, in_process)
    if not saved and not search.sets("model") and costs.baseline_is_too_slow(plan):
        plan["model"] = dict(steps.MOBILENET)

    least = math.ceil((PLANNING_SECONDS + costs.seconds(plan)) / PLANNED_SHARE / 60)
    if minutes is None:
        minutes = max(DEFAULT_MINUTES, least)
    available = 60 * minutes * PLANNED_SHARE - PLANNING_SECONDS
    if not saved and costs.seconds(plan) > available:
        raise InputError(
            f"--minutes {minutes:g} is too few for these images on this machine. The least that would do is "
            f"--minutes {least}, or train on fewer images with --set data.train_limit=N."
        )

    available -= max(time.monotonic() - started - PLANNING_SECONDS, 0)

    def lengthen(epochs: int) -> Step:
        if search.sets("train", "epochs"):
            return lambda _: None
        return partial(steps.train_longer, epochs, saved)

    first_steps = steps.first_steps(lengthen)
    if not saved and not search.sets("data", "image_size"):
        size = _largest_size(search, plan, first_steps, costs, SHARE_FOR_FIRST_STEPS * available)
        if size != plan["data"]["image_size"]:
            plan["data"]["image_size"] = size
            costs = _Costs(search, plan, in_process)

    for step in (*first_steps, *steps.further_steps(lengthen, has_gpu=costs.has_gpu)):
        wider = _after(search, plan, step)
        if wider and costs.seconds(wider) <= available:
            plan = wider
    if costs.seconds(plan) + costs.attack_seconds(plan) <= available:
        plan = _after(search, plan, steps.add_attack) or plan
    return Choice(plan, minutes)


def _smallest_plan(search: FolderSearch, in_process: bool) -> Plan:
    plan = search.new_plan(steps.smallest_plan())
    threads = min((os.cpu_count() or 1) // TRIALS_AT_ONCE, MAX_AUTO_THREADS)
    if threads and not in_process and not usable_gpu_count():
        plan["resources"] = {"cpu": threads}  # Otherwise each wider plan would give its trials fewer.
    return plan


def _largest_size(
    search: FolderSearch, plan: Plan, first_steps: list[Step], costs: "_Costs", available: float
) -> int:
    """Up to the photographs' own, taking time to grow with the number of pixels."""
    spec = search.spec(plan)
    as_they_are = task_runtime(spec.task).preview(spec.data.model_copy(update={"image_size": None}))
    own_size = min(as_they_are.stand_in.shape[1:])
    smallest, *larger = steps.SIZES
    larger = [size for size in larger if size <= own_size]
    if not larger:
        return smallest
    for step in first_steps:
        plan = _after(search, plan, step) or plan
    seconds = costs.seconds(plan)
    return max([size for size in larger if seconds * (size / smallest) ** 2 <= available], default=smallest)


def _after(search: FolderSearch, plan: Plan, step: Step) -> Plan | None:
    """None if the step would change no work, or does not go with what the user has set."""
    wider = copy.deepcopy(plan)
    step(wider)
    if wider == plan:
        return None
    try:
        is_changed = _work(search.spec(wider)) != _work(search.spec(plan))
    except InputError:
        return None
    return wider if is_changed else None


def _work(spec: Spec) -> object:
    return spec.examples, spec.search, spec.selection, spec.final


class _Costs:
    """The seconds that plans would take, on the images of one size."""

    def __init__(self, search: FolderSearch, plan: Plan, in_process: bool) -> None:
        self._search = search
        self._context, self._manifest = gather(search.spec(plan), search.folder)
        self._stopwatch = Stopwatch(self._context, in_process=in_process, reuse=True)
        if earlier := earlier_manifest(search.folder):
            self._manifest.profiles = earlier.profiles

    @property
    def has_gpu(self) -> bool:
        return self._stopwatch.hardware.device.type == "cuda"

    def seconds(self, plan: Plan) -> float:
        """For what has no record yet."""
        return Estimator(self._state(plan), self._stopwatch).cost().seconds

    def attack_seconds(self, plan: Plan) -> float:
        """For the small AutoAttack, if every model is the slowest and every image survives."""
        spec, stopwatch = self._search.spec(plan), self._stopwatch
        models = len(spec.spaces) + 2 * len(spec.most_further_seeds)
        passes = SURVIVOR_FORWARDS + FORWARDS_PER_GRADIENT * SURVIVOR_GRADIENTS
        slowest = max(map(stopwatch.forward, spec.examples))
        return models * steps.ATTACKED_IMAGES * passes * slowest / stopwatch.workers

    def baseline_is_too_slow(self, plan: Plan) -> bool:
        state = self._state(plan)
        return state.is_too_slow(state.spec.examples[0])

    def _state(self, plan: Plan) -> RunState:
        spec, context = self._search.spec(plan), self._context
        if spec.selection.max_latency:
            add_profiles(replace(context, spec=spec), self._manifest)
        corruptions = corruption_facts(spec, context.data, context.official)
        return RunState(spec, self._manifest.model_copy(update={"corruptions": corruptions}), context.folder)
