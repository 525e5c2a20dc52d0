"""Which column says whose image each is, so that one patient is never both trained and tested on."""

import re
from collections.abc import Collection, Mapping, Sequence

from raysearch.data.index import some
from raysearch.data.sources.options import ReadOptions
from raysearch.data.sources.split_column import words
from raysearch.data.sources.table_files import Table, column_key
from raysearch.errors import InputError

SUBJECTS = (
    *(
        "patient",
        "mrn",
        "pid",
        "subject",
        "subj",
        "participant",
        "person",
        "individual",
        "donor",
        "animal",
        "case",
    ),
    *(
        "study",
        "exam",
        "lesion",
        "specimen",
        "slide",
        "series",
        "session",
        "video",
        "clip",
        "sequence",
        "scene",
        "group",
    ),
)
"""Each tends to hold those after it: a patient has several studies, and a study several series."""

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
    return found_groups(table.path, unused, labels, options)


def found_groups(
    path: str, columns: Mapping[str, Sequence[str]], labels: Sequence[str], options: ReadOptions
) -> list[str]:
    """Where `data.group_by` is not given. Raises `InputError` if a column only may be the groups."""
    shared, single, unclear = dict[str, int](), dict[str, int](), list[str]()
    for heading, cells in columns.items() if options.settings.finds_groups else ():
        subject = SUBJECT.fullmatch(column_key(heading))
        if not (subject or (words(heading) or [""])[-1] in IDS):
            continue
        filled = [(cell, label) for cell, label in zip(cells, labels, strict=True) if cell]
        values = {cell for cell, _ in filled}
        if len(values) < 2 or len(set(filled)) == len(values) == len({label for _, label in filled}):
            continue  # It says nothing, or it only repeats the labels, as `class_id` does.
        if len(values) == len(filled):  # So far: the next image may be a second of some patient.
            single |= {heading: SUBJECTS.index(subject[1])} if subject else {}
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
    return _widest([(heading, columns[heading]) for heading in sorted(ranks, key=ranks.__getitem__)])


def _widest(columns: list[tuple[str, Sequence[str]]]) -> list[str]:
    """Each row's cell of the first column. Where that is empty, the next column's stands in."""
    groups = list(columns[0][1]) if columns else []
    for heading, cells in columns[1:]:
        groups = [group or (cell and f"{heading} {cell}") for group, cell in zip(groups, cells, strict=True)]
    return groups
