"""A CSV of image paths and labels, as programs and spreadsheets save it."""

import csv
import io
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from raysearch.data.images import Files
from raysearch.data.index import LABEL_COLUMNS, ImageIndex, find_column, group_column, some, split_named
from raysearch.errors import InputError

PATH_COLUMNS = ("path", "file_path", "image_path", "file_name", "file", "image", "img")
SEPARATORS = ",;\t|"
TITLE_LINES = 20
"""How far down the header may be."""


def read(source: str, group_by: str | None) -> ImageIndex:
    header, rows = _table(source)
    wanted = {
        "path": find_column(header, PATH_COLUMNS),
        "label": find_column(header, LABEL_COLUMNS),
        "split": find_column(header, ["split"]),
        "group": group_column(header, group_by, source),
    }
    columns = {role: position for role, position in wanted.items() if position is not None}
    folder = Path(source).parent
    lines: dict[str, int] = {}
    labels, splits, groups, missing = [], [], [], []
    for line, row in rows:
        where = f"{source}, line {line}"
        if any("\n" in row[position] for position in columns.values() if position < len(row)):
            raise InputError(f"{where}: a cell runs over several lines. Look for an unclosed quote.")
        if any(row[len(header) :]):
            raise InputError(f"{where} has more cells than the header. Quote text that holds the separator.")
        for position in columns.values():
            if position >= len(row) or not row[position]:
                raise InputError(f"{where}: {header[position]!r} is empty. Fill it in, or remove the row.")
        cells = {role: row[position] for role, position in columns.items()}
        if (name := _existing(folder, cells["path"])) is None:
            missing.append(f"{cells['path']} (line {line})")
        elif lines.setdefault(name, line) != line:
            raise InputError(f"{where}: {name} is already on line {lines[name]}. List each image once.")
        labels.append(cells["label"].replace("\N{NO-BREAK SPACE}", " "))
        splits.append(split_named(cells.get("split", "train"), where))
        groups.append(cells.get("group", ""))
    if missing:
        raise InputError(
            f"{source} lists files that are missing: {some(missing)}. Paths start from {folder}."
        )
    names = list(lines)
    index = ImageIndex.of(Files(folder, names), labels, splits, groups if group_by else None)
    # Sorting the sheet must not move images between splits.
    for split, members in index.splits.items():
        index.splits[split] = np.array(sorted(members.tolist(), key=lambda row: _sort_key(names[row])))
    return index


def _table(source: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header and the numbered rows below it. The separator is the one that makes a header."""
    try:
        text = Path(source).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{source} is not UTF-8 text. Save it as CSV UTF-8.") from None
    for separator in SEPARATORS:
        rows = _rows(text, separator)
        try:
            for line, header in rows:
                if None not in (find_column(header, PATH_COLUMNS), find_column(header, LABEL_COLUMNS)):
                    return header, [(line, row) for line, row in rows if row != header]
                if line >= TITLE_LINES:
                    break
        except csv.Error as error:
            raise InputError(
                f"{source} cannot be read as CSV: {error}. Look for an unclosed quote."
            ) from error
    first = text.lstrip().partition("\n")[0][:80]
    raise InputError(
        f"{source} needs a header with the columns `path` and `label`, but starts with {first!r}."
    )


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _existing(folder: Path, typed: str) -> str | None:
    """The file's name on this disk. Windows writes backslashes, and macOS decomposes accents."""
    name = os.path.normpath(typed.replace("\\", "/"))
    spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next((spelling for spelling in spellings if os.path.isfile(os.path.join(folder, spelling))), None)


def _sort_key(name: str) -> list[str]:
    return unicodedata.normalize("NFC", name).split(os.sep)
