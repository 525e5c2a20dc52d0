"""The Arrow schema and unique key of the search's tables. Each kind of evaluation declares its own.

Accuracies are fractions from 0 to 1.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from raysearch.spec.configuration import Cell, show
from raysearch.spec.metrics import trial_scores
from raysearch.store.matches import StoredMatches

TEXT, INT, FLOAT, BOOL, BYTES = pa.string(), pa.int64(), pa.float64(), pa.bool_(), pa.binary()
Columns = dict[str, pa.DataType]
TableRow = Mapping[str, Any]


@dataclass(frozen=True)
class TableSchema:
    """A table's typed columns, and those of them that identify a row."""

    key: tuple[str, ...]
    columns: Columns
    has_settings: bool = False
    """Whether the spec adds a column for each setting, such as `patch_gaussian_width`."""


def floats(*names: str) -> Columns:
    return dict.fromkeys(names, FLOAT)


COUNTS = {"correct": INT, "total": INT, "accuracy": FLOAT}
CONFIGURATION = {"family": TEXT, "config_id": TEXT, "label": TEXT}
"""`label` names a configuration for people: `W 16, σ 0.3`."""
EVALUATED = {
    "trial_id": TEXT,
    "family": TEXT,
    "config_id": TEXT,
    "seed": INT,
    "selected": BOOL,
    "reference": BOOL,
}
"""A model of the final stage. A reference has its name as `family`, and no `config_id` or `seed`."""
MODEL_COLUMNS = {
    "model": TEXT,
    "input_size": INT,
    "parameters": INT,
    "latency_ms": FLOAT,
    "latency_runtime": TEXT,
    "size_mb": FLOAT,
}
MODEL_KEY = ("family", "trial_id")


def search_schemas() -> dict[str, TableSchema]:
    """The tables of the trials and of the rule, which have a column for each metric."""
    scores = trial_scores()
    return {
        "trials": TableSchema(
            MODEL_KEY,
            {"trial_id": TEXT, **CONFIGURATION, "seed": INT, "status": TEXT, "split": TEXT, **floats(*scores)}
            | {"eligible": BOOL, "train_seconds": FLOAT, "device": TEXT, "precision": TEXT, "error": TEXT}
            | {"start_id": TEXT, "original_accuracy": FLOAT, "repeat": BOOL, "node": TEXT, **MODEL_COLUMNS},
            has_settings=True,
        ),
        "epochs": TableSchema(
            ("trial_id", "epoch"),
            {"trial_id": TEXT, "epoch": INT, **floats("loss", "lr", "seconds", "validation_accuracy")}
            | {"validation_images": INT},
        ),
        "starts": TableSchema(
            ("start_id",), {"start_id": TEXT, "seed": INT, "step": INT, "train_seconds": FLOAT}
        ),
        "selection": TableSchema(
            ("family",),
            {**CONFIGURATION, "min_clean_accuracy": FLOAT, "meets_minimum": BOOL, "overall": BOOL}
            | {"seeds": INT, **floats(*scores, *(f"{score}_std" for score in scores), "win_probability")}
            | MODEL_COLUMNS,
            has_settings=True,
        ),
        "configurations": TableSchema(
            ("family", "config_id"),
            {**CONFIGURATION, "seeds": INT, **floats(*scores), "outcome": TEXT}
            | floats(*(f"{score}_{end}" for score in scores for end in ("low", "high")))
            | floats("meets_minimum_probability", "win_probability")
            | MODEL_COLUMNS,
            has_settings=True,
        ),
        # Which images each model got right: `numpy.packbits` of `total` booleans, in the order of `labels`.
        # A detector has `matches` in place of `bits`. Where images are spread over the cells, bit i is of
        # image (`start` + i) % `pool`.
        "outcomes": TableSchema(
            ("trial_id", "split", "measure", "cell"),
            {"trial_id": TEXT, "split": TEXT, "measure": TEXT, "cell": TEXT, "total": INT, "bits": BYTES}
            | {"matches": BYTES, "start": INT, "pool": INT},
        ),
        "labels": TableSchema(
            ("split", "image"), {"split": TEXT, "image": INT, "label": INT, "path": TEXT, "group": INT}
        ),
    }


class TableBuilder:
    """Collects rows, and turns them into typed Arrow tables."""

    def __init__(self, schemas: Mapping[str, TableSchema], settings: Columns) -> None:
        """`settings` are the columns that the spec adds to the tables that show settings."""
        self._schemas = schemas
        self._settings = settings
        self._columns = {
            name: schema.columns | (settings if schema.has_settings else {}) | schema.columns
            for name, schema in schemas.items()
        }
        self._rows: dict[str, dict[tuple[Any, ...], dict[str, Any]]] = {name: {} for name in schemas}
        self._blocks: dict[str, list[pa.Table]] = {name: [] for name in schemas}

    def add(self, table: str, /, *parts: TableRow, **more: Any) -> None:
        """Values for a key that is already there, as when two families share a trial, join its row."""
        row = {column: value for part in (*parts, more) for column, value in part.items()}
        if undeclared := row.keys() - self._columns[table].keys():
            raise KeyError(f"The table `{table}` declares no column {', '.join(sorted(undeclared))}")
        key = tuple(row.get(column) for column in self._schemas[table].key)
        self._rows[table].setdefault(key, {}).update(row)

    def add_columns(self, table: str, /, **columns: Any) -> None:
        """Many new rows at once, for a table that is too long to fill row by row."""
        self._blocks[table].append(pa.table(columns, schema=pa.schema(self._columns[table])))

    def shown(self, settings: Mapping[str, Cell]) -> TableRow:
        """Those of a configuration's settings that have a column."""
        return {column: settings.get(column) for column in self._settings}

    def table(self, name: str) -> pa.Table:
        return pa.concat_tables(self.parts(name))

    def parts(self, name: str) -> Iterator[pa.Table]:
        """The table in order. Each row that has a detector's matches is a part, and is read in its turn."""
        rows = list(self._rows[name].values())
        if self.stored_matches(name):
            for row in rows:
                yield self._of_rows(name, [row | {"matches": row["matches"].read()}])
        else:
            yield pa.concat_tables([self._of_rows(name, rows), *self._blocks[name]])

    def frame(self, name: str) -> pd.DataFrame:
        """With a detector's matches as `StoredMatches`."""
        stored = self.stored_matches(name)
        if not stored:
            return self.table(name).to_pandas()
        rows = [row | {"matches": None} for row in self._rows[name].values()]
        return self._of_rows(name, rows).to_pandas().assign(matches=stored)

    def stored_matches(self, name: str) -> list[StoredMatches]:
        return [row["matches"] for row in self._rows[name].values() if "matches" in row]

    def _of_rows(self, name: str, rows: Sequence[TableRow]) -> pa.Table:
        columns = self._columns[name]
        arrays = [_array([row.get(column) for row in rows], kind) for column, kind in columns.items()]
        metadata = {"key": ",".join(self._schemas[name].key)}
        return pa.table(arrays, schema=pa.schema(columns, metadata=metadata))


def _is_number(value: Any) -> bool:
    """NaN stands for a missing value."""
    return isinstance(value, int) or (isinstance(value, float) and not math.isnan(value))


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if kind == TEXT:  # A user's own parameter may be a number in one configuration and a word in the next.
        values = [show(value) if _is_number(value) else value for value in values]
    if kind == FLOAT:  # pyarrow refuses to round a whole number above 2**53.
        values = [float(value) if type(value) is int else value for value in values]
    return pa.array(values, kind, from_pandas=True)
