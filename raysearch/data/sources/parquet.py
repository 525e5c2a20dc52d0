"""Read Parquet files in Hugging Face's layout, on a disk or at a URI. They hold images or images' paths."""

import os
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from raysearch.data.index import SPLIT_NAMES, ImageIndex, some
from raysearch.data.sources.columns import (
    PATH_COLUMNS,
    find_labels,
    find_split,
    label_headings,
    labels_of,
    splits_of,
    table_groups,
)
from raysearch.data.sources.listing import is_system_file
from raysearch.data.sources.options import ReadOptions
from raysearch.data.sources.several_labels import ONE_CLASS, refuse_several_labels
from raysearch.data.sources.shards import Shard, Shards, file_system
from raysearch.data.sources.split_names import SplitNames, looks_like_split
from raysearch.data.sources.table import LabelledFiles, find_files, split_by_folders
from raysearch.data.sources.table_files import Table, class_names, find_column, plain_columns
from raysearch.errors import InputError


@dataclass
class _ParquetPart:
    """One file's columns. An image without a label has None."""

    table: Table
    images: Shard | list[str]
    """The column of encoded images, or each image's path."""
    labels: list[str | None]
    split: str
    """As the file's name gives it."""
    groups: list[str]
    classes: tuple[str, ...] | None
    used: list[str]
    """The headings that are known not to be the split."""


def found_in(folder: Path) -> bool:
    paths = (path for depth in range(3) for path in folder.glob("*/" * depth + "*.parquet"))
    return any(_holds_data(path.relative_to(folder).as_posix()) for path in paths)


def locate(source: str) -> tuple[fs.FileSystem, fs.FileInfo]:
    try:
        system, path = file_system(source)
        info = system.get_file_info(path)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"data.source: {source} cannot be opened: {error}") from None
    if info.type == fs.FileType.NotFound:
        raise InputError(f"data.source: {source} does not exist.")
    return system, info


def read(source: str, options: ReadOptions) -> ImageIndex:
    system, root = locate(source)
    parts: list[_ParquetPart] = []
    skipped = []
    for info, split in _files(system, root, options):
        part = _read_part(source, system, info, split, options) if split else None
        # Hugging Face gives the label -1 to test images whose labels are secret.
        if part is None or set(part.labels) <= {None}:
            skipped.append(info.base_name)
        elif None in part.labels:
            raise InputError(
                f"{info.path} row {part.labels.index(None)} has no label. Add it, or drop the row."
            )
        elif parts and part.classes != parts[0].classes:
            raise InputError(
                f"{parts[0].table.path} and {info.path} list different classes. Make them agree."
            )
        else:
            parts.append(part)
            options.files_used.add(info.path)
    index = _index(source, parts, options)
    if skipped:
        index.warnings.append(f"Left out, as unlabelled or in no split: {some(skipped)}.")
    return index


def _index(source: str, parts: list[_ParquetPart], options: ReadOptions) -> ImageIndex:
    labels = [str(label) for part in parts for label in part.labels]
    groups = [group for part in parts for group in part.groups] or _infer_groups(parts, labels, options)
    classes = parts[0].classes if parts else None
    if classes is None:
        refuse_several_labels(labels, options, partial(_place_of_row, parts))
    splits, is_divided = _splits(parts, options)
    every_split = [split for part_splits in splits for split in part_splits]
    shards = [part.images for part in parts if isinstance(part.images, Shard)]
    if len(shards) == len(parts):
        if options.images:
            raise InputError(f"data.images: {source} holds its own images. Remove the setting.")
        if options.splits and not is_divided:
            raise InputError(
                "data.splits names no Parquet file. Name the split column in data.columns.split."
            )
        return ImageIndex.of(Shards(shards), labels, every_split, groups or None, classes)
    if shards:
        raise InputError(f"{shards[0].path} holds images, and other files only their paths. Make them agree.")
    if "://" in source:
        raise InputError(
            f"{parts[0].table.path} holds only paths, which are not read from a URI. Copy it here."
        )
    folder = Path(options.images or (source if os.path.isdir(source) else Path(source).parent))
    files = LabelledFiles([], labels, every_split, groups)
    for part, part_splits in zip(parts, splits, strict=True):
        assert isinstance(part.images, list)
        files.names += find_files(part.table, part.images, folder, part_splits)
    if not is_divided:
        split_by_folders(files, source, options)
    return files.index(folder, classes)


