"""Data sets in memory, from torch or Hugging Face, as Parquet files that workers can read."""

import hashlib
import io
import itertools
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from raysearch.data.cache import cache_folder, key_of
from raysearch.data.index import SPLIT_NAMES
from raysearch.errors import InputError

ROWS_AT_ONCE = 100
ROUNDING = 1e-3
"""How far outside [0, 1] a pixel may lie once its normalisation is undone."""
Statistics = tuple[list[float], list[float]]


def with_data_saved(data: Any) -> Any:
    """A spec's `data`, or a source alone, with a folder in place of each data set in memory."""
    if _splits(data):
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
    return next(filter(None, map(_normalisation, _splits(source).values())), None)


def _splits(source: Any) -> dict[str, Any]:
    """Empty unless the source is a data set, or a mapping of them by split, such as a `DatasetDict`."""
    parts = dict(source) if isinstance(source, Mapping) else {"train": source}
    return parts if all(map(_is_dataset, parts.values())) else {}


def _is_dataset(value: Any) -> bool:
    return any(kind.__name__ in ("Dataset", "IterableDataset") for kind in type(value).__mro__)


def saved_source(source: Any) -> Any:
    """A folder for a data set in memory, which is the same for the same images. Anything else is left."""
    if not (splits := _splits(source)):
        return source
    if unknown := [str(name) for name in splits if str(name).lower() not in SPLIT_NAMES]:
        raise InputError(f"`{unknown[0]}` is not a split. Give train, validation and test, or some of them.")
    (home := cache_folder() / "notebook").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home) as temporary:
        (draft := Path(temporary, type(source).__name__)).mkdir()
        digests = [(name, _write(own, draft / f"{name}.parquet")) for name, own in sorted(splits.items())]
        folder = home / key_of(tuple(digests))[:16] / draft.name
        if not folder.exists():
            folder.parent.mkdir(exist_ok=True)
            draft.rename(folder)
    return os.fspath(folder)


def _write(dataset: Any, path: Path) -> str:
    """Returns the file's digest."""
    tables = _hugging_face_tables(dataset) if hasattr(dataset, "with_format") else _torch_tables(dataset)
    if (first := next(tables, None)) is None:
        raise InputError(f"The {type(dataset).__name__} holds no images.")
    with pq.ParquetWriter(path, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hugging_face_tables(dataset: Any) -> Iterator[pa.Table]:
    """With every column, since one of them may say whose image each is."""
    from datasets.table import embed_table_storage

    for table in dataset.with_format("arrow").iter(ROWS_AT_ONCE):
        yield embed_table_storage(table)


def _torch_tables(dataset: Any) -> Iterator[pa.Table]:
    names = {"names": [str(name) for name in _inherited(dataset, "classes") or ()]}
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": names}}})}
    rows = _rows(dataset)
    while batch := list(itertools.islice(rows, ROWS_AT_ONCE)):
        images, labels = zip(*batch, strict=True)
        yield pa.table({"image": pa.array(images, pa.binary()), "label": labels}, metadata=metadata)


def _rows(dataset: Any) -> Iterator[tuple[bytes, int | str]]:
    """Each image as a file's content, with its label."""
    is_plain = not (getattr(dataset, "transform", None) or getattr(dataset, "target_transform", None))
    if type(dataset).__name__ == "ImageFolder" and is_plain:
        yield from ((Path(file).read_bytes(), label) for file, label in dataset.samples)
        return
    statistics = _normalisation(dataset)
    items = dataset if hasattr(dataset, "__iter__") else map(dataset.__getitem__, range(len(dataset)))
    for number, item in enumerate(items):
        where = f"Item {number} of the {type(dataset).__name__}"
        pair = [item.get("image"), item.get("label")] if isinstance(item, Mapping) else item
        if not isinstance(pair, tuple | list) or len(pair) < 2 or pair[0] is None:
            raise InputError(f"{where} should be an image and its label, or a dict of `image` and `label`.")
        yield _as_png(pair[0], statistics, where), _as_label(pair[1], where)


def _inherited(dataset: Any, name: str) -> Any:
    """A `Subset` has the classes and the transform of the data set that it is taken from."""
    while not hasattr(dataset, name) and hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    return getattr(dataset, name, None)


def _normalisation(dataset: Any) -> Statistics | None:
    transform = _inherited(dataset, "transform")
    for step in getattr(transform, "transforms", [transform]):
        if type(step).__name__ == "Normalize":
            return np.ravel(step.mean).tolist(), np.ravel(step.std).tolist()
    return None


def _as_label(label: Any, where: str) -> int | str:
    plain = label.tolist() if hasattr(label, "tolist") else label
    if not isinstance(plain, int | str):
        raise InputError(f"{where} should have one class as its label: a whole number or a name.")
    return plain


def _as_png(image: Any, statistics: Statistics | None, where: str) -> bytes:
    if not isinstance(image, Image.Image):
        image = Image.fromarray(_as_pixels(image, statistics, where))
    image = image.convert("RGB") if image.mode in ("CMYK", "YCbCr") else image
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def _as_pixels(image: Any, statistics: Statistics | None, where: str) -> Any:
    """H×W or H×W×C, in uint8."""
    pixels = np.asarray(image)
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and pixels.shape[2] > 4:
        pixels = pixels.transpose(1, 2, 0)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.dtype.kind not in "uif":
        raise InputError(f"{where} should be a PIL image, or an array of C×H×W or H×W×C, not {pixels.shape}.")
    if pixels.dtype != np.uint8:
        pixels = pixels * statistics[1] + statistics[0] if statistics else pixels
        if not -ROUNDING <= pixels.min() <= pixels.max() <= 1 + ROUNDING:
            raise InputError(
                f"{where} has pixels from {pixels.min():.3g} to {pixels.max():.3g}. Give them as uint8, or "
                "as floats from 0 to 1: noise and corruptions come before a model's normalisation."
            )
        pixels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels
