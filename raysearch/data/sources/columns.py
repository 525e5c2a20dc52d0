"""Find the columns of a label table that hold each image's path, label, split and group.

A group is a subject, such as a patient, whose images must all stay in one split.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from raysearch.data.index import SPLIT_NAMES, some
from raysearch.data.sources.options import ReadOptions
from raysearch.data.sources.several_labels import ONE_CLASS
from raysearch.data.sources.table_files import Table, column_key
from raysearch.errors import InputError

PATH_COLUMNS = (
    *("path", "file_path", "image_path", "file_name", "file", "image", "img"),
    *("file_paths", "img_path", "image_file", "image_name", "img_name", "fname", "image_id", "img_id", "id"),
)
LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "class_name", "category", "target")


def path_headings(options: ReadOptions) -> tuple[str, ...]:
    """Return the headings that the path column may have, in order of preference."""
    return _headings(options.columns.path, PATH_COLUMNS, options)


def label_headings(options: ReadOptions) -> tuple[str, ...]:
    """Return the headings that the label column may have, in order of preference."""
    return _headings(options.columns.label or None, LABEL_COLUMNS, options)


def _headings(
    given: str | tuple[str, ...] | None, usual: tuple[str, ...], options: ReadOptions
) -> tuple[str, ...]:
    named = _as_tuple(given)
    if named and not options.is_shifted:
        return named
    return (*named, *usual)


def _as_tuple(given: str | tuple[str, ...] | None) -> tuple[str, ...]:
    if isinstance(given, str):
        return (given,)
    return given or ()


def find_path(table: Table, options: ReadOptions) -> int:
    """Return the position of the path column, or raise `InputError`."""
    if (position := table.find(path_headings(options))) is not None:
        return position
    if options.columns.path:
        return table.named(options.columns.path, "data.columns.path")
    raise InputError(
        f"{table.path} has no column `path`, only {table.headings}. Name the right one in data.columns.path."
    )


def find_labels(table: Table, options: ReadOptions) -> list[int]:
    """Return the position of the label column, or of each class's one-hot column, or an empty list."""
    named = _as_tuple(options.columns.label or None)
    if named and (not options.is_shifted or table.find(named) is not None):
        return [table.named(heading, "data.columns.label") for heading in named]
    if (position := table.find(LABEL_COLUMNS)) is not None:
        return [position]
    taken = [table.find([heading or ""]) for heading in (options.columns.split or None, options.group_by)]
    one_hot = [
        position
        for position, (heading, cells) in enumerate(zip(table.header, table.columns, strict=True))
        if heading and position not in taken and not FLAG.fullmatch(column_key(heading))
        if _is_one_hot(cells)
    ]
    return one_hot if len(one_hot) > 1 and not _has_other_label_candidate(table, [*one_hot, *taken]) else []


def _is_one_hot(cells: list[str]) -> bool:
    """Whether over three quarters of the filled cells are 0 or 1. The rest are reported later as mistakes."""
    filled = [cell for cell in cells if cell]
    return 4 * sum(parse_flag(cell) is not None for cell in filled) > 3 * len(filled)


def _has_other_label_candidate(table: Table, used: list[int | None]) -> bool:
    """Whether another column may be the labels, as `breed` may beside `male` and `female`."""
    return any(
        position not in used
        and 1 < len(values) <= len(table.numbers) // 2
        and not may_be_split(heading, values)
        for position, (heading, values) in enumerate(zip(table.header, map(set, table.columns), strict=True))
    )


def no_labels(table: Table) -> InputError:
    return InputError(
        f"{table.path} has no column `label`, only {table.headings}. "
        "Name the right one in data.columns.label."
    )


def labels_of(table: Table, positions: list[int]) -> list[str]:
    """Each row's class, from the columns that `find_labels` gave."""
    if not positions:
        raise no_labels(table)
    if len(positions) > 1:
        labels = _one_hot_labels(table, positions)
    else:
        labels = table.filled(positions[0])
        for row, label in enumerate(labels):
            if _is_list(label):
                raise InputError(
                    f"{table.where(row)}: the label {label[:80]} should be one name or number. {ONE_CLASS}"
                )
    return [label.replace("\N{NO-BREAK SPACE}", " ") for label in labels]


def _is_list(label: str) -> bool:
    is_bracketed = (label[0], label[-1]) in (("[", "]"), ("{", "}"))
    return is_bracketed and (len(label) == 2 or "," in label or ":" in label)


