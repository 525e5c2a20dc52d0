"""Which columns of a table hold the images' paths and their labels."""

from raysearch.data.index import some
from raysearch.data.sources.options import ReadOptions
from raysearch.data.sources.split_column import FLAG, flag_of, may_be_split
from raysearch.data.sources.table_files import Table, column_key
from raysearch.errors import InputError

PATH_COLUMNS = (
    *("path", "file_path", "image_path", "file_name", "file", "image", "img"),
    *("file_paths", "img_path", "image_file", "image_name", "img_name", "fname", "image_id", "img_id", "id"),
)
LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "class_name", "category", "target")


def path_headings(options: ReadOptions) -> tuple[str, ...]:
    return _headings(options.columns.path, PATH_COLUMNS, options)


def label_headings(options: ReadOptions) -> tuple[str, ...]:
    return _headings(options.columns.label or None, LABEL_COLUMNS, options)


def _headings(
    given: str | tuple[str, ...] | None, usual: tuple[str, ...], options: ReadOptions
) -> tuple[str, ...]:
    own = (given,) if isinstance(given, str) else given or ()
    return own if own and not options.is_shifted else own + usual


def find_path(table: Table, options: ReadOptions) -> int:
    if (position := table.find(path_headings(options))) is not None:
        return position
    if options.columns.path:
        return table.named(options.columns.path, "data.columns.path")
    raise InputError(
        f"{table.path} has no column `path`, only {table.headings}. Name the right one in data.columns.path."
    )


def find_labels(table: Table, options: ReadOptions) -> list[int]:
    """The column of labels, or the 0/1 column of each class. Empty if there is neither."""
    given = options.columns.label
    own = (given,) if isinstance(given, str) else given or ()
    if own and (not options.is_shifted or table.find(own) is not None):
        return [table.named(heading, "data.columns.label") for heading in own]
    if (position := table.find(LABEL_COLUMNS)) is not None:
        return [position]
    taken = [table.find([heading or ""]) for heading in (options.columns.split or None, options.group_by)]
    marks = [
        position
        for position, (heading, cells) in enumerate(zip(table.header, table.columns, strict=True))
        if heading and position not in taken and not FLAG.fullmatch(column_key(heading))
        if _holds_marks(cells)
    ]
    return marks if len(marks) > 1 and not _has_rival(table, [*marks, *taken]) else []


def _holds_marks(cells: list[str]) -> bool:
    """A few other cells are mistakes, which are then named with their line."""
    filled = [cell for cell in cells if cell]
    return 4 * sum(flag_of(cell) is not None for cell in filled) > 3 * len(filled)


def _has_rival(table: Table, used: list[int | None]) -> bool:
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
    labels = table.filled(positions[0]) if len(positions) == 1 else _marked(table, positions)
    if (
        len(positions) == 1
        and (row := next((n for n, x in enumerate(labels) if _is_list(x)), None)) is not None
    ):
        raise InputError(f"{table.where(row)}: the label {labels[row][:80]} should be one name or number.")
    return [label.replace("\N{NO-BREAK SPACE}", " ") for label in labels]


def _is_list(label: str) -> bool:
    return label[0] + label[-1] in ("[]", "{}") and (len(label) == 2 or "," in label or ":" in label)


def _marked(table: Table, positions: list[int]) -> list[str]:
    names = [table.header[position] for position in positions]
    if len(set(names)) < len(names):
        raise InputError(f"{table.path} has two columns for one class, among {some(names)}. Rename one.")
    labels = []
    for row, cells in enumerate(zip(*(table.columns[position] for position in positions), strict=True)):
        marked = [
            name for name, cell in zip(names, cells, strict=True) if cell and flag_of(cell) is not False
        ]
        if len(marked) != 1 or not flag_of(cells[names.index(marked[0])]):
            raise InputError(
                f"{table.where(row)} should have a 1 in exactly one of the columns {some(names)}, and 0 in "
                f"the rest, but it marks {some(marked) or 'none'}. An image has one class. If these columns "
                "are not the classes, name the right ones in data.columns.label."
            )
        labels.append(marked[0])
    return labels