def _place_of_row(parts: list[_ParquetPart], row: int) -> str:
    """`row` counts through all the files."""
    for part in parts[:-1]:
        if row < len(part.labels):
            return part.table.where(row)
        row -= len(part.labels)
    return parts[-1].table.where(row)


def _shared_columns(parts: list[_ParquetPart]) -> Table:
    """The columns that every file has."""
    shared = [name for name in parts[0].table.header if all(name in part.table.header for part in parts)]
    cells = [
        [x for part in parts for x in part.table.columns[part.table.header.index(name)]] for name in shared
    ]
    return Table(parts[0].table.path, shared, cells, ())


def _infer_groups(parts: list[_ParquetPart], labels: list[str], options: ReadOptions) -> list[str]:
    if not parts:
        return []
    whole = _shared_columns(parts)
    used = [whole.find([name or ""]) for name in (*parts[0].used, options.columns.split or None)]
    return table_groups(whole, options, used, labels)


def _splits(parts: list[_ParquetPart], options: ReadOptions) -> tuple[list[list[str]], bool]:
    """Each file's splits, and whether any column or file name gives them."""
    if not parts:
        return [], True
    by_name = len({part.split for part in parts}) > 1
    # A file may hold one split only, so the column is looked for in all of them together.
    whole = _shared_columns(parts)
    position = find_split(whole, options, [whole.find([name]) for name in parts[0].used], is_divided=by_name)
    if position is not None:
        heading = whole.header[position]
    elif options.columns.split is False:
        heading = ""
    else:
        heading = "split"
    positions = [part.table.find([heading]) for part in parts]
    splits = [
        [part.split] * len(part.labels) if position is None else splits_of(part.table, position, options)
        for part, position in zip(parts, positions, strict=True)
    ]
    return splits, by_name or any(position is not None for position in positions)


def _holds_data(name: str) -> bool:
    path = PurePosixPath(name)
    return path.suffix == ".parquet" and path.stem != "metadata" and not any(map(is_system_file, path.parts))


def _files(
    system: fs.FileSystem, root: fs.FileInfo, options: ReadOptions
) -> list[tuple[fs.FileInfo, str | None]]:
    """Each file with the split that its name or folder gives. If none gives one, all are `train`."""
    if root.is_file:
        return [(root, "train")]
    listed = system.get_file_info(fs.FileSelector(root.path, recursive=True))
    named = {info.path.removeprefix(root.path).lstrip("/"): info for info in listed if info.is_file}
    names = sorted(filter(_holds_data, named))
    if not names:
        raise InputError(f"data.source: {root.path} has no .parquet files. Only Parquet is read from a URI.")
    splits = {name: _given_split(name, options) for name in names}
    if any(splits.values()):
        return [(named[name], split) for name, split in splits.items()]
    for name in names:
        words = reversed(re.findall("[a-z]+", name.lower()))
        usual = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)
        splits[name] = usual or SplitNames({}).within(name)
    unclear = [name for name, split in splits.items() if not split and looks_like_split(name)]
    if unclear and len(unclear) < len(names) and "test" not in splits.values() and not options.is_shifted:
        raise InputError(f"{some(unclear)} may be a split. Name each split's files in data.splits.")
    if not any(splits.values()):
        return [(named[name], "train") for name in splits]
    homes = sorted({str(PurePosixPath(name).parent) for name, split in splits.items() if split == "train"})
    if len({home.partition("/")[0] for home in homes}) > 1:
        raise InputError(f"data.source: {root.path} holds several data sets, in {some(homes)}. Name one.")
    return [(named[name], split) for name, split in splits.items()]


def _given_split(name: str, options: ReadOptions) -> str | None:
    """`data.splits` may give a file's folder, its name, or the start of that up to a hyphen."""
    for given, split in options.splits.items():
        if re.search(rf"(^|/){re.escape(given.rstrip('/'))}($|[-./])", name, re.IGNORECASE):
            return split
    return None


