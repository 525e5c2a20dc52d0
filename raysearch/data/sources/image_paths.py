"""From what a table says of each image, a path or only an id, to its file."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from raysearch.data.index import some
from raysearch.data.sources.listing import is_clutter, is_image, within
from raysearch.data.sources.split_column import split_in
from raysearch.data.sources.table_files import Table
from raysearch.errors import InputError

SEARCH_DEPTH = 3
"""How many folders deep below a table its images are looked for."""


def find_files(table: Table, cells: Sequence[str], folder: Path, splits: Sequence[str]) -> list[str]:
    """Each row's file, relative to `folder`. If none is right there, they are looked for below it."""
    typed = [tidy(cell) for cell in cells]
    found = _in_place(folder, typed)
    if not any(found):
        own = split_in(Path(table.path).stem) or "train"
        wanted = (own if split == "train" else split for split in splits)
        found = list(map(_of_split, matches(typed, _images_below(folder)), wanted))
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


def tidy(typed: str) -> str:
    """Windows writes backslashes."""
    return os.path.normpath(typed.replace("\\", "/"))


def matches(typed: Sequence[str], files: Iterable[str]) -> list[list[str]]:
    """For each tidy name, the files whose path ends in it, with or without their ending."""
    depths = {name.count(os.sep) + 1 for name in typed}
    by_tail = defaultdict(list)
    for file in files:
        parts = _composed(file).split(os.sep)
        for depth in depths:
            if depth <= len(parts):
                tail = os.sep.join(parts[-depth:])
                by_tail[tail].append(file)
                by_tail[tail.rpartition(".")[0]].append(file)
    return [by_tail.get(_composed(name), []) for name in typed]


def _in_place(folder: Path, typed: Sequence[str]) -> list[list[str]]:
    @cache
    def by_stem(inner: str) -> dict[str, list[str]]:
        found = defaultdict(list)
        if os.path.isdir(place := os.path.join(folder, inner)):
            for name in filter(is_image, os.listdir(place)):
                found[_composed(name.rpartition(".")[0])].append(os.path.join(inner, name))
        return found

    def find(name: str) -> list[str]:
        # macOS decomposes accents.
        for spelling in dict.fromkeys((name, _composed(name), unicodedata.normalize("NFD", name))):
            if os.path.isfile(os.path.join(folder, spelling)):
                return [spelling]
        inner, stem = os.path.split(name)
        return by_stem(inner).get(_composed(stem), [])

    return list(map(find, typed))


def _images_below(folder: Path) -> Iterator[str]:
    for place, inner, names in os.walk(folder, followlinks=True):
        is_deepest = len(Path(place).relative_to(folder).parts) >= SEARCH_DEPTH
        inner[:] = [] if is_deepest else [name for name in inner if not is_clutter(name)]
        images = (name for name in names if is_image(name) and not is_clutter(name))
        yield from (within(folder, os.path.join(place, name)) for name in images)


def _of_split(files: list[str], split: str) -> list[str]:
    """Kaggle's `train` and `test` often use the same ids, and a test image never stands in for a lost one."""
    homes = [_split_of_folder(file.partition(os.sep)[0]) for file in files]
    own = [file for file, home in zip(files, homes, strict=True) if home == split]
    others = [file for file, home in zip(files, homes, strict=True) if home != "test" or split == "test"]
    return own + [file for file, home in zip(files, homes, strict=True) if home is None] if own else others


_split_of_folder = cache(split_in)


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
