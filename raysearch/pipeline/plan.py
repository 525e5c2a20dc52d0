"""What a run would do."""

from dataclasses import dataclass, field, replace
from typing import Any

from raysearch.data.index import DataAbsent
from raysearch.data.preview import SPLITS
from raysearch.pipeline import preflight
from raysearch.pipeline.preflight.manifest import describe
from raysearch.pipeline.preflight.settings import check_named_things
from raysearch.results.run_state import RunState
from raysearch.spec import Spec
from raysearch.store.folder import Folder
from raysearch.store.run import earlier_manifest
from raysearch.tasks.runtime import task_runtime


@dataclass(frozen=True)
class DataSummary:
    """The data's classes and sizes, as `plan` prints them."""

    classes: tuple[str, ...]
    shape: tuple[int, int, int]
    sizes: dict[str, int]
    """The images in each split, and in each `shifted/NAME`."""
    counts: dict[str, list[int]]
    """The same for each class or, for detection, its objects."""
    unopened: int
    """How many images were left for the run to check."""


@dataclass(frozen=True)
class Plan:
    """The trials of a spec, and which of them are done."""

    trials: list[dict[str, Any]]
    """Each known trial's family, label, seed, status and settings; its ids too once the run exists."""
    guided: dict[str, int]
    """For each guided family, how many more configurations Optuna will choose."""
    damaged: list[str] = field(default_factory=list)
    data: DataSummary | None = None
    """None if the data is not on this machine yet."""
    warnings: tuple[str, ...] = ()


def make_plan(spec: Spec, folder: Folder, *, thorough: bool = False) -> Plan:
    """With `thorough`, the data is downloaded if need be, and every image is opened.

    They are opened too if there are records to compare with, since ids need the data's fingerprint.
    """
    check_named_things(spec)
    has_records = earlier_manifest(folder) is not None and bool(spec.spaces)
    whole = has_records or thorough
    try:
        seen = preflight.before_plan(spec, whole=whole, download=thorough)
    except DataAbsent as absence:
        if whole:
            raise
        for model in spec.trained_models:
            task_runtime(spec.task).check_name(model)
        return replace(_fresh_plan(spec), warnings=(f"The data is not checked: {absence}",))
    if has_records:
        plan = _resumed_plan(RunState(spec, describe(spec, seen.stand_in), folder))
    else:
        plan = _fresh_plan(spec)
    unused = set(SPLITS) - set(spec.used_splits)
    counts = {split: own for split, own in seen.counts.items() if split not in unused}
    sizes = {split: seen.sizes[split] for split in counts}
    summary = DataSummary(seen.stand_in.classes, seen.stand_in.shape, sizes, counts, seen.unopened)
    return replace(plan, data=summary, warnings=seen.stand_in.warnings)


def _resumed_plan(state: RunState) -> Plan:
    spec, trials = state.spec, []
    for family, trial in state.entries():
        record = state.record(trial)
        row = {"family": family, "label": spec.label(trial.configuration), "seed": trial.seed}
        row |= {"status": record.status if record else "pending", "done": state.is_done(trial)}
        row |= {"trial_id": trial.trial_id, "config_id": trial.config_id}
        trials.append(row | {"settings": trial.configuration.settings})
    guided = {family: count for family in spec.spaces if (count := state.unproposed(family))}
    return Plan(trials, guided, sorted(state.records.damaged))


def _fresh_plan(spec: Spec) -> Plan:
    trials = [
        {
            "family": family,
            "label": spec.label(configuration),
            "seed": seed,
            "status": "pending",
            "done": False,
        }
        | {"trial_id": None, "config_id": None, "settings": configuration.settings}
        for family, space in spec.spaces.items()
        if not spec.is_guided(family)
        for configuration in map(space.at, space.points())
        for seed in spec.seeds
    ]
    return Plan(trials, {family: spec.budget(family) for family in spec.spaces if spec.is_guided(family)})
