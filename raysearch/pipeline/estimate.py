"""Hours and disk, projected from a few real steps on this machine."""

import itertools
import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from raysearch.analysis import forward_passes
from raysearch.attacks.modes import exact_convolutions
from raysearch.cluster.resources import Capacity, Share, request_for
from raysearch.corruptions import corrupt
from raysearch.evaluation import Materials
from raysearch.evaluation.scoring import chunk_size, pixels
from raysearch.pipeline.prepare import disk_needed, gather, rehearse
from raysearch.spec import Configuration, Spec
from raysearch.spec.evaluations import Evaluation
from raysearch.spec.final import Analyses
from raysearch.store.folder import Folder
from raysearch.tables import Ledger
from raysearch.tables.finalists import missing_jobs
from raysearch.training.hardware import Hardware
from raysearch.training.trainer import Trainer, make_model

START_SECONDS = {"search": 20.0, "final": 8.0}
"""An allowance for Python, Ray and the workers to start, from `raysearch demo` on two cores."""
SCREEN_STEPS = 20
AUTOATTACK_SURVIVOR = (7852 - 1910, 1910)
"""The forward passes and the gradients that standard AutoAttack spends on an image that it cannot break."""


@dataclass(frozen=True)
class Cost:
    hardware: str
    search_seconds: float
    final_seconds: float
    """If every image falls to AutoAttack's screen."""
    analysis_seconds: float
    survivor_seconds: float
    """What AutoAttack adds if every image survives it. That share cannot be known before training."""
    disk_bytes: int


@dataclass(frozen=True)
class Prices:
    """Seconds per image."""

    forward: float
    gradient: float
    corrupt: dict[str, float]

    def of(self, evaluation: Evaluation, materials: Materials, models: float) -> float:
        settings, data = evaluation.settings, materials.data
        if evaluation.kind == "corruption":
            passes = models * (1 + settings["balanced_images"]) * self.forward
            return float(settings["images"] * (self.corrupt.get(settings["name"], 0) + passes))
        if evaluation.kind == "attack":
            return float(
                models
                * (settings["stop"] - settings["start"])
                * settings.get("steps", SCREEN_STEPS)
                * self.gradient
            )
        if evaluation.kind == "analysis":
            analyses = Analyses.model_validate(settings["analyses"])
            passes = forward_passes(settings["name"], data.shape, analyses) * min(
                analyses.images, len(data.test)
            )
            return models * passes * self.forward
        conditions = 0 if evaluation.kind == "samples" else 1 + len(settings.get("sigmas", ()))
        return models * conditions * len(data.split(settings["split"])) * self.forward


def estimate_cost(spec: Spec, folder: Folder) -> Cost:
    materials, manifest = gather(spec, folder, download_corruptions=False)
    ledger = Ledger(spec, manifest, folder)
    capacity = Capacity({"here": Share(os.cpu_count() or 1, torch.cuda.device_count())}, [])
    request = request_for(spec.resources, capacity, spec.trial_count)
    slots, threads = capacity.slots(request), max(int(request.cpu), 1)
    if request.gpu:  # Trials that share a GPU also share its speed.
        slots = min(slots, torch.cuda.device_count())
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    hardware = Hardware(torch.device("cuda" if request.gpu else "cpu"), threads)

    with exact_convolutions():
        prices = _prices(materials, hardware)
    scoring = sum(prices.of(evaluation, materials, 1) for evaluation in ledger.wanted.for_selection)
    trials = [seconds + scoring for seconds in _training_seconds(ledger, materials, hardware)]
    work = _final_work(ledger, searching=bool(trials))
    seconds: Counter[str] = Counter()
    for evaluation, models in work:
        seconds[evaluation.kind] += prices.of(evaluation, materials, models) / slots  # type: ignore[assignment]
    attacked = sum(
        (each.settings["stop"] - each.settings["start"]) * models
        for each, models in work
        if each.settings.get("name") == "autoattack"
    )
    forwards, gradients = AUTOATTACK_SURVIVOR
    return Cost(
        hardware=f"{slots} trials at a time on {hardware.name}",
        search_seconds=_makespan(trials, slots) + START_SECONDS["search"] if trials else 0.0,
        final_seconds=sum(seconds.values()) + START_SECONDS["final"] if work else 0.0,
        analysis_seconds=seconds["analysis"],
        survivor_seconds=attacked * (forwards * prices.forward + gradients * prices.gradient) / slots,
        disk_bytes=disk_needed(len(trials), rehearse(materials)),
    )


