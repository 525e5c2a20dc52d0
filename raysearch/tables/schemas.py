"""Every table of `results/`, and the columns that a spec adds to them."""

from collections import defaultdict

from raysearch.evaluation.kinds import KINDS
from raysearch.spec import Configuration, Spec
from raysearch.store.schemas import (
    BOOL,
    EVALUATED,
    FLOAT,
    INT,
    MODEL_KEY,
    TEXT,
    Columns,
    TableSchema,
    search_schemas,
)

ALWAYS_SHOWN = ("augment", "train_epochs", "train_batch_size", "train_lr", "train_weight_decay")


def table_schemas() -> dict[str, TableSchema]:
    declared = [column for kind in KINDS.values() for column in kind.summary_columns.items()]
    text_first = dict(sorted(declared, key=lambda column: column[1] != TEXT))
    summary = TableSchema(MODEL_KEY, {**EVALUATED, "label": TEXT, **text_first}, has_settings=True)
    evaluated = {name: schema for kind in KINDS.values() for name, schema in kind.tables.items()}
    return search_schemas() | {"summary": summary} | evaluated


def setting_columns(spec: Spec, shape: tuple[int, int, int]) -> Columns:
    """A typed column for each augmentation parameter, and each recipe setting that is set or searched."""
    defaults = Configuration().settings
    shown = {*ALWAYS_SHOWN, *(axis.column for space in spec.spaces.values() for axis in space.axes)}
    kinds: dict[str, set[type]] = defaultdict(set)
    for example in spec.examples:
        for column, value in example.in_pixels(min(shape[1:])).settings.items():
            kinds[column] |= set() if value is None else {type(value)}
            shown |= {column} if value != defaults.get(column) else set()
    types = {
        frozenset({bool}): BOOL,
        frozenset({int}): INT,
        frozenset({float}): FLOAT,
        frozenset({int, float}): FLOAT,
    }
    ordered = sorted(filter(shown.__contains__, kinds), key=lambda column: column.startswith("train_"))
    return {column: types.get(frozenset(kinds[column]), TEXT) for column in ordered}
