"""The built-in data sets.

The small ones are downloaded, with torchvision's addresses, checksums and class names. The ImageNets are
read from the user's copy, and their labelled `val` images serve as the test split.
"""

import gzip
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data.images import Arrays, Files
from raysearch.data.index import DataAbsent, ImageIndex, some
from raysearch.data.sources.listing import is_image, subfolders, walk
from raysearch.data.sources.table_files import read_csv
from raysearch.errors import InputError
from raysearch.store.download import MIRROR, fetch

STORED_AS = {
    "digits": (),
    "cifar10": ("cifar-10-batches-py/*", "cifar-10-python.tar.gz"),
    "cifar100": ("cifar-100-python/*", "cifar-100-python.tar.gz"),
    "fashion_mnist": ("*-idx?-ubyte.gz", "FashionMNIST/raw/*-idx?-ubyte.gz"),
}
"""The files of the small ones, within `data.root`."""


def digits(root: Path, download: bool) -> ImageIndex:
    from sklearn.datasets import load_digits

    data = load_digits()
    pixels = np.rint(data.images * (255 / 16)).astype(np.uint8)[..., None]
    labels = data.target.astype(np.int64)
    return ImageIndex(Arrays(pixels), labels, tuple("0123456789"), {"train": np.arange(len(labels))})


def cifar10(root: Path, download: bool) -> ImageIndex:
    from torchvision.datasets import CIFAR10

    return _cifar(CIFAR10, root, download)


def cifar100(root: Path, download: bool) -> ImageIndex:
    from torchvision.datasets import CIFAR100

    return _cifar(CIFAR100, root, download)


def fashion_mnist(root: Path, download: bool) -> ImageIndex:
    from torchvision.datasets import FashionMNIST

    flat = (root / FashionMNIST.resources[0][0]).exists()
    folder = root if flat else root / "FashionMNIST" / "raw"
    base = FashionMNIST.mirrors[0]
    arrays = [_idx(_fetch(base + name, md5, folder, download)) for name, md5 in FashionMNIST.resources]
    return _train_test_index(
        [images[..., None] for images in arrays[::2]], arrays[1::2], FashionMNIST.classes
    )


def _idx(path: Path) -> NDArray[np.uint8]:
    """Read a gzipped IDX file: the number of axes in byte 3, then each axis's length, then the values."""
    try:
        content = gzip.decompress(path.read_bytes())
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (gzip.BadGzipFile, zlib.error, EOFError, IndexError, ValueError) as error:
        raise InputError(f"{path} is damaged. Delete it, and it is downloaded again.") from error


def _cifar(kind: Any, root: Path, download: bool) -> ImageIndex:
    from torchvision.datasets.utils import check_integrity, extract_archive

    def load() -> ImageIndex:
        train = kind(root, train=True)
        test = kind(root, train=False)
        return _train_test_index([train.data, test.data], [train.targets, test.targets], train.classes)

    with suppress(RuntimeError):  # torchvision found the files missing or damaged
        return load()
    archive = _fetch(kind.url, kind.tgz_md5, root, download)
    if not check_integrity(archive, kind.tgz_md5):
        raise InputError(f"{archive} is damaged. Delete it, and it is downloaded again.")
    extract_archive(archive, root)
    return load()


def _train_test_index(
    images: list[NDArray[np.uint8]], labels: list[Any], classes: Sequence[str]
) -> ImageIndex:
    """Build the index from the images and labels of the train part and the test part, in that order."""
    every_label = np.concatenate(labels).astype(np.int64)
    train, test = np.split(np.arange(len(every_label)), [len(labels[0])])
    splits = {"train": train, "test": test}
    return ImageIndex(
        Arrays(np.concatenate(images)), every_label, tuple(classes), splits, official_order=True
    )


def _fetch(url: str, md5: str, folder: Path, download: bool) -> Path:
    """The file of that name in `folder`, downloaded if it is missing.

    A file that is there is never replaced, whatever its checksum: Debian's are compressed differently.
    """
    path = folder / url.rpartition("/")[2]
    if path.exists():
        return path
    if not download:
        raise DataAbsent(f"{path} is missing. `raysearch run` downloads it; or set data.root.")
    return fetch(url, md5, folder, remedy=f"Put the file in {folder}, or set data.root or {MIRROR}.")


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

