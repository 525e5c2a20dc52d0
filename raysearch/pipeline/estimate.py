"""Hours and disk, projected from a few real steps on this machine."""

import itertools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor, nn

from raysearch.attacks.modes import exact_convolutions
from raysearch.evaluation.base import Prices
from raysearch.evaluation.context import RunContext
from raysearch.evaluation.kinds.analysis import AnalysisEvaluation
from raysearch.evaluation.kinds.attack import AttackEvaluation
from raysearch.evaluation.scoring import corrupted, pixels
from raysearch.execution.resources import Capacity, Share, request_for
from raysearch.pipeline.prepare import disk_needed, gather
from raysearch.pipeline.rehearse import rehearse
from raysearch.spec import BASELINE, Configuration, Spec
from raysearch.spec.search import Confirm
from raysearch.spec.trial import Trial
from raysearch.state import RunState
from raysearch.state.pending import expected_jobs, pending_jobs
from raysearch.state.run_state import FamilyTrial
from raysearch.store.folder import Folder
from raysearch.training.gpus import usable_gpu_count
from raysearch.training.hardware import Hardware
from raysearch.training.trainer import Trainer, make_model

START_SECONDS = {"search": 20.0, "final": 8.0}
"""An allowance for Python, Ray and the workers to start, from `raysearch demo` on two cores."""


@dataclass(frozen=True)
class Cost:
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
    context, manifest = gather(spec, folder, download_corruptions=False)
    weight_bytes = rehearse(context)  # First, so that what fails is explained.
    state = RunState(spec, manifest, folder)
    capacity = Capacity({"here": Share(os.cpu_count() or 1, usable_gpu_count())}, [])
    request = request_for(spec.resources, capacity, spec.trial_count)
    slots, threads = capacity.slots(request), max(int(request.cpu), 1)
    if request.gpu:  # Trials that share a GPU also share its speed.
        slots = min(slots, torch.cuda.device_count())
    workers, slots = slots, max(slots // spec.most_devices, 1)
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    hardware = Hardware(torch.device("cuda" if request.gpu else "cpu"), threads)

    with exact_convolutions():
        prices = _prices(context, hardware)
    scoring = sum(evaluation.cost(prices, 1) for evaluation in state.plan.for_selection)
    starts, training = _training_seconds(state, context, hardware)
    trials = [seconds + scoring for seconds in training]
    jobs = expected_jobs(state) if trials else pending_jobs(state)
    work = [(job.evaluation, len(job.subjects)) for job in jobs]
    final = sum(each.cost(prices, models) for each, models in work)
    analyses = sum(each.cost(prices, models) for each, models in work if isinstance(each, AnalysisEvaluation))
    survivors = sum(
        each.survivor_cost(prices, models) for each, models in work if isinstance(each, AttackEvaluation)
    )
    return Cost(
        hardware=f"{slots} trials at a time on {hardware.name}"
        + f", each on {spec.most_devices} such devices that never wait" * (spec.most_devices > 1),
        search_seconds=_makespan(starts, slots) + _makespan(trials, slots) + START_SECONDS["search"]
        if trials
        else 0.0,
        final_jobs=len(jobs),
        final_seconds=final / workers + START_SECONDS["final"] if jobs else 0.0,
        analysis_seconds=analyses / workers,
        survivor_seconds=survivors / workers,
        disk_bytes=disk_needed(len(trials), weight_bytes),
    )


def _training_seconds(
    state: RunState, context: RunContext, hardware: Hardware
) -> tuple[list[float], list[float]]:
    """For each shared start, and each trial, still to train. Configurations that are alike are timed once."""
    spec, starts, paces = state.spec, state.starts, dict[object, float]()
    waiting = [entry for entry in state.entries() if not state.is_done(entry.trial)]
    is_searching = bool(waiting or any(map(state.unproposed, spec.spaces))) and not state.confirmation()
    for family, space in spec.spaces.items():
        count = state.unproposed(family) * len(spec.seeds)
        if isinstance(confirm := spec.search.confirm, Confirm) and not state.confirmation():
            count += min(confirm.top, spec.budget(family)) * len(spec.further_seeds)
        elif is_searching and family in list(spec.spaces)[:2]:  # The baseline, and a stand-in for the pick.
            count += len(spec.further_seeds)
        first = space.at(next(space.points()))
        waiting += [FamilyTrial(family, Trial(first, state.identify(first), spec.seeds[0]))] * count

    def pace(family: str, configuration: Configuration) -> float:
        """Seconds per epoch."""
        train = configuration.train
        kind = (
            family,
            train.batch_size,
            train.devices,
            train.adversarial,
            train.precision,
            not train.balance,
            not train.consistency,
        )
        if kind not in paces:
            trainer = Trainer(spec.model, configuration.throughout(), 0, context.data, hardware)
            batches = itertools.chain.from_iterable(trainer.batches() for _ in itertools.count())
            paces[kind] = trainer.steps_per_epoch * _time(
                lambda: trainer.step(*next(batches), 0.0), hardware, 1.5
            )
        return paces[kind]

    shared = [
        pace(BASELINE, start.plain.configuration)
        * (starts.epochs(start) - starts.epochs(starts.before(start)))
        for start in starts.pending(entry.trial for entry in waiting)
    ]
    own = [
        pace(family, trial.configuration)
        * (trial.configuration.train.epochs - starts.epochs(starts.of(trial)))
        for family, trial in waiting
    ]
    return shared, own


def _prices(context: RunContext, hardware: Hardware) -> Prices:
    spec, data, task = context.spec, context.data, context.task
    model: nn.Module
    if spec.is_audit:
        name, source = next(iter(spec.references.items()))
        model = task.place_reference(context.reference(name), source, hardware.device)
    else:
        untrained = make_model(spec.model, spec.examples[-1], data)
        model = task.place(untrained, spec.model, data.shape, hardware.device)
    model.eval().requires_grad_(False)
    stored, labels = next(data.test.batches(task.chunk_size(data.shape), hardware.device))
    images, few = pixels(stored), slice(0, 64)

    def gradient(batch: Tensor) -> None:
        batch = batch.clone().requires_grad_()
        torch.autograd.grad(model(batch).sum(), batch)

    @cache
    def generating(name: str) -> float:
        return _time(lambda: next(corrupted([(stored[few], labels[few])], name, 3, task)), hardware, 0) / len(
            images[few]
        )

    is_attacked = spec.task in AttackEvaluation.tasks
    return Prices(
        data=context.facts,
        forward=_time(lambda: task.tally().add(model, images, labels), hardware, 0.7) / len(images),
        gradient=_time(partial(gradient, images[few]), hardware, 0.5) / len(images[few])
        if is_attacked
        else 0.0,
        corrupt=generating,
    )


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
