"""Hours and disk, projected from a few real steps on this machine."""

import itertools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from statistics import fmean

import torch
from torch import nn

from raysearch.analysis import forward_passes
from raysearch.attacks.modes import exact_convolutions
from raysearch.data.split import to_float
from raysearch.evaluation.base import TimeEstimates
from raysearch.evaluation.kinds.analysis import AnalysisEvaluation
from raysearch.evaluation.kinds.attack import AttackEvaluation
from raysearch.hardware import Hardware, torch_settings, usable_gpu_count
from raysearch.measure.context import RunContext
from raysearch.measure.scoring import corrupted
from raysearch.pipeline.execution.resources import Capacity, Share, request_for
from raysearch.pipeline.preflight import gather
from raysearch.pipeline.preflight.profiles import add_profiles, over_budget
from raysearch.pipeline.preflight.rehearsal import disk_needed, needs_gradients, rehearse
from raysearch.results.progress import expected_jobs, pending_jobs, score_bytes, stand_in_picks
from raysearch.results.run_state import FamilyTrial, RunState
from raysearch.spec import BASELINE, Configuration, Spec
from raysearch.spec.final import Analyses, AnalysisName
from raysearch.spec.recipe import Model
from raysearch.spec.search import Confirm
from raysearch.spec.trial import Trial
from raysearch.store.folder import Folder
from raysearch.store.run import earlier_manifest
from raysearch.training.trainer import Trainer, make_model

START_SECONDS = {"search": 20.0, "final": 8.0}
"""An allowance for Python, Ray and the workers to start, from `raysearch demo` on two cores."""

FEW_IMAGES, FEW_LARGE_IMAGES = 64, 16
"""Enough to time a gradient or a corruption; and to time anything on large images with a CPU."""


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


def estimate_cost(spec: Spec, folder: Folder) -> Cost:
    """Time a few real steps of each kind of work that has no record yet, and scale them up."""
    context, manifest = gather(spec, folder, download_corruptions=False)
    weight_bytes = rehearse(context)  # First, so that what fails is explained.
    earlier = earlier_manifest(folder)
    manifest.profiles = earlier.profiles if earlier else {}
    add_profiles(context, manifest)
    over_budget(spec, manifest)
    return estimate_rest(RunState(spec, manifest, folder), context, weight_bytes)