def _one_hot_labels(table: Table, positions: list[int]) -> list[str]:
    names = [table.header[position] for position in positions]
    if len(set(names)) < len(names):
        raise InputError(f"{table.path} has two columns for one class, among {some(names)}. Rename one.")
    labels = []
    for row, cells in enumerate(zip(*(table.columns[position] for position in positions), strict=True)):
        marked = [
            name for name, cell in zip(names, cells, strict=True) if cell and parse_flag(cell) is not False
        ]
        if len(marked) != 1 or not parse_flag(cells[names.index(marked[0])]):
            raise InputError(
                f"{table.where(row)} should have a 1 in exactly one of the columns {some(names)}, and 0 in "
                f"the rest, but it marks {some(marked) or 'none'}. An image has one class. If these columns "
                "are not the classes, name the right ones in data.columns.label."
            )
        labels.append(marked[0])
    return labels


FLAG = re.compile(rf"is({'|'.join(SPLIT_NAMES)})(?:image|img|set)?")
"""The heading of a true-or-false column that marks one split, such as fastai's `is_valid`."""
TRUE = re.compile(r"true|yes|1([.,]0+)?(e\+?0+)?", re.IGNORECASE)
FALSE = re.compile(r"false|no|0([.,]0+)?(e\+?0+)?", re.IGNORECASE)
SPLIT_HEADINGS = {"split", "splits", "fold", "folds", "kfold", "partition", "holdout"}
MAX_FOLDS = 20


@lru_cache(64)
def parse_flag(cell: str) -> bool | None:
    """Read a cell such as `yes` or `0` as a bool. Return None if it is neither true nor false."""
    if TRUE.fullmatch(cell):
        return True
    if FALSE.fullmatch(cell):
        return False
    return None


def words(name: str) -> list[str]:
    """Split a name such as `seg_train`, `PublicTest` or `val2017` into lower-case words."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def split_in(name: str) -> str | None:
    """The split that a word of this name stands for."""
    stems = (re.sub("(set|data|images)$", "", word) for word in words(name))
    return next((SPLIT_NAMES[stem] for stem in stems if stem in SPLIT_NAMES), None)


def find_split(
    table: Table, options: ReadOptions, used: Collection[int | None], *, is_divided: bool = False
) -> int | None:
    """Return the position of the split column, or None. Raise `InputError` if that is ambiguous.

    Every column that is not `used` is a candidate, unless files or folders already give splits
    (`is_divided`).
    """
    if (heading := options.columns.split) is not None:
        return table.named(heading, "data.columns.split") if heading else None
    if (position := table.find(["split"])) is not None or is_divided or options.is_shifted:
        return position
    clear = []
    unclear = []
    for position, (name, cells) in enumerate(zip(table.header, table.columns, strict=True)):
        if position not in used and 1 < len(values := set(cells) - {""}) <= MAX_FOLDS:
            if _is_clearly_split(name, cells, values, options):
                clear.append(position)
            elif may_be_split(name, values):
                unclear.append(position)
    if len(clear) == 1:
        return clear[0]
    if not (candidates := clear or unclear):
        return None
    headings = some([repr(table.header[position]) for position in candidates])
    name = table.header[candidates[0]]
    found = sorted(set(table.columns[candidates[0]]))
    raise InputError(
        f"{table.path}: the column {headings} may be a split, with the values {some(found)}. "
        f"To use it, set data.columns.split to {name!r} and say in data.splits which values are train, "
        "validation and test. To ignore it, set data.columns.split: false."
    )


def _is_clearly_split(heading: str, cells: list[str], values: set[str], options: ReadOptions) -> bool:
    if flag := FLAG.fullmatch(column_key(heading)):
        if None in map(parse_flag, values):
            return False
        # An `is_valid` that holds for most images more likely says that they are sound.
        return flag[1] != "valid" or 2 * sum(parse_flag(cell) is True for cell in cells) < len(cells)
    splits = {_split_of(value, options) for value in values}
    return None not in splits and "train" in splits and len(splits) > 1


def may_be_split(heading: str, values: set[str]) -> bool:
    is_flag = split_in(heading) and None not in map(parse_flag, values)
    named = set(map(split_in, values)) - {None}
    return bool(
        is_flag or SPLIT_HEADINGS.intersection(words(heading)) or ("train" in named and len(named) > 1)
    )


def _split_of(value: str, options: ReadOptions) -> str | None:
    return options.splits.get(value) or SPLIT_NAMES.get(value.lower())


def splits_of(table: Table, position: int, options: ReadOptions) -> list[str]:
    """Each row's split."""
    cells = table.filled(position)
    heading = table.header[position]
    meanings = {value: _split_of(value, options) for value in set(cells)}
    key = column_key(heading)
    if marked := SPLIT_NAMES.get(flag[1] if (flag := FLAG.fullmatch(key)) else key):
        by_flag = {True: marked, False: "test" if marked == "train" else "train", None: None}
        meanings = {value: split or by_flag[parse_flag(value)] for value, split in meanings.items()}
    for row, cell in enumerate(cells):
        if meanings[cell] is None:
            raise InputError(
                f"{table.where(row)}: the split {cell[:80]!r} should be train, validation or test. "
                "Say in data.splits what other values stand for."
            )
    return [str(meanings[cell]) for cell in cells]


