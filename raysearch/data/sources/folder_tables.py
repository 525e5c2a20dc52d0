"""Label tables inside an image folder: check them against the class folders, or read labels from them."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from raysearch.data.index import SPLIT_NAMES, ImageIndex, some
from raysearch.data.sources.ambiguous_layouts import names_differing_by_split
from raysearch.data.sources.columns import (
    find_labels,
    find_path,
    find_split,
    label_headings,
    labels_of,
    no_labels,
    path_headings,
    split_in,
    table_groups,
)
from raysearch.data.sources.listing import SplitFolders, is_image, subfolders, walk, within
from raysearch.data.sources.options import ReadOptions
from raysearch.data.sources.table import LabelledFiles, labelled_files, matches, normalise_path, read_table
from raysearch.data.sources.table_files import Table
from raysearch.errors import InputError

METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv")
"""Hugging Face's and Roboflow's names. By their convention, such a table labels the images around it."""
IGNORE_TABLES = "If the folders are the classes, set data.columns.label: false."


def is_metadata(path: str) -> bool:
    return os.path.basename(path).lower() in METADATA


def tables_overriding_folders(
    paths: Sequence[str], folder_labels: dict[str, str], is_divided: bool, options: ReadOptions
) -> tuple[list[Table], list[str]]:
    """Return the tables whose labels replace the folder names, if any, and a list of warnings.

    `folder_labels` maps each image's full path to its class folder. `is_divided` says that the folders
    already give splits. Raises `InputError` if it is unclear where the labels come from.
    """
    is_asked = bool(options.table_setting or (options.group_by and not options.is_shifted))
    metadata = [read_table(path, options) for path in paths if is_metadata(path)]
    labelled = [table for table in metadata if _has_labels(table, options)]
    if any(is_asked or not _repeats_folders(table, folder_labels, is_divided, options) for table in labelled):
        return labelled, []
    if metadata and not labelled and len(set(folder_labels.values())) < 2:
        raise no_labels(metadata[0])
    others = [table for path in paths if not is_metadata(path) and (table := _if_readable(path, options))]
    ambiguities = (_check_against_folders(table, folder_labels, options) for table in (*metadata, *others))
    return [], [ambiguity for ambiguity in ambiguities if ambiguity]


def _if_readable(path: str, options: ReadOptions) -> Table | None:
    try:
        return read_table(path, options)
    except InputError:  # Any other file may end in .csv.
        return None


def _has_labels(table: Table, options: ReadOptions) -> bool:
    """Whether the table has real labels. Test images often come with none, or with -1 for each."""
    if options.columns.label and table.find(label_headings(options)) is None:
        return False
    return any(set(table.columns[position]) - {"", "-1"} for position in find_labels(table, options))


def _folders_of_rows(table: Table, folder_labels: dict[str, str], options: ReadOptions) -> dict[int, str]:
    """The class folder of each row that names exactly one image."""
    if (position := table.find(path_headings(options))) is None:
        return {}
    home = os.path.dirname(table.path) + os.sep
    near = [path for path in folder_labels if path.startswith(home)]
    found = matches([normalise_path(cell) for cell in table.columns[position]], near)
    return {row: folder_labels[files[0]] for row, files in enumerate(found) if len(files) == 1}


def _agrees(cells: Sequence[str], folders: dict[int, str]) -> bool:
    """Whether the cells divide the images as the folders do, under whatever names."""
    pairs = {(cells[row], folder) for row, folder in folders.items() if cells[row]}
    return len(pairs) == len({cell for cell, _ in pairs}) == len({folder for _, folder in pairs})


def _repeats_folders(
    table: Table, folder_labels: dict[str, str], is_divided: bool, options: ReadOptions
) -> bool:
    """Whether the table only repeats the class folders, by their names or by numbers."""
    folders = _folders_of_rows(table, folder_labels, options)
    positions = find_labels(table, options)
    labels = labels_of(table, positions)
    if not folders or not _agrees(labels, folders):
        return False
    if find_split(table, options, positions, is_divided=is_divided) is not None and not is_divided:
        return False
    if table_groups(table, options, [find_path(table, options), *positions], labels):
        return False
    pairs = {(labels[row], folder) for row, folder in folders.items()}
    return all(label.isdecimal() or label == unicodedata.normalize("NFC", folder) for label, folder in pairs)


def _check_against_folders(table: Table, folder_labels: dict[str, str], options: ReadOptions) -> str | None:
    """Refuse a table whose labels contradict the folders. Returns a warning if it only may hold labels."""
    if not (folders := _folders_of_rows(table, folder_labels, options)):
        return None
    use_it = (
        "give it as data.source" if not is_metadata(table.path) else "name the column in data.columns.label"
    )
    _refuse_unused_groups(table, folders, options)
    if positions := find_labels(table, options):
        label_cells = [table.columns[position] for position in positions]
        labels = [" ".join(row) for row in zip(*label_cells, strict=True)]
        # A table with one label throughout is a sample submission, and contradicts nothing.
        if len(set(labels)) > 1 and not _agrees(labels, folders):
            raise InputError(
                f"{table.path} gives other labels than the folders {some(sorted(set(folders.values())))}. "
                f"To use the table, {use_it}. {IGNORE_TABLES}"
            )
        return None
    few_valued = {
        heading: cells
        for heading, cells in zip(table.header, table.columns, strict=True)
        if 1 < len(set(cells)) <= len(cells) // 2
    }
    if not few_valued or any(_agrees(cells, folders) for cells in few_valued.values()):
        return None
    ambiguity = (
        f"The labels come from the folders, but {table.path} may hold them, in {some(list(few_valued))}. "
        f"To use the table, {use_it}. {IGNORE_TABLES}"
    )
    # Folders that differ only by a number, such as part0 and part1, are unlikely to be classes.
    are_parts = len({re.sub(r"\d", "", folder) for folder in folders.values()}) == 1
    if are_parts or (options.settings.conventions.refuses_unclear_labels and not options.is_shifted):
        raise InputError(ambiguity)
    return ambiguity


def _refuse_unused_groups(table: Table, folders: dict[int, str], options: ReadOptions) -> None:
    if options.group_by or options.is_shifted:
        return
    labels = [folders.get(row, "") for row in range(len(table.numbers))]
    groups = list(filter(None, table_groups(table, options, [find_path(table, options)], labels)))
    if len(set(groups)) < len(groups):
        raise InputError(
            f"{table.path} says which images show one subject, and the folders do not. To keep those in one "
            "split, give the table, with a column of labels, as data.source. To ignore it, set "
            "data.group_by: false."
        )


def read_by_tables(tables: list[Table], layout: SplitFolders, options: ReadOptions) -> ImageIndex:
    """An image's split is that of a split column, or else that of the folder it lies in."""
    source = layout.levels[0]
    homes = _split_by_prefix(layout, options)
    is_divided = len(set(homes.values())) > 1
    files = LabelledFiles([], [], [], [])
    listed = dict[str, str]()
    for table in tables:
        folder = Path(options.images or os.path.dirname(table.path))
        table_files, has_split_column = labelled_files(table, folder, options, is_divided=is_divided)
        for row, name in enumerate(table_files.names):
            path = os.path.normpath(os.path.join(folder, name))
            if (other := listed.setdefault(path, table.path)) != table.path:
                raise InputError(f"Both {other} and {table.path} list {name}. Remove one of the tables.")
            if homes and not has_split_column:
                table_files.splits[row] = next(
                    (split for home, split in homes.items() if path.startswith(home)), ""
                )
            if table_files.splits[row]:
                files.names.append(within(source, path))
                files.labels.append(table_files.labels[row])
                files.splits.append(table_files.splits[row])
                files.groups.append(table_files.groups[row] if table_files.groups else "")
    options.files_used.update(listed, (table.path for table in tables))
    index = files.index(source)
    kept = set(files.names)
    images = (within(source, path) for path in walk(source) if is_image(path))
    if left_out := [name for name in images if name not in kept]:
        index.warnings.append(f"Left out, as unlabelled or in no split: {some(left_out)}.")
    return index


def _split_by_prefix(layout: SplitFolders, options: ReadOptions) -> dict[str, str]:
    """Map each split folder's path prefix to its split. Tables give the labels, so no folder is a class."""
    if options.splits:
        return {f"{folder}{os.sep}": split for split, folder in layout.parts}
    names = {folder.name: split_in(folder.name) for folder in subfolders(layout.root)}
    found = {name: split for name, split in names.items() if name.lower() in SPLIT_NAMES}
    if len(set(found.values())) < 2:
        found = {name: split for split, name in names_differing_by_split(list(names)).items()}
    return {f"{layout.root / name}{os.sep}": str(split) for name, split in found.items()}