def estimate_rest(state: RunState, context: RunContext, weight_bytes: int = 0) -> Cost:
    """Of a run that has passed its checks. It leaves torch's settings and random state as they were."""
    spec = state.spec
    capacity = Capacity({"here": Share(os.cpu_count() or 1, usable_gpu_count())}, [])
    request = request_for(spec.resources, capacity, spec.trial_count)
    slots, threads = capacity.slots(request), max(int(request.cpu), 1)
    if request.gpu:  # Trials that share a GPU also share its speed.
        slots = min(slots, torch.cuda.device_count())
    workers, slots = slots, max(slots // spec.most_devices, 1)
    hardware = Hardware(torch.device("cuda" if request.gpu else "cpu"), threads)
    with torch_settings(hardware):
        cost = _cost(state, context, hardware, workers, slots, weight_bytes)
    torch.cuda.empty_cache()
    return cost


def _cost(
    state: RunState, context: RunContext, hardware: Hardware, workers: int, slots: int, weight_bytes: int
) -> Cost:
    spec, stopwatch = state.spec, _Stopwatch(context, hardware)
    starts, trials = _search_seconds(state, context, hardware, stopwatch)
    jobs = expected_jobs(state) if trials else pending_jobs(state)
    final = analyses = survivors = 0.0
    for job in jobs:
        models = [
            each.configuration for each in job.models if stopwatch.is_new(job.evaluation, each.configuration)
        ]
        if not models:
            continue
        times = stopwatch.estimates(models)
        seconds = job.evaluation.cost(times, len(models))
        final += seconds
        if isinstance(job.evaluation, AnalysisEvaluation):
            analyses += seconds
        if isinstance(job.evaluation, AttackEvaluation):
            survivors += job.evaluation.survivor_cost(times, len(job.models))
    machine = f"{slots} trials at a time on {hardware.name}"
    if spec.most_devices > 1:
        machine += f", each on {spec.most_devices} such devices that never wait"
    return Cost(
        hardware=machine,
        search_seconds=_makespan(starts, slots) + _makespan(trials, slots) + START_SECONDS["search"]
        if trials
        else 0.0,
        final_jobs=len(jobs),
        final_seconds=final / workers + START_SECONDS["final"] if jobs else 0.0,
        analysis_seconds=analyses / workers,
        survivor_seconds=survivors / workers,
        disk_bytes=disk_needed(len(trials), weight_bytes) + score_bytes(state, len(trials), jobs),
    )


def _search_seconds(
    state: RunState, context: RunContext, hardware: Hardware, stopwatch: "_Stopwatch"
) -> tuple[list[float], list[float]]:
    """For each shared start still to train, and each trial with its scoring. Similar ones are timed once."""
    spec, starts, paces = state.spec, state.starts, dict[object, float]()
    waiting = [entry for entry in state.entries() if not state.is_done(entry.trial)]
    is_searching = bool(waiting or any(map(state.unproposed, spec.spaces))) and not state.confirmation()
    stand_ins = stand_in_picks(state)
    for family, stand_in in stand_ins.items():
        count = state.unproposed(family) * len(spec.seeds)
        if isinstance(confirm := spec.search.confirm, Confirm) and not state.confirmation():
            count += min(confirm.top, spec.budget(family)) * len(spec.further_seeds)
        elif is_searching and family in list(stand_ins)[:2]:  # The baseline, and a stand-in for the pick.
            count += len(spec.further_seeds)
        waiting += [FamilyTrial(family, Trial(stand_in, state.identify(stand_in), spec.seeds[0]))] * count

    def pace(family: str, configuration: Configuration) -> float:
        """Seconds per epoch."""
        train = configuration.train
        if not configuration.adaptation.has_epochs:
            passes = stopwatch.is_new("training", configuration) + (
                train.views if configuration.augment else 0
            )
            return passes * len(context.data.train) * stopwatch.estimates([configuration]).forward
        kind = (
            family,
            configuration.model,
            train.loss,
            train.batch_size,
            train.devices,
            train.adversarial,
            train.precision,
            not train.balance,
            not train.consistency,
        )
        if kind not in paces:
            trainer = Trainer(configuration.throughout(), 0, context.data, hardware)
            batches = itertools.chain.from_iterable(trainer.batches() for _ in itertools.count())
            paces[kind] = trainer.steps_per_epoch * _time(
                lambda: trainer.step(*next(batches), 0.0), hardware, 1.5
            )
        return paces[kind]

    def scoring(configuration: Configuration) -> float:
        times = stopwatch.estimates([configuration])
        return sum(
            each.cost(times, 1) for each in state.plan.for_selection if stopwatch.is_new(each, configuration)
        )

    shared = [
        pace(BASELINE, start.plain.configuration)
        * (starts.epochs(start) - starts.epochs(starts.before(start)))
        for start in starts.pending(entry.trial for entry in waiting)
    ]
    own = [
        pace(family, trial.configuration)
        * (trial.configuration.train.epochs - starts.epochs(starts.of(trial)))
        + scoring(trial.configuration)
        for family, trial in waiting
    ]
    return shared, own


class _Stopwatch:
    """Times each model and each corruption once, on one batch of test images."""

    def __init__(self, context: RunContext, hardware: Hardware) -> None:
        self._context, self._hardware = context, hardware
        size = (
            FEW_LARGE_IMAGES
            if context.data.large and hardware.device.type == "cpu"
            else context.task.chunk_size(context.data.shape)
        )
        self._shared: set[object] = set()
        self._images, self._labels = next(context.data.test.batches(size, hardware.device))
        self._passes, self._corrupt = cache(self._time_passes), cache(self._time_corruption)

    def is_new(self, work: object, configuration: Configuration | None) -> bool:
        """False if a model with the same frozen backbone has been through these images."""
        if not (configuration and configuration.adaptation.keeps_backbone) or isinstance(
            work, AttackEvaluation | AnalysisEvaluation
        ):
            return True
        key = (work, configuration.model, configuration.train.balance)
        is_new = key not in self._shared
        self._shared.add(key)
        return is_new

    def estimates(self, configurations: list[Configuration | None]) -> TimeEstimates:
        """The mean over these configurations' models. None stands for a model that the run was given."""
        trained = self._context.spec.trained_models
        usual = trained[0] if trained else None
        forward, gradient = zip(
            *(self._passes(each.model if each else usual) for each in configurations), strict=True
        )
        return TimeEstimates(
            self._context.facts, fmean(forward), fmean(gradient), self._corrupt, self._analysis_passes
        )

    def _time_passes(self, source: Model | None) -> tuple[float, float]:
        """Seconds per image, to score it and to take its gradient."""
        context, hardware, model = self._context, self._hardware, self._model(source)
        images = to_float(self._images)

        def score() -> None:
            context.task.accumulator().add(model, images, self._labels)

        def take_gradient() -> None:
            batch = images[:FEW_IMAGES].clone().requires_grad_()
            torch.autograd.grad(model(batch).sum(), batch)

        with exact_convolutions():
            forward = _time(score, hardware, 0.7) / len(images)
            if not needs_gradients(context.spec):
                return forward, 0.0
            return forward, _time(take_gradient, hardware, 0.5) / len(images[:FEW_IMAGES])

    def _model(self, source: Model | None) -> nn.Module:
        """An untrained one or, for None, the first reference."""
        context, device = self._context, self._hardware.device
        model: nn.Module
        if source is None:
            name, reference = next(iter(context.spec.references.items()))
            model = context.task.place_reference(context.reference(name), reference, device)
        else:
            example = [each for each in context.spec.examples if each.model == source][-1]
            model = context.task.place(
                make_model(example, context.data, download=False), source, context.data.shape, device
            )
        return model.eval().requires_grad_(False)

    def _time_corruption(self, name: str) -> float:
        batch = self._images[:FEW_IMAGES], self._labels[:FEW_IMAGES]
        seconds = _time(lambda: next(corrupted([batch], name, 3, self._context.task)), self._hardware, 0)
        return seconds / len(batch[0])

    def _analysis_passes(self, name: AnalysisName, settings: Analyses) -> float:
        return forward_passes(name, self._context.facts.shape, settings)


def _time(action: Callable[[], object], hardware: Hardware, budget: float) -> float:
    """The mean of as many calls as fit in `budget` seconds, after one that warms up."""
    action()
    hardware.wait()
    started, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - started < budget:
        action()
        calls += 1
    hardware.wait()
    return (time.perf_counter() - started) / calls


def _makespan(trials: list[float], slots: int) -> float:
    """When the last trial ends, if each takes the first free slot."""
    ends = [0.0] * slots
    for seconds in trials:
        ends[ends.index(min(ends))] += seconds
    return max(ends)
