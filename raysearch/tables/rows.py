"""Rows on their way into typed tables."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raysearch.spec import Configuration, Spec
from raysearch.spec.configuration import show
from raysearch.store.analysis_schemas import ANALYSIS_TABLES
from raysearch.store.records import Score
from raysearch.store.schemas import BOOL, FLOAT, INT, TABLES, TEXT

ALL_TABLES = TABLES | ANALYSIS_TABLES
ALWAYS_SHOWN = ("augment", "train_epochs", "train_batch_size", "train_lr", "train_weight_decay")


def counts(correct: NDArray[np.bool_]) -> dict[str, Any]:
    return {"correct": int(correct.sum()), "total": len(correct), "accuracy": float(correct.mean())}


def setting_columns(spec: Spec) -> dict[str, pa.DataType]:
    """A typed column for each augmentation parameter, and each recipe setting that is set or searched."""
    defaults = Configuration().settings
    shown = {*ALWAYS_SHOWN, *(axis.column for space in spec.spaces.values() for axis in space.axes)}
    kinds: dict[str, set[type]] = defaultdict(set)
    for example in spec.examples:
        for column, value in example.settings.items():
            kinds[column] |= set() if value is None else {type(value)}
            shown |= {column} if value != defaults.get(column) else set()
    types = {
        frozenset({bool}): BOOL,
        frozenset({int}): INT,
        frozenset({float}): FLOAT,
        frozenset({int, float}): FLOAT,
    }
    ordered = sorted(filter(shown.__contains__, kinds), key=lambda column: column.startswith("train_"))
    return {column: types.get(frozenset(kinds[column]), TEXT) for column in ordered}


class Rows:
    def __init__(self, spec: Spec) -> None:
        self._settings = setting_columns(spec)
        self._rows: dict[str, dict[tuple[Any, ...], dict[str, Any]]] = {name: {} for name in ALL_TABLES}

    def add(self, table: str, /, *parts: Mapping[str, Any], **more: Any) -> None:
        """A row whose key is already there, as when two families share a trial, appears once."""
        row = {column: value for part in (*parts, more) for column, value in part.items()}
        self._rows[table][tuple(map(row.get, ALL_TABLES[table].key))] = row

    def add_outcome(
        self, trial_id: str, split: str, measure: str, cell: str, correct: NDArray[np.bool_]
    ) -> None:
        key = {"trial_id": trial_id, "split": split, "measure": measure, "cell": cell}
        self.add("outcomes", key, total=len(correct), bits=np.packbits(correct).tobytes())

    def add_noise(self, trial_id: str, split: str, score: Score) -> None:
        self.add_outcome(trial_id, split, "clean", "", score.correct())
        for sigma in score.settings["sigmas"]:
            correct, share = score.correct(str(sigma)), score.details["top_class_share"][str(sigma)]
            self.add(
                "gaussian",
                counts(correct),
                trial_id=trial_id,
                split=split,
                sigma=sigma,
                top_class_share=share,
            )
            self.add_outcome(trial_id, split, "gaussian", str(sigma), correct)

    def extend(self, table: str, rows: Iterable[Mapping[str, Any]]) -> None:
        for row in rows:
            self.add(table, row)

    def table(self, name: str) -> pa.Table:
        declared, rows = ALL_TABLES[name], self._rows[name].values()
        columns = declared.columns | (self._settings if declared.has_settings else {}) | declared.columns
        arrays = [_array([row.get(column) for row in rows], kind) for column, kind in columns.items()]
        return pa.table(arrays, schema=pa.schema(columns, metadata={"key": ",".join(declared.key)}))


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if kind == TEXT:  # A user's own parameter may be a number in one configuration and a word in the next.
        values = [
            show(value) if isinstance(value, int | float) and value == value else value for value in values
        ]
    return pa.array(values, kind, from_pandas=True)
