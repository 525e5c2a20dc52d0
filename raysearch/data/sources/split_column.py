"""Which column of a table gives the split, and what its values mean."""

import re
from collections.abc import Collection
from functools import lru_cache

from raysearch.data.index import SPLIT_NAMES, some
from raysearch.data.sources.options import ReadOptions
from raysearch.data.sources.table_files import Table, column_key
from raysearch.errors import InputError

FLAG = re.compile(rf"is({'|'.join(SPLIT_NAMES)})(?:image|img|set)?")
"""The heading of a true-or-false column that marks one split, such as fastai's `is_valid`."""
TRUE = re.compile(r"true|yes|1([.,]0+)?(e\+?0+)?", re.IGNORECASE)
FALSE = re.compile(r"false|no|0([.,]0+)?(e\+?0+)?", re.IGNORECASE)
SPLIT_HEADINGS = {"split", "splits", "fold", "folds", "kfold", "partition", "holdout"}
MAX_FOLDS = 20


@lru_cache(64)
def flag_of(cell: str) -> bool | None:
    return True if TRUE.fullmatch(cell) else False if FALSE.fullmatch(cell) else None


def words(name: str) -> list[str]:
    """Of `seg_train`, `PublicTest` or `val2017`, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def split_in(name: str) -> str | None:
    """The split that a word of this name stands for."""
    stems = (re.sub("(set|data|images)$", "", word) for word in words(name))
    return next((SPLIT_NAMES[stem] for stem in stems if stem in SPLIT_NAMES), None)


def find_split(
    table: Table, options: ReadOptions, used: Collection[int | None], *, is_divided: bool = False
) -> int | None:
    """The split column, if there is one. Raises `InputError` where a column only may be that.

    Unless files or folders show that the data `is_divided`, every column that is not `used` is looked at.
    """
    if (heading := options.columns.split) is not None:
        return table.named(heading, "data.columns.split") if heading else None
    if (position := table.find(["split"])) is not None or is_divided or options.is_shifted:
        return position
    clear, unclear = [], []
    for position, (name, cells) in enumerate(zip(table.header, table.columns, strict=True)):
        if position not in used and 1 < len(values := set(cells) - {""}) <= MAX_FOLDS:
            if _is_clear(name, cells, values, options):
                clear.append(position)
            elif may_be_split(name, values):
                unclear.append(position)
    if len(clear) == 1 or not (doubted := clear or unclear):
        return clear[0] if clear else None
    name, found = table.header[doubted[0]], sorted(set(table.columns[doubted[0]]))
    raise InputError(
        f"{table.path}: the column {some([repr(table.header[position]) for position in doubted])} may be a "
        f"split, with the values {some(found)}. To use it, set data.columns.split to {name!r} and say in "
        "data.splits which values are train, validation and test. "
        "To ignore it, set data.columns.split: false."
    )


def _is_clear(heading: str, cells: list[str], values: set[str], options: ReadOptions) -> bool:
    if flag := FLAG.fullmatch(column_key(heading)):
        if None in map(flag_of, values):
            return False
        # An `is_valid` that holds for most images more likely says that they are sound.
        return flag[1] != "valid" or 2 * sum(flag_of(cell) is True for cell in cells) < len(cells)
    splits = {_split_of(value, options) for value in values}
    return None not in splits and "train" in splits and len(splits) > 1


def may_be_split(heading: str, values: set[str]) -> bool:
    is_flag = split_in(heading) and None not in map(flag_of, values)
    named = set(map(split_in, values)) - {None}
    return bool(
        is_flag or SPLIT_HEADINGS.intersection(words(heading)) or ("train" in named and len(named) > 1)
    )


def _split_of(value: str, options: ReadOptions) -> str | None:
    return options.splits.get(value) or SPLIT_NAMES.get(value.lower())


def splits_of(table: Table, position: int, options: ReadOptions) -> list[str]:
    """Each row's split."""
    cells, heading = table.filled(position), table.header[position]
    meanings = {value: _split_of(value, options) for value in set(cells)}
    key = column_key(heading)
    if marked := SPLIT_NAMES.get(flag[1] if (flag := FLAG.fullmatch(key)) else key):
        by_flag = {True: marked, False: "test" if marked == "train" else "train", None: None}
        meanings = {value: split or by_flag[flag_of(value)] for value, split in meanings.items()}
    for row, cell in enumerate(cells):
        if meanings[cell] is None:
            raise InputError(
                f"{table.where(row)}: the split {cell[:80]!r} should be train, validation or test. "
                "Say in data.splits what other values stand for."
            )
    return [str(meanings[cell]) for cell in cells]
