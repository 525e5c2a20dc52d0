"""Parquet as Hugging Face lays it out, on a disk or at a URI."""

import json
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from raysearch.data.index import (
    LABEL_COLUMNS,
    SPLIT_NAMES,
    ImageIndex,
    distinct,
    find_column,
    group_column,
    some,
    split_named,
)
from raysearch.data.sources.folders import is_clutter
from raysearch.data.sources.shards import Shard, Shards, file_system
from raysearch.errors import InputError


@dataclass
class _Part:
    """One file's columns. An image without a label has None."""

    shard: Shard
    labels: list[str | None]
    splits: list[str]
    groups: list[str]
    classes: tuple[str, ...] | None


def found_in(folder: Path) -> bool:
    paths = (path for depth in range(3) for path in folder.glob("*/" * depth + "*.parquet"))
    return any(_holds_data(path.relative_to(folder).as_posix()) for path in paths)


def locate(source: str) -> tuple[fs.FileSystem, fs.FileInfo]:
    address = re.sub(r"(?<=://)[^/]*@", "", source)  # without any keys
    try:
        system, path = file_system(source)
        info = system.get_file_info(path)
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"data.source: {address} cannot be opened: {error}".replace(source, address)
        ) from None
    if info.type == fs.FileType.NotFound:
        raise InputError(f"data.source: {address} does not exist.")
    return system, info


def read(source: str, group_by: str | None) -> ImageIndex:
    system, root = locate(source)
    parts: list[_Part] = []
    skipped = []
    for info, split in _files(system, root):
        part = _read_part(source, system, info, split, group_by) if split else None
        # Hugging Face gives the label -1 to test images whose labels are secret.
        if part is None or set(part.labels) <= {None}:
            skipped.append(info.base_name)
        elif None in part.labels:
            raise InputError(
                f"{info.path} row {part.labels.index(None)} has no label. Add it, or drop the row."
            )
        elif parts and part.classes != parts[0].classes:
            raise InputError(
                f"{parts[0].shard.path} and {info.path} list different classes. Make them agree."
            )
        else:
            parts.append(part)
    index = ImageIndex.of(
        Shards([part.shard for part in parts]),
        [str(label) for part in parts for label in part.labels],
        [split for part in parts for split in part.splits],
        [group for part in parts for group in part.groups] if group_by else None,
        parts[0].classes if parts else None,
    )
    if skipped:
        index.warnings.append(f"Left out, as unlabelled or in no split: {some(skipped)}.")
    return index


def _holds_data(name: str) -> bool:
    path = PurePosixPath(name)
    return path.suffix == ".parquet" and path.stem != "metadata" and not any(map(is_clutter, path.parts))


def _files(system: fs.FileSystem, root: fs.FileInfo) -> list[tuple[fs.FileInfo, str | None]]:
    """Each file with the split that its name or folder gives. If none gives one, all are `train`."""
    if root.is_file:
        return [(root, "train")]
    listed = system.get_file_info(fs.FileSelector(root.path, recursive=True))
    named = {info.path.removeprefix(root.path).lstrip("/"): info for info in listed if info.is_file}
    splits = {}
    for name in sorted(filter(_holds_data, named)):
        words = reversed(re.findall("[a-z]+", name.lower()))
        splits[name] = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)
    if not splits:
        raise InputError(f"data.source: {root.path} has no .parquet files. Only Parquet is read from a URI.")
    if not any(splits.values()):
        return [(named[name], "train") for name in splits]
    homes = sorted({str(PurePosixPath(name).parent) for name, split in splits.items() if split == "train"})
    if len({home.partition("/")[0] for home in homes}) > 1:
        raise InputError(f"data.source: {root.path} holds several data sets, in {some(homes)}. Name one.")
    return [(named[name], split) for name, split in splits.items()]


def _read_part(
    source: str, system: fs.FileSystem, info: fs.FileInfo, split: str, group_by: str | None
) -> _Part:
    try:
        with system.open_input_file(info.path) as file:
            table = pq.ParquetFile(file)
            schema = table.schema_arrow
            image = next((field.name for field in schema if _is_image(field.type)), None)
            label = find_column(schema.names, LABEL_COLUMNS)
            if image is None or label is None:
                raise InputError(
                    f"{info.path} needs a column of encoded images (binary, or a struct with `bytes`) and a "
                    f"column `label`. It has {some([f'{each.name} ({each.type})' for each in schema], 12)}."
                )
            wanted = (
                label,
                find_column(schema.names, ["split"]),
                group_column(schema.names, group_by, info.path),
            )
            labels, splits, groups = (_column(table, position) for position in wanted)
    except pa.ArrowException as error:
        raise InputError(f"{info.path} cannot be read as Parquet: {error}") from error
    if None in groups:
        raise InputError(f"{info.path} row {groups.index(None)} has no {group_by}. Add it, or drop the row.")
    classes = _class_names(schema, schema.names[label])
    return _Part(
        Shard(source, info.path, image, len(labels), (info.size, info.mtime_ns)),
        [_label_name(value, classes, info.path) for value in labels],
        [split_named(str(value), info.path) for value in splits] or [split] * len(labels),
        [str(value) for value in groups],
        classes,
    )


def _column(table: pq.ParquetFile, position: int | None) -> list[Any]:
    return [] if position is None else table.read([table.schema_arrow.names[position]]).column(0).to_pylist()


def _is_image(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" for field in kind)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _class_names(schema: pa.Schema, column: str) -> tuple[str, ...] | None:
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    names = metadata.get("info", {}).get("features", {}).get(column, {}).get("names")
    return distinct(names) if names else None


def _label_name(value: Any, classes: tuple[str, ...] | None, where: str) -> str | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or value == "" or (classes and value == -1):
        return None
    if classes and isinstance(value, int) and 0 <= value < len(classes):
        return classes[value]
    if value in classes if classes else isinstance(value, int | str):
        return str(value)
    valid = f"a number below {len(classes)}" if classes else "one name or whole number"
    raise InputError(f"{where}: the label {value!r} should be {valid}.")
