"""What a run would do."""

from dataclasses import dataclass, field, replace
from typing import Any

from raysearch.data.index import DataAbsent
from raysearch.data.preview import SPLITS
from raysearch.pipeline import preflight
from raysearch.pipeline.destination import check_edition_of_run
from raysearch.pipeline.preflight.interfaces import NOT_READ, interface_lines, read_interfaces
from raysearch.pipeline.preflight.manifest import describe
from raysearch.pipeline.preflight.profiles import add_profiles
from raysearch.pipeline.preflight.settings import check_named_things
from raysearch.results.run_state import RunState
from raysearch.spec import BASELINE, ORIGINAL, Spec
from raysearch.store.description import read_descriptions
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
    models: dict[str, str] = field(default_factory=dict)
    """For each model, a line on what it takes and gives."""


def make_plan(spec: Spec, folder: Folder, *, thorough: bool = False) -> Plan:
    """With `thorough`, the data is downloaded if need be, and every image is opened.

    They are opened too if there are records to compare with, since ids need the data's fingerprint.
    """
    check_edition_of_run(spec, folder)
    check_named_things(spec)
    earlier = earlier_manifest(folder) if spec.spaces else None
    whole = earlier is not None or thorough
    try:
        seen = preflight.before_plan(spec, folder, whole=whole, download=thorough)
    except DataAbsent as absence:
        if whole:
            raise
        for model in spec.trained_models:
            task_runtime(spec.task).check_name(model)
        return replace(_fresh_plan(spec), warnings=(f"The data is not checked: {absence}",))
    if spec.spaces and spec.selection.max_latency:  # Only timing the models tells which are trained.
        context, manifest = preflight.gather(spec, folder, download_corruptions=False)
        manifest.profiles = earlier.profiles if earlier else {}
        add_profiles(context, manifest)
        plan = _resumed_plan(RunState(spec, manifest, folder))
    elif earlier:
        manifest = describe(spec, seen.stand_in)
        manifest.profiles = earlier.profiles
        if spec.has_original and manifest.files[ORIGINAL] == earlier.files.get(ORIGINAL):  # Z may need it.
            manifest.references = {name: key for name, key in earlier.references.items() if name == ORIGINAL}
        plan = _resumed_plan(RunState(spec, manifest, folder))
    else:
        plan = _fresh_plan(spec)
    unused = set(SPLITS) - set(spec.used_splits)
    counts = {split: own for split, own in seen.counts.items() if split not in unused}
    sizes = {split: seen.sizes[split] for split in counts}
    summary = DataSummary(seen.stand_in.classes, seen.stand_in.shape, sizes, counts, seen.unopened)
    interfaces = read_interfaces(spec, read_descriptions(spec), download=thorough)
    models = interface_lines(spec, seen.stand_in, interfaces, download=thorough)
    if earlier:
        models |= {name: line for name, line in earlier.interfaces.items() if models.get(name) == NOT_READ}
    return replace(plan, data=summary, warnings=seen.stand_in.warnings, models=models)


def _resumed_plan(state: RunState) -> Plan:
    spec, trials, listed = state.spec, [], set()
    for family, trial in state.entries():
        if trial.trial_id in listed:  # Two families share it.
            continue
        listed.add(trial.trial_id)
        record = state.record(trial)
        row = {"family": family, "label": spec.label(trial.configuration), "seed": trial.seed}
        row |= {"status": record.status if record else "pending", "done": state.is_done(trial)}
        row |= {"trial_id": trial.trial_id, "config_id": trial.config_id}
        trials.append(row | {"settings": trial.configuration.settings})
    waiting = [family for family in spec.spaces if state.is_waiting(family) and not spec.is_guided(family)]
    guided = {
        family: count for family in filter(spec.is_guided, spec.spaces) if (count := state.unproposed(family))
    }
    return Plan(trials + _pending(spec, waiting), guided, sorted(state.records.damaged))


def _fresh_plan(spec: Spec) -> Plan:
    guided = {family: spec.budget(family) for family in spec.spaces if spec.is_guided(family)}
    return Plan(_pending(spec, [family for family in spec.spaces if family not in guided]), guided)


def _pending(spec: Spec, families: list[str]) -> list[dict[str, Any]]:
    """The trials of these grids, without their ids. Each is listed once, in the first family that has it."""
    trials, listed = [], set()
    for family in families:
        space = spec.spaces[family]
        for configuration in map(space.at, space.points()):
            label, settings = spec.label(configuration), configuration.settings
            seeds = spec.seeds
            if space.base:
                own = spec.label(configuration, space.inherited)
                label = f"the pick of {space.base.family}" + ("" if own == BASELINE else f" with {own}")
                settings = {name: value for name, value in settings.items() if name != "model"}
            elif repr(configuration) in listed:
                continue
            else:
                listed.add(repr(configuration))
                seeds = seeds if configuration.depends_on_seed else seeds[:1]
            row = {"family": family, "label": label, "status": "pending", "done": False}
            row |= {"trial_id": None, "config_id": None, "settings": settings}
            trials += [row | {"seed": seed} for seed in seeds]
    return trials
