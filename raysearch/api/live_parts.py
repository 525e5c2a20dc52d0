"""What a data set in memory is made of: the data sets that it joins or wraps, and what those say of it."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

from raysearch.api.live_images import LABEL_KEYS, image_and_label, is_normalised
from raysearch.api.live_transforms import Statistics, normalisations

CONTAINER_LIBRARIES = ("builtins", "collections", "numpy", "pandas", "pyarrow", "torch", "h5py", "zarr")
SAMPLE_ITEMS = 32


def is_dataset(value: Any) -> bool:
    """Torch's or Hugging Face's, or a class of the user's that a `DataLoader` would take."""
    kinds = type(value).__mro__
    if any(kind.__module__.startswith("h5py") for kind in kinds):
        return False
    if any(kind.__name__ in ("Dataset", "IterableDataset") for kind in kinds):
        return True
    is_container = any(kind.__module__.partition(".")[0] in CONTAINER_LIBRARIES for kind in kinds[:-1])
    if is_container or isinstance(value, Mapping | os.PathLike) or callable(value):
        return False
    return hasattr(type(value), "__getitem__") and hasattr(type(value), "__len__")


def is_hugging_face(dataset: Any) -> bool:
    return hasattr(type(dataset), "with_format")


def is_indexed(dataset: Any) -> bool:
    is_iterable = any(kind.__name__ == "IterableDataset" for kind in type(dataset).__mro__)
    return hasattr(type(dataset), "__len__") and not is_iterable


def is_join(value: Any) -> bool:
    """Whether it is a list of data sets."""
    return isinstance(value, list | tuple) and len(value) > 0 and all(map(is_dataset, value))


def parts_of(dataset: Any) -> list[Any]:
    """The data sets that it holds, under whatever names."""
    if is_hugging_face(dataset):
        return []
    parts = []
    for value in getattr(dataset, "__dict__", {}).values():
        if is_dataset(value):
            parts.append(value)
        elif is_join(value):
            parts += value
    return parts


def label_column(dataset: Any) -> str | None:
    """The column of a Hugging Face data set that has named classes."""
    named = [column for column, kind in (dataset.features or {}).items() if hasattr(kind, "names")]
    usual = [column for column in named if column in LABEL_KEYS]
    if usual or len(named) == 1:
        return str((usual or named)[0])
    return None


def stated_classes(dataset: Any) -> list[str]:
    """The names of its labels, if it has them itself and not only through a part."""
    if is_hugging_face(dataset):
        column = label_column(dataset)
        return list(dataset.features[column].names) if column else []
    if inspect.getattr_static(dataset, "classes", None) is None:
        return []
    classes = dataset.classes
    if isinstance(classes, Mapping) and all(isinstance(number, int) for number in classes.values()):
        classes = sorted(classes, key=classes.__getitem__)
    return [str(name) for name in classes] if hasattr(classes, "__iter__") else []


def class_lists(dataset: Any) -> list[list[str]]:
    """Its classes, or else those of each of its parts."""
    if classes := stated_classes(dataset):
        return [classes]
    return [classes for part in parts_of(dataset) for classes in class_lists(part)]


def all_classes(lists: list[list[str]]) -> list[str]:
    """The first list that has every name, or else the names in `ImageFolder`'s order."""
    names = {name for classes in lists for name in classes}
    return next((classes for classes in lists if names <= set(classes)), sorted(names))


def stated_normalisation(dataset: Any) -> Statistics | None:
    """That which it applies itself, and not through a part."""
    if is_hugging_face(dataset):
        candidates = [hugging_face_transform(dataset)]
    else:
        attributes = getattr(dataset, "__dict__", {})
        declared = normalisations(attributes.get("transform"))
        if len(declared) == 1 and _is_library_step(dataset):
            return declared[0]
        candidates = [*filter(callable, attributes.values()), getattr(type(dataset), "__getitem__", None)]
    found = [statistics for candidate in candidates for statistics in normalisations(candidate)]
    if not found or any(statistics != found[0] for statistics in found):
        return None
    return found[0] if _gives_normalised_images(dataset) else None


def _is_library_step(dataset: Any) -> bool:
    """A function may hold a `Normalize` that it does not call, where a `Compose` calls all its steps."""
    return bool(type(dataset.transform).__module__.startswith(("torchvision.", "torch.")))


def _gives_normalised_images(dataset: Any) -> bool:
    if not is_indexed(dataset):
        return True
    numbers = range(0, len(dataset), len(dataset) // SAMPLE_ITEMS + 1)
    return any(is_normalised(image_and_label(dataset[number])[0]) for number in numbers)


def normalisation(dataset: Any) -> Statistics | None:
    """Its own, or else that of the first of its parts that has one."""
    return stated_normalisation(dataset) or next(filter(None, map(normalisation, parts_of(dataset))), None)


def hugging_face_transform(dataset: Any) -> Any:
    """What `with_transform` or `set_transform` was given, if anything."""
    return getattr(dataset, "format", {}).get("format_kwargs", {}).get("transform")