KAGGLE_IMAGES = "ILSVRC/Data/CLS-LOC"
KAGGLE_LABELS = "LOC_val_solution.csv"
USUAL_FOLDERS = ("imagenet", KAGGLE_IMAGES, f"imagenet/{KAGGLE_IMAGES}")

LabelledFile = tuple[str, str, str]
"""An image's path, class and split."""


def imagenet(root: Path, download: bool) -> ImageIndex:
    root = _find_imagenet(root, *USUAL_FOLDERS)
    test = _val_files(root)
    return _imagenet_index(root, [*_class_files(root / "train", "train"), *test], 224)


def restricted_imagenet(root: Path, download: bool) -> ImageIndex:
    root = _find_imagenet(root, *USUAL_FOLDERS)
    wnids = [folder.name for folder in subfolders(root / "train")]
    if len(wnids) != 1000:
        raise InputError(
            f"restricted_imagenet picks its classes from ImageNet's 1,000, but {root / 'train'} has "
            f"{len(wnids):,} folders. Set data.root to the whole of ImageNet."
        )
    merged = {wnid: name for name, (first, last) in RESTRICTED.items() for wnid in wnids[first : last + 1]}
    test = [(path, merged[wnid], split) for path, wnid, split in _val_files(root) if wnid in merged]
    return _imagenet_index(
        root, [*_class_files(root / "train", "train", merged), *test], 224, list(RESTRICTED)
    )


def tiny_imagenet(root: Path, download: bool) -> ImageIndex:
    root = _find_imagenet(root, "tiny-imagenet-200")
    annotations = root / "val" / "val_annotations.txt"
    if annotations.exists() and any((root / "val" / "images").glob("*")):
        lines = [line.split() for line in annotations.read_text().splitlines() if line.strip()]
        # Sorted by class, as they are once moved into class folders.
        named = sorted((wnid, name) for name, wnid, *_ in lines)
        test = [(str(root / "val" / "images" / name), wnid, "test") for wnid, name in named]
    else:
        test = list(_class_files(root / "val", "test"))
    return _imagenet_index(root, [*_class_files(root / "train", "train"), *test], 64)


def stored_files(name: str, root: Path) -> set[str]:
    """The files in `root` that belong to a built-in data set."""
    if name in STORED_AS:
        return {str(file) for pattern in STORED_AS[name] for file in root.glob(pattern)}
    usual = ["tiny-imagenet-200"] if name == "tiny_imagenet" else USUAL_FOLDERS
    folder = _find_imagenet(root, *usual)
    images = {path for part in ("train", "val") for path in walk(folder / part) if is_image(path)}
    tables = [place / KAGGLE_LABELS for place in (folder, *folder.parents) if place.is_relative_to(root)]
    tables.append(folder / "val" / "val_annotations.txt")
    return images | {str(table) for table in tables if table.exists()}


def _find_imagenet(root: Path, *usual: str) -> Path:
    for folder in (root, *(root / name for name in usual)):
        if (folder / "train").is_dir() and (folder / "val").is_dir():
            if not os.listdir(folder / "train"):
                raise DataAbsent(f"{folder / 'train'} is empty. It needs a folder of images per class.")
            return folder
    raise InputError(
        f"Neither {root} nor {root / usual[0]} has the folders train and val. "
        "The ImageNets are not downloaded: set data.root to your copy."
    )


def _val_files(root: Path) -> list[LabelledFile]:
    """List `val`, labelled by its class folders or, if it has none, by Kaggle's table."""
    folder = root / "val"
    if subfolders(folder) or not (paths := list(filter(is_image, walk(folder)))):
        return list(_class_files(folder, "test"))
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


def _class_files(part: Path, split: str, merged: dict[str, str] | None = None) -> Iterator[LabelledFile]:
    for folder in subfolders(part):
        if label := folder.name if merged is None else merged.get(folder.name):
            yield from ((path, label, split) for path in walk(folder) if is_image(path))


def _imagenet_index(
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
