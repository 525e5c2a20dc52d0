"""The columns of a Parquet file that hold single values, as a table of text."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from raysearch.data.index import distinct
from raysearch.data.sources.table_files import Table
from raysearch.errors import InputError


def read_parquet_table(path: str) -> Table:
    try:
        with pq.ParquetFile(path) as file:
            return plain_columns(file, path)
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error


def plain_columns(file: pq.ParquetFile, path: str) -> Table:
    names = [field.name for field in file.schema_arrow if _is_plain(field.type)]
    return Table.of(path, file.read(names).to_pydict(), range(file.metadata.num_rows), "row")


def class_names(schema: pa.Schema, column: str) -> tuple[str, ...] | None:
    """Those that Hugging Face lists for a column of numbers."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    names = metadata.get("info", {}).get("features", {}).get(column, {}).get("names")
    return distinct(names) if names else None


def _is_plain(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_plain(kind.value_type)
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return is_number or kind in (pa.string(), pa.large_string(), pa.string_view())
