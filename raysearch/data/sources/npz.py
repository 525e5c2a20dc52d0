"""NumPy archives: `images` and `labels`, or a pair per split such as `x_train` and `y_train`."""

import re
import zipfile
import zlib
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data.bit_depth import choose_bit_depth
from raysearch.data.decode import bits_used, top_8_bits
from raysearch.data.images import Arrays
from raysearch.data.index import SPLIT_NAMES, ImageIndex, distinct, some
from raysearch.data.sources.columns import infer_groups, split_in
from raysearch.data.sources.options import ReadOptions
from raysearch.data.sources.split_names import looks_like_split
from raysearch.errors import InputError

IMAGE_KEYS = ("images", "image", "x", "data")
LABEL_KEYS = ("labels", "label", "y", "targets")
SPLIT_WORD = re.compile("^({0})_|_({0})$".format("|".join(SPLIT_NAMES)))


def read(source: str, options: ReadOptions) -> ImageIndex:
    options.refuse_layout(f"{source} holds arrays")
    arrays = _load(source)

    def find(stems: tuple[str, ...], split: str) -> NDArray[Any] | None:
        words = [word for word, meaning in SPLIT_NAMES.items() if meaning == split]
        keys = [key for stem in stems for word in words for key in (f"{stem}_{word}", f"{word}_{stem}")]
        return next(
            (arrays[key] for key in (*keys, *(stems if split == "train" else ())) if key in arrays), None
        )

    def column(stems: tuple[str, ...], split: str, count: int) -> list[str]:
        values = find(stems, split)
        if values is None or values.shape not in ((count,), (count, 1)):
            raise InputError(
                f"{source} needs an array `{stems[0]}` with one value for each of the {count:,} {split} "
                f"images. It has {some([f'{key} {array.shape}' for key, array in arrays.items()], 12)}."
            )
        return _texts(values, f"{source}: {stems[0]}")

    sizes: dict[str, int] = {}
    parts = []
    labels = []
    splits = []
    for split in ("train", "validation", "test"):
        if (images := find(IMAGE_KEYS, split)) is not None and images.size:
            parts.append(_pixels(images, source))
            labels += column(LABEL_KEYS, split, len(images))
            sizes[split] = len(images)
            splits += [split] * len(images)
    if not parts:
        raise InputError(
            f"{source} needs arrays `images` and `labels`, or `x_train` and `y_train`. "
            f"It has {some(list(arrays), 12) or 'none'}."
        )
    if len({part.shape[1:] for part in parts}) > 1:
        raise InputError(f"{source}: the splits' images differ in shape: {[part.shape for part in parts]}.")

    def whole(stem: str) -> list[str]:
        return [cell for split, size in sizes.items() for cell in column((stem,), split, size)]

    stems = {SPLIT_WORD.sub("", key) for key in arrays} - {*IMAGE_KEYS, *LABEL_KEYS, "classes"}
    others = {}
    for stem in sorted(stems):
        with suppress(InputError):  # It has no value for each image.
            others[stem] = whole(stem)
    if len(sizes) == 1 and "split" in others:
        splits = [SPLIT_NAMES.get(value.lower(), "") for value in others["split"]]
        if "" in splits:
            raise InputError(f"{source}: `split` should hold train, validation or test for each image.")
    if not options.is_shifted:
        _refuse_unused_splits(arrays, set(splits), source)
    groups = (
        whole(options.group_by.lower()) if options.group_by else infer_groups(source, others, labels, options)
    )

    classes = None
    if "classes" in arrays:
        classes = distinct(_texts(arrays["classes"], f"{source}: classes"))
        names = {name: name for name in classes} | {str(number): name for number, name in enumerate(classes)}
        if unknown := sorted(set(labels) - set(names)):
            raise InputError(f"{source}: `classes` has {len(classes)} names, none for label {some(unknown)}.")
        labels = [names[label] for label in labels]
    bits = [bits_used(image) for part in parts if part.dtype == np.uint16 for image in part]
    depth = choose_bit_depth(np.array(bits), options.settings)
    parts = [_in_8_bits(part, depth, source) for part in parts]
    pixels = parts[0] if len(parts) == 1 else np.concatenate(parts)
    index = ImageIndex.of(Arrays(pixels), labels, splits, groups or None, classes)
    index.bit_depth = depth
    return index


def _refuse_unused_splits(arrays: dict[str, NDArray[Any]], splits_read: set[str], source: str) -> None:
    """Where no test split was read, an array such as `test_indices` or `x_holdout` may be meant as one."""
    if "test" in splits_read:
        return
    for key, array in arrays.items():
        if array.size <= 1:
            continue
        name = re.sub(r"^[xy]|[xy]$", "", key)  # Keys are in lower case, so `xTest` is one word.
        if looks_like_split(name) and split_in(name) not in splits_read:
            raise InputError(
                f"{source}: `{key}` may be a split. Save each split as a pair such as `x_test` and `y_test`, "
                "or each image's split in an array `split`."
            )


def _load(source: str) -> dict[str, NDArray[Any]]:
    try:
        with open(source, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {key.lower(): np.asarray(archive[key]) for key in archive.files}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{source} should hold plain arrays, saved with numpy.savez: {error}") from error


def _texts(values: NDArray[Any], where: str) -> list[str]:
    if values.dtype.kind == "f":
        if not (np.isfinite(values).all() and (values == np.rint(values)).all()):
            raise InputError(f"{where} should be whole numbers or names.")
        values = values.astype(np.int64)
    return [
        value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values.flat
    ]


def _pixels(images: NDArray[Any], source: str) -> NDArray[Any]:
    """N×H×W×C, from that, N×C×H×W or N×H×W."""
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim == 4 and images.shape[1] <= 4 < images.shape[3]:
        images = images.transpose(0, 2, 3, 1)
    if images.ndim != 4 or images.shape[3] > 4 or images.dtype.kind not in "uif":
        raise InputError(
            f"{source}: images should be numbers, N×H×W, N×H×W×C or N×C×H×W with up to 4 channels, "
            f"not {images.dtype} {images.shape}."
        )
    return images


def _in_8_bits(images: NDArray[Any], bit_depth: int | None, source: str) -> NDArray[np.uint8]:
    if images.dtype == np.uint8:
        return images
    if images.dtype == np.uint16 and bit_depth:
        return top_8_bits(images, bit_depth)
    low, high = images.min(), images.max()
    if images.dtype == np.uint16:
        white = 65535
    elif high <= 1:
        white = 1
    else:
        white = 255
    # Fractions above 1 are more likely normalised than on the 0-255 scale.
    if not 0 <= low <= high <= white or (white == 255 and (images % 1).any()):
        raise InputError(
            f"{source}: pixels run from {low:g} to {high:g}. "
            "Save them without normalisation, as uint8 or as floats from 0 to 1."
        )
    pixels: NDArray[np.uint8] = np.rint(images * np.float32(255 / white)).astype(np.uint8)
    return pixels
