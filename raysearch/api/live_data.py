"""Data sets in memory, from torch or Hugging Face, as Parquet files that workers can read."""

import itertools
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from raysearch.api import live_hugging_face, live_parts
from raysearch.api.live_hugging_face import ROWS_AT_ONCE
from raysearch.api.live_rows import Relabelled, rows
from raysearch.api.live_transforms import Statistics as Statistics
from raysearch.data.cache import cache_folder, key_of
from raysearch.data.index import SPLIT_NAMES
from raysearch.errors import InputError
from raysearch.store.atomic import with_room
from raysearch.store.folder import STREAM_BYTES, Folder


def with_data_saved(data: Any) -> Any:
    """A spec's `data`, or a source alone, with a folder in place of each data set in memory."""
    is_in_memory = bool(_splits(data))
    if is_in_memory:
        return {"source": saved_source(data)}
    if not isinstance(data, Mapping):
        return data
    settings = dict(data)
    if "source" in settings:
        settings["source"] = saved_source(settings["source"])
    if isinstance(settings.get("shifted"), Mapping):
        settings["shifted"] = {name: saved_source(source) for name, source in settings["shifted"].items()}
    return settings


def normalisation_of(data: Any) -> Statistics | None:
    """The mean and std of the `Normalize` that a data set's transform ends with, if it has one."""
    source = data.get("source", data) if isinstance(data, Mapping) else data
    return next(filter(None, map(live_parts.normalisation, _splits(source).values())), None)


def _splits(source: Any) -> dict[str, Any]:
    """Empty unless the source is a data set, or a mapping of them by split, such as a `DatasetDict`."""
    parts = dict(source) if isinstance(source, Mapping) else {"train": source}
    return parts if all(map(live_parts.is_dataset, parts.values())) else {}


def saved_source(source: Any) -> Any:
    """A folder for a data set in memory, which is the same for the same images. Anything else is left."""
    splits = _splits(source)
    if not splits:
        return source
    unknown = [str(name) for name in splits if str(name).lower() not in SPLIT_NAMES]
    if unknown:
        raise InputError(f"`{unknown[0]}` is not a split. Give train, validation and test, or some of them.")
    home = cache_folder() / "notebook"
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home) as temporary:
        with_room(lambda: _write_splits(splits, Path(temporary)), home, STREAM_BYTES)
        draft = Folder(temporary)
        digests = [(name, draft.checksum(f"{name}.parquet")) for name in sorted(splits)]
        folder = home / key_of(tuple(digests))[:16] / type(source).__name__
        folder.mkdir(parents=True, exist_ok=True)
        for name, digest in digests:
            if Folder(folder).checksum(f"{name}.parquet") != digest:  # It is missing or damaged.
                Path(temporary, f"{name}.parquet").replace(folder / f"{name}.parquet")
    return os.fspath(folder)


def _write_splits(splits: dict[str, Any], folder: Path) -> None:
    """All get the same classes, since a split or a part that lacks one numbers the others differently."""
    train_first = sorted(splits, key=lambda name: SPLIT_NAMES[name.lower()] != "train")
    lists = [classes for name in train_first for classes in live_parts.class_lists(splits[name])]
    try:
        for name, dataset in splits.items():
            _write(dataset, live_parts.all_classes(lists), folder / f"{name}.parquet")
    except Relabelled:
        for name, dataset in splits.items():
            _write(dataset, [], folder / f"{name}.parquet")


def _write(dataset: Any, classes: list[str], path: Path) -> None:
    if live_parts.is_hugging_face(dataset) and not live_hugging_face.needs_its_items(dataset):
        tables = live_hugging_face.tables(dataset, classes)
    else:
        tables = _torch_tables(dataset, classes)
    first = next(tables, None)
    if first is None:
        raise InputError(f"The {type(dataset).__name__} holds no images.")
    with pq.ParquetWriter(path, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _torch_tables(dataset: Any, classes: list[str]) -> Iterator[pa.Table]:
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": classes}}}})}
    remaining = rows(dataset, classes)
    while batch := list(itertools.islice(remaining, ROWS_AT_ONCE)):
        images, labels = zip(*batch, strict=True)
        yield pa.table({"image": pa.array(images, pa.binary()), "label": labels}, metadata=metadata)
