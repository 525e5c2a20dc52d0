"""Every table of `results/`: its columns, and its rows from the records."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow as pa

from raysearch.evaluation import answer_tables
from raysearch.evaluation.base import Measured, add_summary
from raysearch.evaluation.models import DATA_ALONE, ListedModel
from raysearch.evaluation.outcomes import outcome_columns
from raysearch.evaluation.plan import KINDS
from raysearch.results.finalists import former_finalists
from raysearch.results.run_state import RunState
from raysearch.selection.rule import KEY, select_so_far
from raysearch.selection.trial_table import in_table_order
from raysearch.selection.uncertainty import bootstrap_configurations
from raysearch.spec import Configuration, Spec
from raysearch.store.manifest import Profile
from raysearch.store.schemas import (
    BOOL,
    EVALUATED,
    FLOAT,
    INT,
    MODEL_COLUMNS,
    MODEL_KEY,
    TEXT,
    Columns,
    TableBuilder,
    TableSchema,
    search_schemas,
)

ALWAYS_SHOWN = ("augment", "train_epochs", "train_batch_size", "train_lr", "train_weight_decay")


def tables_and_bootstrap(state: RunState) -> tuple[TableBuilder, pd.DataFrame]:
    """The tables, and the bootstrap behind `configurations`, which the report needs too."""
    tables = TableBuilder(table_schemas(), setting_columns(state.spec, state.manifest.data.shape))
    _add_trials(tables, state)
    _add_epochs(tables, state)
    _add_starts(tables, state)
    _add_labels(tables, state)
    _add_evaluations(tables, state)
    return tables, _add_selection(tables, state)


def trials_table(state: RunState) -> pa.Table:
    """`trials` alone, without the cost of the rest."""
    tables = TableBuilder(table_schemas(), setting_columns(state.spec, state.manifest.data.shape))
    _add_trials(tables, state)
    return tables.table("trials")


def _add_trials(tables: TableBuilder, state: RunState) -> None:
    for entry, row in state.rows():
        configuration = entry.trial.configuration
        tables.add("trials", tables.shown(configuration.settings), row, _model_columns(state, configuration))


def _model_columns(state: RunState, configuration: Configuration) -> dict[str, Any]:
    columns = _profile_columns(state.manifest.profile(configuration))
    return columns | {"model": configuration.settings["model"]}


def _profile_columns(profile: Profile | None) -> dict[str, Any]:
    if profile is None:
        return {}
    columns = profile.model_dump(include=set(MODEL_COLUMNS))
    if profile.latency_ms is not None:
        columns["latency_runtime"] = profile.runtime
    return columns


def _reference_columns(state: RunState, model: ListedModel) -> dict[str, Any]:
    columns = _profile_columns(state.manifest.profiles.get(model.evaluated.key))
    source = state.spec.finished_models.get(model.evaluated.reference or "")
    if source and source.is_onnx and "latency_runtime" in columns:  # Format 3 did not record this.
        columns["latency_runtime"] = "onnxruntime"
    return columns | {"model": model.label}


def _add_epochs(tables: TableBuilder, state: RunState) -> None:
    """Of the trials that have ended, and of the trials and shared starts that are training."""
    records = filter(None, (state.record(entry.trial) for entry in state.entries()))
    histories = {record.trial_id: record.epochs for record in records}
    for task_id in state.records.running_task_ids():
        histories[task_id] = state.records.epochs_so_far(task_id)
    for trial_id, epochs in histories.items():
        for epoch in epochs:
            tables.add("epochs", epoch.model_dump(exclude={"accuracy"}), trial_id=trial_id)


def _add_starts(tables: TableBuilder, state: RunState) -> None:
    for entry, _ in state.rows():
        if start := state.starts.of(entry.trial):
            record = state.records.start(start.start_id)
            row = {"start_id": start.start_id, "seed": start.plain.seed, "step": start.step}
            tables.add("starts", row, train_seconds=record.seconds if record else None)


def _add_labels(tables: TableBuilder, state: RunState) -> None:
    for split in state.plan.labelled_splits:
        labels = state.labels(split)
        if labels is None:
            continue
        paths = state.paths(split)
        groups = state.groups(split)
        for image, label in enumerate(labels):
            row = {"path": paths[image] if paths else None, "group": groups[image] if groups else None}
            tables.add("labels", row, split=split, image=image, label=label)


def _add_evaluations(tables: TableBuilder, state: RunState) -> None:
    results = list(_measured(state))
    for evaluation, model, scores in results:
        for split, measure, cell, correct, window in evaluation.outcomes(scores):
            key = {"trial_id": model.columns["trial_id"], "split": split, "measure": measure, "cell": cell}
            tables.add("outcomes", key, outcome_columns(correct), window._asdict() if window else {})
    for kind in KINDS.values():
        kind.add_rows(tables, [result for result in results if type(result.evaluation) is kind], state)
    tested = [result.model for result in results if result.evaluation == state.plan.clean_test]
    for model in tested:
        if not model.is_finalist:
            continue
        if configuration := model.evaluated.configuration:
            add_summary(tables, model, **_model_columns(state, configuration))
        else:
            add_summary(tables, model, **_reference_columns(state, model))
    answer_tables.add_rows(tables, results, state)


def _measured(state: RunState) -> Iterator[Measured]:
    """Every finished evaluation: the search's of each trial, and then the final stage's."""
    for entry, row in state.rows():
        if evaluated := state.evaluated_model(entry.trial):
            trial = ListedModel(evaluated, {key: row[key] for key in ("trial_id", "family")}, row["label"])
            for evaluation in state.plan.for_selection:
                if scores := state.scores(evaluated, evaluation):
                    yield Measured(evaluation, trial, scores)
    if state.original and (scores := state.scores(state.original.evaluated, state.plan.clean_and_gaussian)):
        yield Measured(state.plan.clean_and_gaussian, state.original, scores)
    for model in (DATA_ALONE, *state.finalists(), *former_finalists(state)):
        for evaluation in state.plan.for_final_stage:
            if evaluation.applies_to(model) and (scores := state.scores(model.evaluated, evaluation)):
                yield Measured(evaluation, model, scores)


def _add_selection(tables: TableBuilder, state: RunState) -> pd.DataFrame:
    settings = state.spec.selection
    trials, outcomes, labels = map(tables.frame, ("trials", "outcomes", "labels"))
    bootstrapped = bootstrap_configurations(trials, outcomes, labels, settings)
    for row in in_table_order(bootstrapped, "configurations", trials).to_dict("records"):
        tables.add("configurations", row)
    for family in state.families.values():
        for config_id, configuration in family.too_slow.items():
            row = {"family": family.name, "config_id": config_id, "label": state.spec.label(configuration)}
            row |= tables.shown(configuration.settings)
            tables.add("configurations", row, _model_columns(state, configuration), outcome="too_slow")
    picks = select_so_far(trials, settings).drop(columns="win_probability")
    for row in picks.merge(bootstrapped[[*KEY, "win_probability"]], on=KEY, how="left").to_dict("records"):
        tables.add("selection", row)
    return bootstrapped


def table_schemas() -> dict[str, TableSchema]:
    declared = [column for kind in KINDS.values() for column in kind.summary_columns.items()]
    declared += answer_tables.SUMMARY_COLUMNS.items()
    text_first = dict(sorted(declared, key=lambda column: column[1] != TEXT))
    summary = TableSchema(
        MODEL_KEY, {**EVALUATED, "label": TEXT, **text_first, **MODEL_COLUMNS}, has_settings=True
    )
    evaluated = {name: schema for kind in KINDS.values() for name, schema in kind.tables.items()}
    return search_schemas() | {"summary": summary} | evaluated | answer_tables.TABLES


def setting_columns(spec: Spec, shape: tuple[int, int, int]) -> Columns:
    """A column for each augmentation parameter, and each recipe setting in use."""
    defaults = Configuration(model=spec.model).settings
    shown = {*ALWAYS_SHOWN, *(axis.column for space in spec.spaces.values() for axis in space.axes)}
    kinds: dict[str, set[type]] = {}
    for example in spec.examples:
        for column, value in example.in_pixels(min(shape[1:])).settings.items():
            seen = kinds.setdefault(column, set())
            if value is not None:
                seen.add(type(value))
            if value != defaults.get(column):
                shown.add(column)
    types = {
        frozenset({bool}): BOOL,
        frozenset({int}): INT,
        frozenset({float}): FLOAT,
        frozenset({int, float}): FLOAT,
    }
    shown -= set(MODEL_COLUMNS)
    ordered = [column for column in kinds if column in shown]
    ordered.sort(key=lambda column: column.startswith("train_"))  # The augmentations' parameters come first.
    return {column: types.get(frozenset(kinds[column]), TEXT) for column in ordered}
