"""The small public data sets. Their addresses, checksums and class names are torchvision's."""

import gzip
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data.images import Arrays
from raysearch.data.index import DataAbsent, ImageIndex
from raysearch.errors import InputError
from raysearch.store.download import MIRROR, fetch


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
    return _official([images[..., None] for images in arrays[::2]], arrays[1::2], FashionMNIST.classes)


def _idx(path: Path) -> NDArray[np.uint8]:
    """An IDX file gives its number of axes in byte 3, then each one's length, then the values."""
    try:
        content = gzip.decompress(path.read_bytes())
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (gzip.BadGzipFile, zlib.error, EOFError, IndexError, ValueError) as error:
        raise InputError(f"{path} is damaged. Delete it, and it is downloaded again.") from error


def _cifar(kind: Any, root: Path, download: bool) -> ImageIndex:
    from torchvision.datasets.utils import check_integrity, extract_archive

    def load() -> ImageIndex:
        train, test = kind(root, train=True), kind(root, train=False)
        return _official([train.data, test.data], [train.targets, test.targets], train.classes)

    with suppress(RuntimeError):  # torchvision found the files missing or damaged
        return load()
    archive = _fetch(kind.url, kind.tgz_md5, root, download)
    if not check_integrity(archive, kind.tgz_md5):
        raise InputError(f"{archive} is damaged. Delete it, and it is downloaded again.")
    extract_archive(archive, root)
    return load()


def _official(images: list[NDArray[np.uint8]], labels: list[Any], classes: Sequence[str]) -> ImageIndex:
    """From the train and test parts."""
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
