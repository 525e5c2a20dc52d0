"""Times the candidates on this machine, and takes each step that still fits."""

import copy
import math
import os
import time
from dataclasses import replace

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
from raysearch.pipeline.preflight.profiles import add_profiles, networks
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


class Planner:
    """Makes a new plan, or widens the saved one."""

    def __init__(
        self, search: FolderSearch, saved: Plan | None, set_keys: list[tuple[str, ...]], *, in_process: bool
    ) -> None:
        """No step changes what is at one of the `set_keys`."""
        self._search = search
        self._saved = saved
        self._set_keys = set_keys
        self._in_process = in_process
        self._smallest = search.with_named_families(saved or _smallest_plan(search, in_process))
        self._costs = _Costs(search, self._smallest, in_process)
        if not saved and not search.sets("model") and self._costs.baseline_is_too_slow(self._smallest):
            self._smallest["model"] = dict(steps.MOBILENET)

    def default_minutes(self) -> float:
        return max(DEFAULT_MINUTES, self._least_minutes())

    def plan_for(self, minutes: float, started: float) -> Plan:
        """The minutes began at `started`, on the clock of `time.monotonic`.

        Raises:
            InputError: The smallest plan needs more.
        """
        plan = copy.deepcopy(self._smallest)
        available = 60 * minutes * PLANNED_SHARE - PLANNING_SECONDS
        if not self._saved and self._costs.seconds(plan) > available:
            raise InputError(
                f"--minutes {minutes:g} is too few for these images on this machine. The least that would do "
                f"is --minutes {self._least_minutes()}, unless --set data.train_limit=N takes fewer images."
            )
        seconds_left = started + 60 * minutes - time.monotonic()
        available = min(available, seconds_left)

        if not self._saved and not self._search.sets("data", "image_size"):
            size = self._largest_size(plan, SHARE_FOR_FIRST_STEPS * available)
            if size != plan["data"]["image_size"]:
                plan["data"]["image_size"] = size
                available -= self._costs.export_seconds_spent
                self._costs = _Costs(self._search, plan, self._in_process)

        costs = self._costs
        for step in steps.first_steps(self._saved) + steps.further_steps(self._saved, has_gpu=costs.has_gpu):
            wider = self._after(step, plan)
            if wider and costs.seconds(wider) <= available:
                plan = wider
        if costs.seconds(plan) + costs.attack_seconds(plan) <= available:
            plan = self._after(steps.add_attack, plan) or plan
        return plan

    def _least_minutes(self) -> int:
        return math.ceil((PLANNING_SECONDS + self._costs.seconds(self._smallest)) / PLANNED_SHARE / 60)

    def _largest_size(self, plan: Plan, available: float) -> int:
        """Up to the photographs' own. Time and latency are taken to grow with the number of pixels."""
        spec = self._search.spec(plan)
        as_they_are = task_runtime(spec.task).preview(spec.data.model_copy(update={"image_size": None}))
        own_size = min(as_they_are.stand_in.shape[1:])
        smallest, *larger = steps.SIZES
        larger = [size for size in larger if size <= own_size]
        if not larger:
            return smallest
        for step in steps.first_steps(None):
            plan = self._after(step, plan) or plan
        room = min(available / self._costs.seconds(plan), self._costs.latency_room(plan))
        return max([size for size in larger if (size / smallest) ** 2 <= room], default=smallest)

    def _after(self, step: Step, plan: Plan) -> Plan | None:
        """None if the step would change no work, or does not go with what the user has set."""
        wider = copy.deepcopy(plan)
        step(wider)
        changes_a_set_key = any(_value_at(key, wider) != _value_at(key, plan) for key in self._set_keys)
        if wider == plan or changes_a_set_key:
            return None
        try:
            is_changed = _work(self._search.spec(wider)) != _work(self._search.spec(plan))
        except InputError:
            return None
        return wider if is_changed else None


def _smallest_plan(search: FolderSearch, in_process: bool) -> Plan:
    plan = search.new_plan(steps.smallest_plan())
    threads = min(round((os.cpu_count() or 1) / TRIALS_AT_ONCE), MAX_AUTO_THREADS)
    if threads > 1 and not in_process and not usable_gpu_count():
        plan["resources"] = {"cpu": threads}  # Otherwise each wider plan would give its trials fewer.
    return plan


def _value_at(key: tuple[str, ...], node: object) -> object:
    """Or the list, if the key leads into one."""
    for name in key:
        node = node.get(name) if isinstance(node, dict) else node
    return node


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
        self._saved_profiles = set(self._manifest.profiles)
        self._exports_made: dict[str, float] = {}
        """The seconds of those that a latency budget has needed so far, by the key of their profile."""

    @property
    def has_gpu(self) -> bool:
        return self._stopwatch.hardware.device.type == "cuda"

    def seconds(self, plan: Plan) -> float:
        """For what has no record yet."""
        state = self._state(plan)
        exports = self._exports_made | self._exports(state.spec)
        return Estimator(state, self._stopwatch).cost().seconds + sum(exports.values())

    @property
    def export_seconds_spent(self) -> float:
        return sum(self._exports_made.values())

    def _exports(self, spec: Spec) -> dict[str, float]:
        """The seconds to export each network for its latency. A warm cache must not change the plan."""
        by_key = {self._manifest.profile_key(network): network for network in networks(spec)}
        return {
            key: self._stopwatch.export(network)
            for key, network in by_key.items()
            if key not in self._saved_profiles
        }

    def attack_seconds(self, plan: Plan) -> float:
        """For the small AutoAttack, if every model is the slowest and every image survives."""
        spec = self._search.spec(plan)
        stopwatch = self._stopwatch
        models = len(spec.spaces) + 2 * len(spec.most_further_seeds)
        passes = SURVIVOR_FORWARDS + FORWARDS_PER_GRADIENT * SURVIVOR_GRADIENTS
        slowest = max(map(stopwatch.forward, spec.examples))
        return models * steps.ATTACKED_IMAGES * passes * slowest / stopwatch.workers

    def baseline_is_too_slow(self, plan: Plan) -> bool:
        state = self._state(plan)
        return state.is_too_slow(state.spec.examples[0])

    def latency_room(self, plan: Plan) -> float:
        """How many times slower the networks within `selection.max_latency` could be, and stay within it."""
        state = self._state(plan)
        budget = state.spec.selection.max_latency
        if not budget:
            return math.inf
        profiles = filter(None, map(state.manifest.profile, state.spec.examples))
        latencies = [profile.latency_ms or 0.0 for profile in profiles if not profile.exceeds(budget)]
        return budget / max(latencies, default=budget)

    def _state(self, plan: Plan) -> RunState:
        spec = self._search.spec(plan)
        context = self._context
        if spec.selection.max_latency:
            add_profiles(replace(context, spec=spec), self._manifest)
            self._exports_made |= self._exports(spec)
        corruptions = corruption_facts(spec, context.data, context.official)
        return RunState(spec, self._manifest.model_copy(update={"corruptions": corruptions}), context.folder)
