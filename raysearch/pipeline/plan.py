"""What a run would do."""

from dataclasses import dataclass, field, replace
from typing import Any

from raysearch.data.index import DataAbsent
from raysearch.data.preview import SPLITS, Preview
from raysearch.measure.context import RunContext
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
from raysearch.store.manifest import Manifest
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
        preview = preflight.before_plan(spec, folder, whole=whole, download=thorough)
    except DataAbsent as absence:
        if whole:
            raise
        for model in spec.trained_models:
            task_runtime(spec.task).check_name(model)
        return replace(_fresh_plan(spec), warnings=(f"The data is not checked: {absence}",))
    if spec.spaces and spec.selection.max_latency:  # Only timing the models tells which are trained.
        context, manifest = preflight.gather(spec, folder, download_corruptions=False)
        plan = _resumed_plan(state_with_profiles(context, manifest))
    elif earlier:
        manifest = describe(spec, preview.stand_in)
        manifest.profiles = earlier.profiles
        manifest.decisions = earlier.decisions
        if spec.has_original and manifest.files[ORIGINAL] == earlier.files.get(ORIGINAL):  # Z may need it.
            manifest.references = {name: key for name, key in earlier.references.items() if name == ORIGINAL}
        plan = _resumed_plan(RunState(spec, manifest, folder))
    else:
        plan = _fresh_plan(spec)

    interfaces = read_interfaces(spec, read_descriptions(spec), download=thorough)
    models = interface_lines(spec, preview.stand_in, interfaces, download=thorough)
    if earlier:
        models |= {name: line for name, line in earlier.interfaces.items() if models.get(name) == NOT_READ}
    return replace(plan, data=_summary(spec, preview), warnings=preview.stand_in.warnings, models=models)


def state_with_profiles(context: RunContext, manifest: Manifest) -> RunState:
    """The state that a run would begin in. Models that the folder's last run timed are not timed again."""
    if earlier := earlier_manifest(context.folder):
        manifest.profiles = earlier.profiles
        manifest.decisions = earlier.decisions
    add_profiles(context, manifest)
    return RunState(context.spec, manifest, context.folder)


def _summary(spec: Spec, preview: Preview) -> DataSummary:
    unused = set(SPLITS) - set(spec.used_splits)
    shown = [split for split in preview.counts if split not in unused]
    return DataSummary(
        classes=preview.stand_in.classes,
        shape=preview.stand_in.shape,
        sizes={split: preview.sizes[split] for split in shown},
        counts={split: preview.counts[split] for split in shown},
        unopened=preview.unopened,
    )


def _resumed_plan(state: RunState) -> Plan:
    trials = {}
    for name, trial in state.entries():
        if trial.trial_id in trials:  # Two families share it.
            continue
        record = state.record(trial)
        trials[trial.trial_id] = {
            "family": name,
            "label": state.spec.label(trial.configuration),
            "seed": trial.seed,
            "status": record.status if record else "pending",
            "done": state.is_done(trial),
            "trial_id": trial.trial_id,
            "config_id": trial.config_id,
            "settings": trial.configuration.settings,
        }
    families = state.families.values()
    waiting = [family.name for family in families if family.is_waiting and not family.is_guided]
    guided = {family.name: family.unproposed for family in families if family.is_guided and family.unproposed}
    return Plan([*trials.values(), *_pending(state.spec, waiting)], guided, sorted(state.records.damaged))


def _fresh_plan(spec: Spec) -> Plan:
    guided = {family: spec.budget(family) for family in spec.spaces if spec.is_guided(family)}
    return Plan(_pending(spec, [family for family in spec.spaces if family not in guided]), guided)


def _pending(spec: Spec, families: list[str]) -> list[dict[str, Any]]:
    """The trials of these grids, without their ids. Each is listed once, in the first family that has it."""
    trials = []
    listed = set()
    for family in families:
        space = spec.spaces[family]
        for configuration in map(space.at, space.points()):
            label = spec.label(configuration)
            settings = configuration.settings
            seeds = spec.seeds
            if space.base:
                label = f"the pick of {space.base.family}"
                changes = spec.label(configuration, space.inherited)
                if changes != BASELINE:
                    label += f" with {changes}"
                settings = {name: value for name, value in settings.items() if name != "model"}
            elif repr(configuration) in listed:
                continue
            else:
                listed.add(repr(configuration))
                if not configuration.depends_on_seed:
                    seeds = seeds[:1]
            row = {"family": family, "label": label, "status": "pending", "done": False}
            row |= {"trial_id": None, "config_id": None, "settings": settings}
            trials += [row | {"seed": seed} for seed in seeds]
    return trials
