"""A label table: a row for each image file, with its label and perhaps its split and group."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from raysearch.data.images import Files
from raysearch.data.index import SPLIT_NAMES, ImageIndex, some
from raysearch.data.sources import columns
from raysearch.data.sources.image_paths import find_files
from raysearch.data.sources.options import ReadOptions
from raysearch.data.sources.parquet_table import read_parquet_table
from raysearch.data.sources.split_column import find_split, splits_of
from raysearch.data.sources.table_files import Table, read_csv, read_json_lines
from raysearch.errors import InputError

TABLE_ENDINGS = (".csv", ".tsv", ".jsonl", ".parquet")


@dataclass
class LabelledFiles:
    names: list[str]
    labels: list[str]
    splits: list[str]
    groups: list[str]
    """Empty without `group_by`."""

    def index(self, folder: Path, classes: Sequence[str] | None = None) -> ImageIndex:
        """`names` start from `folder`."""
        index = ImageIndex.of(
            Files(folder, self.names), self.labels, self.splits, self.groups or None, classes
        )
        # Sorting the sheet must not move images between splits.
        keys = [unicodedata.normalize("NFC", name).split(os.sep) for name in self.names]
        for split, members in index.splits.items():
            index.splits[split] = np.array(sorted(members.tolist(), key=keys.__getitem__))
        return index


def read(source: str, options: ReadOptions) -> ImageIndex:
    table = read_table(source, options)
    folder = Path(options.images or Path(source).parent)
    files, has_split_column = labelled_files(table, folder, options)
    warnings = [] if has_split_column else split_by_folders(files, source, options)
    index = files.index(folder)
    index.warnings += warnings
    return index


def read_table(path: str, options: ReadOptions) -> Table:
    if path.lower().endswith(".jsonl"):
        return read_json_lines(path)
    if path.lower().endswith(".parquet"):
        return read_parquet_table(path)
    return read_csv(path, columns.path_headings(options), columns.label_headings(options))


def labelled_files(
    table: Table, folder: Path, options: ReadOptions, *, is_divided: bool = False
) -> tuple[LabelledFiles, bool]:
    """The table's rows, and whether a column gave their splits. If none did, all are `train`."""
    path, group = columns.find_path(table, options), columns.find_group(table, options)
    label_columns = columns.find_labels(table, options)
    cells, labels = table.filled(path), columns.labels_of(table, label_columns)
    split = find_split(table, options, [path, group, *label_columns], is_divided=is_divided)
    splits = ["train"] * len(cells) if split is None else splits_of(table, split, options)
    groups = [] if group is None else table.filled(group)
    return LabelledFiles(find_files(table, cells, folder, splits), labels, splits, groups), split is not None


def split_by_folders(files: LabelledFiles, source: str, options: ReadOptions) -> list[str]:
    """For a table without a split column: apply `data.splits` to its paths, or warn if that may be wanted."""
    homes = [os.path.dirname(name) for name in files.names]
    if options.splits:
        by_folder = {os.path.normpath(name): split for name, split in options.splits.items()}
        meanings = {
            home: next((split for name, split in by_folder.items() if f"/{name}/" in f"/{home}/"), None)
            for home in set(homes)
        }
        if outside := sorted(home or "." for home, split in meanings.items() if split is None):
            raise InputError(
                f"data.splits: {source} has no split column, and lists images in {some(outside)}, which are "
                "in no split. Add those folders, or name the column in data.columns.split."
            )
        files.splits = [str(meanings[home]) for home in homes]
        return []
    named = {part for home in set(homes) for part in home.split(os.sep) if part.lower() in SPLIT_NAMES}
    found = {SPLIT_NAMES[name.lower()]: name for name in sorted(named - set(files.labels))}
    if len(found) < 2 or options.is_shifted or options.columns.split is False:
        return []
    setting = ", ".join(f"{split}: {name}" for split, name in found.items())
    return [
        f"The splits are drawn anew, although the images lie in {some(list(found.values()))}. "
        f"To keep those, set data.splits: {{{setting}}}."
    ]
