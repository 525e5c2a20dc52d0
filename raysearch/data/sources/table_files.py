"""Read CSV, JSON Lines and Parquet files into a `Table` of text cells."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from raysearch.data.index import distinct, some
from raysearch.errors import InputError

SEPARATORS = ",;\t|"
TITLE_LINES = 20
"""How far down the header may be."""
MAX_BYTES = 2**30


@dataclass(frozen=True)
class Table:
    """A file's rows and columns as text, with each row's place in the file for error messages."""

    path: str
    header: list[str]
    columns: list[list[str]]
    """An empty cell is the empty text."""
    numbers: Sequence[int]
    """Where each row is in the file, counted in `unit`s."""
    unit: str = "line"

    @classmethod
    def of(cls, path: str, columns: Mapping[str, list[Any]], numbers: Sequence[int], unit: str) -> "Table":
        return cls(
            path, list(columns), [list(map(_text, cells)) for cells in columns.values()], numbers, unit
        )

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.numbers[row]}"

    def find(self, wanted: Iterable[str]) -> int | None:
        """The position of the first of these headings that the table has."""
        return find_column(self.header, wanted)

    def named(self, heading: str, setting: str) -> int:
        if (position := self.find([heading])) is None:
            raise InputError(f"{setting}: {self.path} has no column {heading!r}, only {self.headings}.")
        return position

    @property
    def headings(self) -> str:
        return some([heading[:40] for heading in self.header if heading], 20) or "empty ones"

    def filled(self, position: int) -> list[str]:
        """Return a column's cells. Raise `InputError` unless each holds exactly one line of text."""
        heading = self.header[position]
        cells = self.columns[position]
        for other, same in zip(self.header, self.columns, strict=True):
            if other == heading and same != cells:
                raise InputError(f"{self.path} has two different columns {heading!r}. Rename one.")
        for row, cell in enumerate(cells):
            if not cell:
                raise InputError(f"{self.where(row)}: {heading!r} is empty. Fill it in, or remove the row.")
            if "\n" in cell:
                raise InputError(
                    f"{self.where(row)}: a cell runs over several lines. Look for an unclosed quote."
                )
        return cells


def column_key(name: str) -> str:
    """Normalise a heading, so that `File Name`, `file_name` and `filename` compare equal."""
    return re.sub(r"[\s_-]", "", name).casefold()


def find_column(header: Sequence[str], wanted: Iterable[str]) -> int | None:
    keys = [column_key(heading) for heading in header]
    return next((keys.index(key) for key in map(column_key, wanted) if key and key in keys), None)


def read_csv(path: str, paths: Sequence[str], labels: Sequence[str]) -> Table:
    """Read a CSV file, detecting its separator and skipping any title lines.

    The header is the first line with a heading from both `paths` and `labels` or, failing that, from either.
    """
    text = _read_text(path)
    try:
        for enough in (all, any):
            for separator in SEPARATORS:
                rows = _rows(text, separator)
                for line, header in rows:
                    known = (find_column(header, wanted) is not None for wanted in (paths, labels))
                    if enough(known) and sum(map(bool, header)) > 1:
                        return _table_from_rows(
                            path, header, [(line, row) for line, row in rows if row != header]
                        )
                    if line >= TITLE_LINES:
                        break
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as CSV: {error}. Look for an unclosed quote.") from error
    first = text.lstrip().partition("\n")[0][:80]
    raise InputError(
        f"{path} needs a header with the columns `path` and `label`, but starts with {first!r}. "
        "Name other headings in data.columns."
    )


def read_json_lines(path: str) -> Table:
    records = {}
    for number, line in enumerate(_read_text(path).split("\n"), 1):
        if line.strip():
            try:
                records[number] = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{path}, line {number} is not JSON: {error}") from None
            if not isinstance(records[number], dict):
                raise InputError(
                    f'{path}, line {number} should be like {{"file_name": "1.jpg", "label": "cat"}}.'
                )
    header = dict.fromkeys(key for record in records.values() for key in record)
    if len(header) * len(records) > MAX_BYTES // 8:
        raise InputError(f"{path} has {len(header):,} different keys. Give every line the same few.")
    columns = {key: [record.get(key) for record in records.values()] for key in header}
    return Table.of(path, columns, list(records), "line")


def _read_text(path: str) -> str:
    if os.path.getsize(path) > MAX_BYTES:
        raise InputError(f"{path} is over 1 GB, the limit for a label table.")
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        kind = "UTF-8" if path.lower().endswith(".jsonl") else "CSV UTF-8"
        raise InputError(f"{path} is not UTF-8 text. Save it as {kind}.") from None


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _table_from_rows(path: str, header: list[str], rows: list[tuple[int, list[str]]]) -> Table:
    for line, row in rows:
        if any(row[len(header) :]):
            raise InputError(
                f"{path}, line {line} has more cells than the header. Quote text that holds the separator."
            )
    columns = [[row[at] if at < len(row) else "" for _, row in rows] for at in range(len(header))]
    return Table(path, header, columns, [line for line, _ in rows])


def _text(value: Any) -> str:
    """A typed cell as a CSV would have it. A list of one stands for its item."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def read_parquet_table(path: str) -> Table:
    try:
        with pq.ParquetFile(path) as file:
            return plain_columns(file, path)
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error


def plain_columns(file: pq.ParquetFile, path: str) -> Table:
    """Read the columns of a Parquet file that hold single numbers, booleans or strings."""
    names = [field.name for field in file.schema_arrow if _is_plain(field.type)]
    return Table.of(path, file.read(names).to_pydict(), range(file.metadata.num_rows), "row")


def class_names(schema: pa.Schema, column: str) -> tuple[str, ...] | None:
    """Return the class names that Hugging Face's metadata lists for a column of numbers, if any."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    names = metadata.get("info", {}).get("features", {}).get(column, {}).get("names")
    return distinct(names) if names else None


def _is_plain(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_plain(kind.value_type)
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return is_number or kind in (pa.string(), pa.large_string(), pa.string_view())
