"""A Hugging Face data set as Arrow tables, with every column, since one may say whose image each is."""

import logging
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raysearch.api import live_parts
from raysearch.api.live_images import as_png, image_and_label
from raysearch.api.live_rows import RandomImages, check_fixed
from raysearch.errors import InputError

ROWS_AT_ONCE = 100


def needs_its_items(dataset: Any) -> bool:
    """Whether only its transform makes images of its columns, so that it is read as torch's are."""
    return bool(live_parts.hugging_face_transform(dataset)) and _image_column(dataset) is None


def tables(dataset: Any, classes: list[str]) -> Iterator[pa.Table]:
    """Its images as its transform gives them, unless that is random, and labels as positions in `classes`."""
    from datasets.table import embed_table_storage

    if not live_parts.is_indexed(dataset) and _first_table(dataset) != _first_table(dataset):
        raise RandomImages(dataset)
    is_transformed = _has_usable_transform(dataset)
    statistics = live_parts.stated_normalisation(dataset)
    start = 0
    for stored in dataset.with_format("arrow").iter(ROWS_AT_ONCE):
        table = embed_table_storage(stored)
        if is_transformed:
            numbers = range(start, start + len(table))
            images = [as_png(_image(dataset, at), statistics, f"Item {at} of the Dataset") for at in numbers]
            table = _with_images(table, _image_column(dataset), images)
        if live_parts.stated_classes(dataset) not in ([], classes) and classes:
            table = _with_classes(table, dataset, classes)
        start += len(table)
        yield table


def _first_table(dataset: Any) -> pa.Table | None:
    return next(dataset.with_format("arrow").iter(ROWS_AT_ONCE), None)


def _image(dataset: Any, number: int) -> Any:
    return image_and_label(dataset[number])[0]


def _image_column(dataset: Any) -> str | None:
    columns = (dataset.features or {}).items()
    return next((column for column, kind in columns if type(kind).__name__ == "Image"), None)


def _has_usable_transform(dataset: Any) -> bool:
    if not (live_parts.hugging_face_transform(dataset) and len(dataset)):
        return False
    try:
        check_fixed(dataset, dataset)
        as_png(_image(dataset, 0), live_parts.stated_normalisation(dataset), "Its first item")
    except InputError as error:
        cause = "is random" if isinstance(error, RandomImages) else "gives no pixels that can be recovered"
        logging.getLogger("raysearch").warning("The Dataset is read without its transform, which %s.", cause)
        return False
    return True


def _with_images(table: pa.Table, column: str | None, images: list[bytes]) -> pa.Table:
    field = table.schema.field(column)
    paths = [cell and cell["path"] for cell in table[column].to_pylist()]
    cells = [{"bytes": image, "path": path} for image, path in zip(images, paths, strict=True)]
    return table.set_column(table.schema.get_field_index(column), field, pa.array(cells, field.type))


def _with_classes(table: pa.Table, dataset: Any, classes: list[str]) -> pa.Table:
    from datasets import ClassLabel

    column = live_parts.label_column(dataset)
    features = dataset.features.copy()
    names = features[column].names
    features[column] = ClassLabel(names=classes)
    positions = pa.array([classes.index(name) for name in names])
    labels = pc.index_in(table[column], pa.array(range(len(names))))
    renumbered = positions.take(labels).fill_null(-1)  # -1 stays the label of an image that has none.
    table = table.set_column(table.schema.get_field_index(column), column, renumbered)
    return table.replace_schema_metadata(features.arrow_schema.metadata)