def _training_seconds(ledger: Ledger, materials: Materials, hardware: Hardware) -> list[float]:
    """For each trial still to train. One configuration is timed for each family and each kind of step."""
    spec, paces = ledger.spec, dict[object, float]()
    waiting = [
        (family, trial.configuration) for family, trial in ledger.entries() if not ledger.is_done(trial)
    ]
    for family, space in spec.spaces.items():
        count = ledger.unproposed(family) * len(spec.seeds)
        if spec.search.confirm and not ledger.confirmation():
            extra_seeds = max(spec.search.confirm.seeds - len(spec.seeds), 0)
            count += min(spec.search.confirm.top, spec.budget(family)) * extra_seeds
        waiting += [(family, space.at(next(space.points())))] * count

    def pace(family: str, configuration: Configuration) -> float:
        train = configuration.train
        kind = (family, train.batch_size, train.adversarial, train.precision, train.balance is None)
        if kind not in paces:
            trainer = Trainer(spec.model, configuration, 0, materials.data, hardware)
            batches = itertools.chain.from_iterable(trainer.batches() for _ in itertools.count())
            paces[kind] = trainer.steps_per_epoch * _time(
                lambda: trainer.step(*next(batches), 0.0), hardware, 1.5
            )
        return paces[kind]

    return [pace(family, configuration) * configuration.train.epochs for family, configuration in waiting]


def _final_work(ledger: Ledger, *, searching: bool) -> list[tuple[Evaluation, int]]:
    """Each evaluation with its number of models. While trials are missing, any pick may still change."""
    if not searching:
        return [(job.evaluation, len(job.subjects)) for job in missing_jobs(ledger)]
    spec, wanted = ledger.spec, ledger.wanted
    seeds = max(len(spec.seeds), spec.search.confirm.seeds if spec.search.confirm else 0)
    everyone, leaders = (len(spec.spaces) * count + len(spec.references) for count in (seeds, 1))
    shards = (shard for attack in wanted.attacks for shard in attack.shards)
    tests = [wanted.gaussian("test")] * (spec.selection.split != "test")
    scores = [*tests, *filter(None, [wanted.balanced]), *wanted.cells, *shards]
    return [(each, everyone) for each in scores] + [(each, leaders) for each in wanted.analyses]


def _prices(materials: Materials, hardware: Hardware) -> Prices:
    spec, data = materials.spec, materials.data
    model: nn.Module = make_model(spec.model, spec.examples[-1], data).eval().requires_grad_(False)
    model.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    stored, _ = next(data.test.batches(chunk_size(data.shape), hardware.device))
    images, few = pixels(stored), slice(0, 64)

    def gradient(batch: Tensor) -> None:
        batch = batch.clone().requires_grad_()
        torch.autograd.grad(model(batch).sum(), batch)

    def generating(name: str) -> float:
        return _time(partial(corrupt, stored[few] / 255, name, 3), hardware, 0) / len(images[few])

    names = spec.final.corruptions.names if spec.final.corruptions and not materials.official else ()
    return Prices(
        forward=_time(partial(model, images), hardware, 0.7) / len(images),
        gradient=_time(partial(gradient, images[few]), hardware, 0.5) / len(images[few]),
        corrupt={name: generating(name) for name in names},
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
