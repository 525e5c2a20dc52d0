"""Read a label table, which has a row for each image, and find the files that its rows name."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path

import numpy as np

from raysearch.data.images import Files
from raysearch.data.index import SPLIT_NAMES, ImageIndex, some
from raysearch.data.sources.ambiguous_layouts import names_differing_by_split
from raysearch.data.sources.columns import (
    find_labels,
    find_path,
    find_split,
    label_headings,
    labels_of,
    path_headings,
    split_in,
    splits_of,
    table_groups,
)
from raysearch.data.sources.finder import Finder
from raysearch.data.sources.listing import is_image, is_system_file, within
from raysearch.data.sources.options import ReadOptions
from raysearch.data.sources.several_labels import refuse_several_labels
from raysearch.data.sources.table_files import Table, read_csv, read_json_lines, read_parquet_table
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
        """Build the index, given that `names` are relative to `folder`."""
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
    return read_csv(path, path_headings(options), label_headings(options))


def labelled_files(
    table: Table, folder: Path, options: ReadOptions, *, is_divided: bool = False
) -> tuple[LabelledFiles, bool]:
    """The table's rows, and whether a column gave their splits. If none did, all are `train`."""
    path = find_path(table, options)
    label_columns = find_labels(table, options)
    cells = table.filled(path)
    labels = labels_of(table, label_columns)
    if len(label_columns) == 1:
        refuse_several_labels(labels, options, table.where)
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
        or not options.settings.conventions.reads_implied_splits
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
    """Map each folder to the split that its path names, or None. Return {} if all folders agree."""
    levels = zip(*(home.split(os.sep) for home in homes), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    # A class may be called `train`, and so may a folder that holds the whole data.
    parts = {home: home.split(os.sep)[shared:] for home in homes}
    for home_parts in parts.values():
        if classes := [at for at, part in enumerate(home_parts) if part in labels]:
            del home_parts[classes[-1]]
    names = {part for home_parts in parts.values() for part in home_parts}
    known = {name: SPLIT_NAMES[name.lower()] for name in names if name.lower() in SPLIT_NAMES}
    known |= {name: split for split, name in names_differing_by_split(sorted(names - set(known))).items()}
    meanings = {
        home: next((known[part] for part in home_parts if part in known), None)
        for home, home_parts in parts.items()
    }
    return meanings if len(set(meanings.values())) > 1 else {}


SEARCH_DEPTH = 3
"""How many folders deep below a table its images are looked for."""


def find_files(table: Table, cells: Sequence[str], folder: Path, splits: Sequence[str]) -> list[str]:
    """Each row's file, relative to `folder`. If none is right there, they are looked for below it."""
    typed = [normalise_path(cell) for cell in cells]
    found = _files_as_listed(folder, typed)
    if not any(found):
        table_split = split_in(Path(table.path).stem) or "train"
        wanted = (table_split if split == "train" else split for split in splits)
        found = list(map(_prefer_split, matches(typed, _images_below(folder)), wanted))
    if not any(found):  # The paths may be another machine's.
        images = Finder(folder).find(cells, table.path)
        found = [[os.path.relpath(image, folder)] if image else [] for image in images]
    lines: dict[str, int] = {}
    for row, names in enumerate(found):
        if len(names) > 1:
            raise InputError(
                f"{table.where(row)}: {cells[row]} could be {some(sorted(names))}. "
                "Set data.images to the right folder, or give whole file names."
            )
        if names and lines.setdefault(names[0], row) != row:
            first = f"{table.unit} {table.numbers[lines[names[0]]]}"
            raise InputError(f"{table.where(row)}: {names[0]} is already on {first}. List each image once.")
    if missing := [row for row, names in enumerate(found) if not names]:
        listed = [f"{cells[row][:200]} ({table.unit} {table.numbers[row]})" for row in missing]
        raise InputError(
            f"{table.path} lists files that are missing: {some(listed)}. Paths start from {folder}; "
            "data.images sets another folder, and data.columns.path another column."
        )
    return list(lines)


def normalise_path(typed: str) -> str:
    """Normalise a path from a table, including the backslashes that Windows writes."""
    return os.path.normpath(typed.replace("\\", "/"))


def matches(typed: Sequence[str], files: Iterable[str]) -> list[list[str]]:
    """Return, for each normalised name, the files whose path ends in it, with or without the extension."""
    depths = {name.count(os.sep) + 1 for name in typed}
    by_tail = defaultdict(list)
    for file in files:
        parts = _nfc(file).split(os.sep)
        for depth in depths:
            if depth <= len(parts):
                tail = os.sep.join(parts[-depth:])
                by_tail[tail].append(file)
                by_tail[tail.rpartition(".")[0]].append(file)
    return [by_tail.get(_nfc(name), []) for name in typed]


def _files_as_listed(folder: Path, typed: Sequence[str]) -> list[list[str]]:
    @cache
    def by_stem(inner: str) -> dict[str, list[str]]:
        found = defaultdict(list)
        if os.path.isdir(place := os.path.join(folder, inner)):
            for name in filter(is_image, os.listdir(place)):
                found[_nfc(name.rpartition(".")[0])].append(os.path.join(inner, name))
        return found

    def find(name: str) -> list[str]:
        # macOS decomposes accents.
        for spelling in dict.fromkeys((name, _nfc(name), unicodedata.normalize("NFD", name))):
            if os.path.isfile(os.path.join(folder, spelling)):
                return [spelling]
        inner, stem = os.path.split(name)
        return by_stem(inner).get(_nfc(stem), [])

    return list(map(find, typed))


def _images_below(folder: Path) -> Iterator[str]:
    for place, inner, names in os.walk(folder, followlinks=True):
        is_deepest = len(Path(place).relative_to(folder).parts) >= SEARCH_DEPTH
        inner[:] = [] if is_deepest else [name for name in inner if not is_system_file(name)]
        images = (name for name in names if is_image(name) and not is_system_file(name))
        yield from (within(folder, os.path.join(place, name)) for name in images)


def _prefer_split(files: list[str], split: str) -> list[str]:
    """Narrow a row's candidate files to those that may belong to its split.

    Kaggle's `train` and `test` folders often use the same ids, and a test image must never replace a missing
    image of another split.
    """
    homes = [_split_of_folder(file.partition(os.sep)[0]) for file in files]
    placed = list(zip(files, homes, strict=True))
    if in_split := [file for file, home in placed if home == split]:
        return in_split + [file for file, home in placed if home is None]
    return [file for file, home in placed if home != "test"]


_split_of_folder = cache(split_in)


def _nfc(name: str) -> str:
    return unicodedata.normalize("NFC", name)
