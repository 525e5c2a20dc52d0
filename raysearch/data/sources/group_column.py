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
        "subject",
        "participant",
        "person",
        "individual",
        "donor",
        "animal",
        "case",
        "study",
        "exam",
    ),
    *("lesion", "specimen", "slide", "series", "session", "video", "clip", "sequence", "scene", "group"),
)
"""Each tends to hold those after it: a patient has several studies, and a study several series."""

SUBJECT = re.compile(rf"({'|'.join(SUBJECTS)})s?(id|ids|no|nr|num|number|code|key|name|uid|instanceuid)?")
IDS = ("id", "uid", "uuid", "mrn")
FEWEST_GROUPS = 5
"""A column with fewer values more likely describes the images, as `group: treated` does."""


def find_group(
    table: Table, options: ReadOptions, used: Collection[int | None], labels: Sequence[str]
) -> int | None:
    """The position of that column, among those that are not `used`."""
    if options.group_by:
        return table.named(options.group_by, "data.group_by")
    unused = {table.header[at]: cells for at, cells in enumerate(table.columns) if at not in used}
    heading = group_heading(table.path, unused, labels, options)
    return None if heading is None else table.header.index(heading)


def group_heading(
    path: str, columns: Mapping[str, Sequence[str]], labels: Sequence[str], options: ReadOptions
) -> str | None:
    """Where `data.group_by` is not given. Raises `InputError` if a column only may be the groups."""
    if not options.settings.finds_groups:
        return None
    clear, unclear = {}, []
    for heading, cells in columns.items():
        subject = SUBJECT.fullmatch(column_key(heading))
        if not (subject or (words(heading) or [""])[-1] in IDS):
            continue
        filled = [(cell, label) for cell, label in zip(cells, labels, strict=True) if cell]
        values = {cell for cell, _ in filled}
        if len(values) < 2 or len(set(filled)) == len(values) == len({label for _, label in filled}):
            continue  # It says nothing, or it only repeats the labels, as `class_id` does.
        if subject and (len(values) >= FEWEST_GROUPS or len(values) == len(filled)):
            clear[heading] = SUBJECTS.index(subject[1])
        elif len(values) < len(filled) and (subject or len(values) >= FEWEST_GROUPS):
            unclear.append(heading)
    if clear or not unclear or options.is_shifted:
        return min(clear, key=clear.__getitem__, default=None)
    raise InputError(
        f"{path}: several images have the same {some(list(map(repr, unclear)))}, so they may show one "
        f"subject. To keep those in one split, set data.group_by: {unclear[0]}. If they are unrelated, set "
        "data.group_by: false."
    )