SUBJECTS = (
    *("patient", "mrn", "pid", "subject", "subj", "participant", "person", "individual", "donor", "animal"),
    *("case", "study", "exam", "lesion", "specimen", "slide", "series", "session", "video", "clip"),
    *("sequence", "scene", "group"),
)
"""Words for a group, from widest to narrowest: a patient has several studies, and a study several series."""

BEFORE = r"anon\w*|pseudo\w*|hashed|source|src|unique|original|id"
AFTER = r"ids?|no|nr|nbr|num|number|code|key|name|idx|index|hash|identifier|ref|u?uid|instanceuid"
SUBJECT = re.compile(rf"(?:{BEFORE})?({'|'.join(SUBJECTS)})s?(?:{AFTER})*")
"""A heading without its spaces, such as `patient`, `Study Instance UID` or `anon_patient_id`."""

IDS = ("id", "uid", "uuid")
FEWEST_GROUPS = 5
"""A column with fewer values more likely describes the images, as `group: treated` does."""


def table_groups(
    table: Table, options: ReadOptions, used: Collection[int | None], labels: Sequence[str]
) -> list[str]:
    """Each row's group, from `data.group_by` or else from the columns that are not `used`. Empty if none."""
    if options.group_by:
        return table.filled(table.named(options.group_by, "data.group_by"))
    unused = {table.header[at]: cells for at, cells in enumerate(table.columns) if at not in used}
    return infer_groups(table.path, unused, labels, options)


def infer_groups(
    path: str, columns: Mapping[str, Sequence[str]], labels: Sequence[str], options: ReadOptions
) -> list[str]:
    """Return each row's group when `data.group_by` is not set, or an empty list if there are none.

    Raises `InputError` if it is unclear whether a column gives the groups.
    """
    if not options.settings.finds_groups:
        return []
    shared = dict[str, int]()
    single = dict[str, int]()
    unclear = list[str]()
    for heading, cells in columns.items():
        subject = SUBJECT.fullmatch(column_key(heading))
        if not (subject or (words(heading) or [""])[-1] in IDS):
            continue
        filled = [(cell, label) for cell, label in zip(cells, labels, strict=True) if cell]
        values = {cell for cell, _ in filled}
        if len(values) < 2 or len(set(filled)) == len(values) == len({label for _, label in filled}):
            continue  # It says nothing, or it only repeats the labels, as `class_id` does.
        if len(values) == len(filled):  # No value repeats yet, but one may once images are added.
            if subject:
                single[heading] = SUBJECTS.index(subject[1])
        elif subject and len(values) >= FEWEST_GROUPS:
            shared[heading] = SUBJECTS.index(subject[1])
        elif subject or len(values) >= FEWEST_GROUPS:
            unclear.append(heading)
    if unclear and not shared and not options.is_shifted:
        raise InputError(
            f"{path}: several images have the same {some(list(map(repr, unclear)))}, so they may show one "
            f"subject. To keep those in one split, set data.group_by: {unclear[0]}. If they are unrelated, "
            "set data.group_by: false."
        )
    ranks = shared or single
    return _first_filled([(heading, columns[heading]) for heading in sorted(ranks, key=ranks.__getitem__)])


def _first_filled(columns: list[tuple[str, Sequence[str]]]) -> list[str]:
    """Return each row's first non-empty cell, prefixed by its heading unless it is in the first column."""
    groups = list(columns[0][1]) if columns else []
    for heading, cells in columns[1:]:
        groups = [group or (cell and f"{heading} {cell}") for group, cell in zip(groups, cells, strict=True)]
    return groups
