"""Rows on their way into typed tables."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from raysearch.spec.configuration import Cell, show
from raysearch.store.schemas import FLOAT, TEXT, Columns, TableSchema

TableRow = Mapping[str, Any]


class TableBuilder:
    def __init__(self, schemas: Mapping[str, TableSchema], settings: Columns) -> None:
        """`settings` are the columns that the spec adds to the tables that show settings."""
        self._schemas, self._settings = schemas, settings
        self._columns = {
            name: schema.columns | (settings if schema.has_settings else {}) | schema.columns
            for name, schema in schemas.items()
        }
        self._rows: dict[str, dict[tuple[Any, ...], dict[str, Any]]] = {name: {} for name in schemas}

    def add(self, table: str, /, *parts: TableRow, **more: Any) -> None:
        """Values for a key that is already there, as when two families share a trial, join its row."""
        row = {column: value for part in (*parts, more) for column, value in part.items()}
        if undeclared := row.keys() - self._columns[table].keys():
            raise KeyError(f"The table `{table}` declares no column {', '.join(sorted(undeclared))}")
        self._rows[table].setdefault(tuple(map(row.get, self._schemas[table].key)), {}).update(row)

    def shown(self, settings: Mapping[str, Cell]) -> TableRow:
        """Those of a configuration's settings that have a column."""
        return {column: settings.get(column) for column in self._settings}

    def table(self, name: str) -> pa.Table:
        columns, rows = self._columns[name], self._rows[name].values()
        arrays = [_array([row.get(column) for row in rows], kind) for column, kind in columns.items()]
        key = ",".join(self._schemas[name].key)
        return pa.table(arrays, schema=pa.schema(columns, metadata={"key": key}))


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if kind == TEXT:  # A user's own parameter may be a number in one configuration and a word in the next.
        values = [
            show(value) if isinstance(value, int | float) and value == value else value for value in values
        ]
    if kind == FLOAT:  # pyarrow refuses to round a whole number above 2**53.
        values = [float(value) if type(value) is int else value for value in values]
    return pa.array(values, kind, from_pandas=True)
