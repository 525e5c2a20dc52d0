"""A label table: a row for each image file, with its label and perhaps its split and group."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import numpy as np

from raysearch.data.images import Files
from raysearch.data.index import SPLIT_NAMES, ImageIndex, some
from raysearch.data.sources import columns
from raysearch.data.sources.doubts import alike_but_for_split
from raysearch.data.sources.group_column import table_groups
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
    """Empty if there is no such column."""

    def index(self, folder: Path, classes: Sequence[str] | None = None) -> ImageIndex:
        """`names` start from `folder`."""
        index = ImageIndex.of(
            Files(folder, self.names),
            self.labels,
            self.splits,
            self.groups if any(self.groups) else None,
            classes,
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
    if not has_split_column:
        split_by_folders(files, source, options)
    return files.index(folder)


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
    path, label_columns = columns.find_path(table, options), columns.find_labels(table, options)
    cells, labels = table.filled(path), columns.labels_of(table, label_columns)
    used = [path, *label_columns]
    split = find_split(table, options, [*used, table.find([options.group_by or ""])], is_divided=is_divided)
    splits = ["train"] * len(cells) if split is None else splits_of(table, split, options)
    groups = table_groups(table, options, [*used, split], labels)
    return LabelledFiles(find_files(table, cells, folder, splits), labels, splits, groups), split is not None


def split_by_folders(files: LabelledFiles, source: str, options: ReadOptions) -> None:
    """For a table without a split column: take the splits that its paths name, if they name any."""
    homes = [os.path.dirname(name) for name in files.names]
    if options.splits:
        by_folder = {os.path.normpath(name): split for name, split in options.splits.items()}
        meanings = {
            home: next((split for name, split in by_folder.items() if f"/{name}/" in f"/{home}/"), None)
            for home in set(homes)
        }
    elif (
        options.is_shifted
        or options.columns.split is False
        or options.settings.rules == 1
        or not (meanings := _named_splits(set(homes), set(files.labels)))
    ):
        return
    if outside := sorted(home or "." for home, split in meanings.items() if split is None):
        raise InputError(
            f"{source} has no split column, and lists images in {some(outside)}, which are in no split. Name "
            "each split's folders in data.splits, or the column in data.columns.split. To draw the splits "
            "anew, set data.columns.split: false."
        )
    files.splits = [str(meanings[home]) for home in homes]


def _named_splits(homes: set[str], labels: set[str]) -> dict[str, str | None]:
    """The split of each folder, or None. Empty unless they name a split that not all are in."""
    levels = zip(*(home.split(os.sep) for home in homes), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    # A class may be called `train`, and so may a folder that holds the whole data.
    parts = {home: home.split(os.sep)[shared:] for home in homes}
    for own in parts.values():
        if classes := [at for at, part in enumerate(own) if part in labels]:
            del own[classes[-1]]
    names = {part for own in parts.values() for part in own}
    known = {name: SPLIT_NAMES[name.lower()] for name in names if name.lower() in SPLIT_NAMES}
    known |= {name: split for split, name in alike_but_for_split(sorted(names - set(known))).items()}
    meanings = {
        home: next((known[part] for part in own if part in known), None) for home, own in parts.items()
    }
    return meanings if len(set(meanings.values())) > 1 else {}