def _read_part(
    source: str, system: fs.FileSystem, info: fs.FileInfo, split: str, options: ReadOptions
) -> _ParquetPart:
    try:
        with system.open_input_file(info.path) as stream:
            file = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            schema = file.schema_arrow
            table = plain_columns(file, info.path)
            image = _image_column(schema, options)
            label = find_column(schema.names, label_headings(options))
            one_hot = find_labels(table, options) if label is None or _lists_classes(options) else []
            if image is None or (label is None and not one_hot):
                raise InputError(
                    f"{info.path} needs a column of encoded images (binary, or a struct with `bytes`) or of "
                    "paths, and a column `label`. "
                    f"It has {some([f'{field.name} ({field.type})' for field in schema], 12)}. "
                    "Name other headings in data.columns."
                )
            used = [table.header[position] for position in one_hot] or [schema.names[label]]
            classes = None if one_hot else class_names(schema, used[0])
            values = labels_of(table, one_hot) if one_hot else _column(file, used[0])
            groups = _groups(file, info.path, options.group_by)
            paths = _paths(file, image, info.path)
    except pa.ArrowException as error:
        raise InputError(f"{info.path} cannot be read as Parquet: {error}") from error
    return _ParquetPart(
        table,
        Shard(source, info.path, image, len(values), (info.size, info.mtime_ns)) if paths is None else paths,
        [_label_name(value, classes, info.path) for value in values],
        split,
        groups,
        classes,
        [*used, image, options.group_by or ""],
    )


def _lists_classes(options: ReadOptions) -> bool:
    return isinstance(options.columns.label, tuple)


def _column(file: pq.ParquetFile, name: str) -> list[Any]:
    values: list[Any] = file.read([name]).column(0).to_pylist()
    return values


def _groups(file: pq.ParquetFile, path: str, group_by: str | None) -> list[str]:
    if group_by is None:
        return []
    names = file.schema_arrow.names
    if (position := find_column(names, [group_by])) is None:
        raise InputError(f"data.group_by: {path} has no column {group_by!r}, only {some(names, 20)}.")
    if None in (groups := _column(file, names[position])):
        raise InputError(f"{path} row {groups.index(None)} has no {group_by}. Add it, or drop the row.")
    return [str(group) for group in groups]


def _image_column(schema: pa.Schema, options: ReadOptions) -> str | None:
    """Return the column named in the settings, else the first that can hold images, else one of paths."""
    position = find_column(schema.names, [options.columns.path or ""])
    if position is None and (options.is_shifted or not options.columns.path):
        position = next((n for n, field in enumerate(schema) if _is_image(field.type)), None)
        position = find_column(schema.names, PATH_COLUMNS) if position is None else position
    return None if position is None else str(schema.names[position])


def _is_image(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" for field in kind)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _paths(file: pq.ParquetFile, column: str, where: str) -> list[str] | None:
    """Return each row's path, or None if the first row shows that the column holds the images themselves."""
    kind = file.schema_arrow.field(column).type
    if not file.metadata.num_rows or (_is_image(kind) and not pa.types.is_struct(kind)):
        return None
    if _is_image(kind):
        first = next(file.iter_batches(1, columns=[column], use_threads=False)).column(0)[0].as_py()
        if not first or first["bytes"] or not first.get("path"):
            return None
    paths = [cell.get("path") if isinstance(cell, dict) else cell for cell in _column(file, column)]
    if None in paths:
        raise InputError(
            f"{where} row {paths.index(None)} has no path, as others do. Add it, or drop the row."
        )
    return [str(path) for path in paths]


def _label_name(value: Any, classes: tuple[str, ...] | None, where: str) -> str | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or value == "" or (classes and value == -1):
        return None
    if isinstance(value, list):
        raise InputError(f"{where}: the label {value!r} should be one name or number. {ONE_CLASS}")
    if classes and isinstance(value, int) and 0 <= value < len(classes):
        return classes[value]
    is_valid = value in classes if classes else isinstance(value, int | str)
    if is_valid:
        return str(value)
    valid = f"a number below {len(classes)}" if classes else "one name or whole number"
    raise InputError(f"{where}: the label {value!r} should be {valid}.")
