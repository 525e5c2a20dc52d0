"""Choose the reader for a data source, and index the source's images, labels and splits."""

import os
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path, PurePath

import numpy as np

from raysearch.data.cache import cache_folder
from raysearch.data.classes import choose_classes
from raysearch.data.holdout import for_audit
from raysearch.data.images import Files
from raysearch.data.index import DataAbsent, ImageIndex
from raysearch.data.sources import built_in, folders, npz, parquet, table
from raysearch.data.sources.options import ReadOptions
from raysearch.errors import InputError
from raysearch.passwords import without_passwords
from raysearch.spec.data import Data

BUILT_IN: dict[str, Callable[[Path, bool], ImageIndex]] = {
    "digits": built_in.digits,
    "cifar10": built_in.cifar10,
    "cifar100": built_in.cifar100,
    "fashion_mnist": built_in.fashion_mnist,
    "imagenet": built_in.imagenet,
    "tiny_imagenet": built_in.tiny_imagenet,
    "restricted_imagenet": built_in.restricted_imagenet,
}
"""Each takes the folder that holds the data, and whether it may download."""

FILES: dict[str, Callable[[str, ReadOptions], ImageIndex]] = {
    ".parquet": parquet.read,
    ".npz": npz.read,
    ".csv": table.read,
    ".tsv": table.read,
    ".jsonl": table.read,
}


def check(settings: Data) -> None:
    """Raise `InputError` unless the source is built in or exists. Reads and downloads nothing."""
    source = settings.source
    for name, shifted in settings.shifted.items():
        if "://" not in shifted and not os.path.exists(shifted):
            raise InputError(f"data.shifted.{name}: {shifted} does not exist.")
    if settings.images and not os.path.isdir(settings.images):
        raise InputError(f"data.images: {settings.images} is not a folder.")
    if source in BUILT_IN:
        ReadOptions.of(settings).refuse_layout(f"{source} is built in")
        if settings.group_by:
            raise InputError(f"data.group_by: {source} has no columns to group by. Remove the setting.")
    elif "://" in source:
        parquet.locate(source)
    elif not os.path.exists(source):
        close = get_close_matches(name_of(source).lower(), BUILT_IN, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"Give a folder, a file or {', '.join(BUILT_IN)}."
        raise InputError(f"data.source: {source} does not exist. {hint}")


def name_of(source: str) -> str:
    """Return the last part of a source's path or URI, without passwords or a query."""
    return PurePath(without_passwords(source).partition("?")[0] if "://" in source else source).name


def read(settings: Data, download: bool, audit: bool = False) -> ImageIndex:
    """Index `data.source`. `download` allows a missing built-in data set to be fetched."""
    check(settings)
    source = settings.source
    try:
        if source in BUILT_IN:
            index = BUILT_IN[source](Path(settings.root or cache_folder()), download)
        else:
            index = _reader(source)(source, ReadOptions.of(settings))
    except OSError as error:
        raise InputError(f"data.source: {name_of(source)} cannot be read: {error}") from error
    _name_classes(index, settings)
    if audit:
        index = for_audit(index, settings)
    # An audited model that names its classes may be tested on any subset of them, even a single one.
    if not (audit and isinstance(settings.classes, tuple)):
        index.check(name_of(source))
    return index


def _name_classes(index: ImageIndex, settings: Data) -> None:
    sizes = np.bincount(index.labels, minlength=len(index.classes)).tolist()
    names, of_label, notes = choose_classes(dict(zip(index.classes, sizes, strict=True)), settings)
    numbers = {name: number for number, name in enumerate(names)}
    renumbered = np.array([numbers.get(of_label.get(name, ""), -1) for name in index.classes], np.int64)
    index.classes = tuple(names)
    index.labels = renumbered[index.labels]
    index.warnings += notes


def read_shifted(name: str, settings: Data) -> ImageIndex:
    """Index `data.shifted.<name>`. It needs no training images, and may have a single class."""
    source = settings.shifted[name]
    key = f"data.shifted.{name}"
    try:
        return _reader(source, key)(source, ReadOptions.for_shifted(settings))
    except DataAbsent as error:
        raise InputError(f"{key}: {error}") from None
    except OSError as error:
        raise InputError(f"{key}: {name_of(source)} cannot be read: {error}") from error


def files_read(source: str, settings: Data) -> set[str]:
    """The local files that `data.source` or a shifted set is read from."""
    if source in BUILT_IN:
        return built_in.stored_files(source, Path(settings.root or cache_folder()))
    reader = _reader(source)
    if reader is npz.read:
        return {source}
    options = ReadOptions.of(settings) if source == settings.source else ReadOptions.for_shifted(settings)
    images = reader(source, options).images
    names = map(images.name, range(len(images.names))) if isinstance(images, Files) else ()
    return {*options.files_used, *names}


def _reader(source: str, key: str = "data.source") -> Callable[[str, ReadOptions], ImageIndex]:
    path = Path(source)
    if "://" in source:
        return parquet.read
    if path.is_dir():
        return parquet.read if parquet.found_in(path) else folders.read
    if path.suffix.lower() not in FILES:
        raise InputError(f"{key}: {source} should be a folder, or a file ending in {', '.join(FILES)}.")
    return FILES[path.suffix.lower()]
