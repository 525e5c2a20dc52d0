"""The ImageNets in their usual layouts. Their labelled `val` images serve as the test split."""

import os
from collections.abc import Iterator
from pathlib import Path

from raysearch.data.images import Files
from raysearch.data.index import DataAbsent, ImageIndex, some
from raysearch.data.sources.listing import is_image, subfolders, walk
from raysearch.data.sources.table_files import read_csv
from raysearch.errors import InputError

# First and last ImageNet index of each class (Tsipras et al., Robustness May Be at Odds with Accuracy).
RESTRICTED = {
    "dog": (151, 268),
    "cat": (281, 285),
    "frog": (30, 32),
    "turtle": (33, 37),
    "bird": (80, 100),
    "primate": (365, 382),
    "fish": (389, 397),
    "crab": (118, 121),
    "insect": (300, 319),
}

KAGGLE_IMAGES, KAGGLE_LABELS = "ILSVRC/Data/CLS-LOC", "LOC_val_solution.csv"
USUAL_FOLDERS = ("imagenet", KAGGLE_IMAGES, f"imagenet/{KAGGLE_IMAGES}")

LabelledFile = tuple[str, str, str]
"""An image's path, class and split."""


def imagenet(root: Path, download: bool) -> ImageIndex:
    root = _find(root, *USUAL_FOLDERS)
    test = _val_entries(root)
    return _index(root, [*_entries(root / "train", "train"), *test], 224)


def restricted_imagenet(root: Path, download: bool) -> ImageIndex:
    root = _find(root, *USUAL_FOLDERS)
    wnids = [folder.name for folder in subfolders(root / "train")]
    if len(wnids) != 1000:
        raise InputError(
            f"restricted_imagenet picks its classes from ImageNet's 1,000, but {root / 'train'} has "
            f"{len(wnids):,} folders. Set data.root to the whole of ImageNet."
        )
    merged = {wnid: name for name, (first, last) in RESTRICTED.items() for wnid in wnids[first : last + 1]}
    test = [(path, merged[wnid], split) for path, wnid, split in _val_entries(root) if wnid in merged]
    return _index(root, [*_entries(root / "train", "train", merged), *test], 224, list(RESTRICTED))


def tiny_imagenet(root: Path, download: bool) -> ImageIndex:
    root = _find(root, "tiny-imagenet-200")
    annotations = root / "val" / "val_annotations.txt"
    if annotations.exists() and any((root / "val" / "images").glob("*")):
        lines = [line.split() for line in annotations.read_text().splitlines() if line.strip()]
        # Sorted by class, as they are once moved into class folders.
        named = sorted((wnid, name) for name, wnid, *_ in lines)
        test = [(str(root / "val" / "images" / name), wnid, "test") for wnid, name in named]
    else:
        test = list(_entries(root / "val", "test"))
    return _index(root, [*_entries(root / "train", "train"), *test], 64)


def _find(root: Path, *usual: str) -> Path:
    for folder in (root, *(root / name for name in usual)):
        if (folder / "train").is_dir() and (folder / "val").is_dir():
            if not os.listdir(folder / "train"):
                raise DataAbsent(f"{folder / 'train'} is empty. It needs a folder of images per class.")
            return folder
    raise InputError(
        f"Neither {root} nor {root / usual[0]} has the folders train and val. "
        "The ImageNets are not downloaded: set data.root to your copy."
    )


def _val_entries(root: Path) -> list[LabelledFile]:
    """From class folders or, as ImageNet is shipped, from one folder and Kaggle's table of labels."""
    folder = root / "val"
    if subfolders(folder) or not (paths := list(filter(is_image, walk(folder)))):
        return list(_entries(folder, "test"))
    places = (place / KAGGLE_LABELS for place in (root, *root.parents[: len(Path(KAGGLE_IMAGES).parts)]))
    if (file := next(filter(os.path.isfile, places), None)) is None:
        raise InputError(
            f"{folder} has no class folders, so its labels are unknown. Put Kaggle's {KAGGLE_LABELS} in "
            f"{root}, or move the images into a folder per class, such as n01440764."
        )
    table = read_csv(str(file), ["ImageId"], ["PredictionString"])
    ids, boxes = (table.filled(table.named(name, "data.root")) for name in ("ImageId", "PredictionString"))
    wnids = {name: box.split()[0] for name, box in zip(ids, boxes, strict=True)}
    if unlisted := [os.path.basename(path) for path in paths if Path(path).stem not in wnids]:
        raise InputError(f"{file} has no label for {some(unlisted)}. Add them, or remove those images.")
    # Sorted by class, as they are once moved into class folders.
    return [(path, wnid, "test") for wnid, path in sorted((wnids[Path(path).stem], path) for path in paths)]


def _entries(part: Path, split: str, merged: dict[str, str] | None = None) -> Iterator[LabelledFile]:
    for folder in subfolders(part):
        if label := folder.name if merged is None else merged.get(folder.name):
            yield from ((path, label, split) for path in walk(folder) if is_image(path))


def _index(
    root: Path, entries: list[LabelledFile], side: int, classes: list[str] | None = None
) -> ImageIndex:
    if {split for _, _, split in entries} != {"train", "test"}:
        raise InputError(
            f"In {root}, train and val each need a folder of images per class, such as n01440764."
        )
    paths, labels, splits = zip(*entries, strict=True)
    names = [path[len(str(root)) + 1 :] for path in paths]
    index = ImageIndex.of(Files(root, names), labels, splits, classes=classes)
    index.image_size = side
    return index
