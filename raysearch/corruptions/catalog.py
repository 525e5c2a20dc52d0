"""The official corruption sets: where they are published, how to download them and where they lie on disk."""

import shutil
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from filelock import FileLock

from raysearch.errors import InputError
from raysearch.spec.final import BENCHMARK, CORRUPTION_GROUPS, CORRUPTIONS
from raysearch.store.download import MIRROR, address_of, byte_progress, fetch

CATEGORIES = {**CORRUPTION_GROUPS, "extra": CORRUPTIONS[len(BENCHMARK) :]}


@dataclass(frozen=True)
class Archive:
    file: str
    md5: str
    names: tuple[str, ...]
    """The corruptions it holds."""


@dataclass(frozen=True)
class OfficialSet:
    name: str
    shape: tuple[int, int, int]
    record: int
    """Its record on Zenodo."""
    archives: tuple[Archive, ...]
    is_in_test_order: bool = False
    """Whether its rows are known to be the test images, in their order."""


# By the name of the built-in data set. The checksums are those that torch-uncertainty records.
SETS = {
    "cifar10": OfficialSet(
        "CIFAR-10-C",
        (3, 32, 32),
        2535967,
        (Archive("CIFAR-10-C.tar", "56bf5dcef84df0e2308c6dcbcbbd8499", CORRUPTIONS),),
        is_in_test_order=True,
    ),
    "cifar100": OfficialSet(
        "CIFAR-100-C",
        (3, 32, 32),
        3555552,
        (Archive("CIFAR-100-C.tar", "11f0ed0f1191edbf9fa23466ae6021d3", CORRUPTIONS),),
        is_in_test_order=True,
    ),
    # A repaired copy: the original's frost folder holds the 1,000 classes of ImageNet.
    # It shows crops of ImageNet's validation images, which are not Tiny ImageNet's test images.
    "tiny_imagenet": OfficialSet(
        "Tiny-ImageNet-C",
        (3, 64, 64),
        8206060,
        (Archive("Tiny-ImageNet-C.tar", "f9c9a9dbdc11469f0b850190f7ad8be1", BENCHMARK),),
    ),
    "imagenet": OfficialSet(
        "ImageNet-C",
        (3, 224, 224),
        2235448,
        (
            Archive("noise.tar", "e80562d7f6c3f8834afb1ecf27252745", CATEGORIES["noise"]),
            Archive("blur.tar", "2d8e81fdd8e07fef67b9334fa635e45c", CATEGORIES["blur"]),
            Archive("weather.tar", "33ffea4db4d93fe4a428c40a6ce0c25d", CATEGORIES["weather"]),
            Archive("digital.tar", "89157860d7b10d5797849337ca2e5c03", CATEGORIES["digital"]),
            Archive("extra.tar", "d492dfba5fc162d8ec2c3cd8ee672984", CATEGORIES["extra"]),
        ),
    ),
}


def find_corruptions(folder: Path) -> dict[str, Path]:
    """Return the path of each corruption in a folder, in the benchmark's order.

    A corruption is stored as `<name>.npy`, `<name>/` or `<category>/<name>/`.
    """
    found = {}
    for category, names in CATEGORIES.items():
        for name in names:
            for path in (folder / f"{name}.npy", folder / name, folder / category / name):
                if path.exists():
                    found[name] = path
                    break
    return found


def set_folder(root: Path, official: OfficialSet) -> Path:
    """Return the set's folder: `root` if that holds corruptions itself, else a subfolder with its name."""
    subfolder = root / official.name
    return root if find_corruptions(root) and not find_corruptions(subfolder) else subfolder


ZENODO_TIMEOUT_SECONDS = 30
REMEDY = f"Try again, set {MIRROR} to a mirror, or unpack the set yourself."


def download(official: OfficialSet, folder: Path, names: Sequence[str]) -> None:
    """Download the archives for those corruptions in `names` that `folder` lacks.

    A corruption appears in the folder only once it is complete and its archive's checksum has passed.
    """
    if not (missing := set(names) - set(find_corruptions(folder))):
        return
    if unpublished := missing.difference(*(archive.names for archive in official.archives)):
        raise InputError(
            f"the download of {official.name} has no {', '.join(sorted(unpublished))}; "
            "remove it from `final.corruptions.names`, or use `source: generated`"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            for archive in official.archives:
                if missing.intersection(archive.names) - set(
                    find_corruptions(folder)
                ):  # Another run may have got it.
                    _install(official, archive, folder)
    except (OSError, tarfile.TarError) as error:
        raise InputError(f"could not download {official.name} into {folder}: {error}\n{REMEDY}") from error


def url(official: OfficialSet, archive: Archive) -> str:
    return address_of(f"https://zenodo.org/records/{official.record}/files/{archive.file}")


def _install(official: OfficialSet, archive: Archive, folder: Path) -> None:
    staging = folder / ".partial"
    shutil.rmtree(staging, ignore_errors=True)  # What a killed download left.
    try:
        path = fetch(
            url(official, archive), archive.md5, staging, remedy=REMEDY, timeout=ZENODO_TIMEOUT_SECONDS
        )
        with (
            byte_progress() as progress,
            progress.open(path, "rb", description=f"Unpacking {archive.file}") as file,
            tarfile.open(fileobj=file) as tar,
        ):
            _unpack(tar, staging)
        unpacked = staging / official.name if (staging / official.name).is_dir() else staging
        # Move the labels first, so that any corruption that has arrived can be read.
        for path in (*unpacked.glob("labels.npy"), *find_corruptions(unpacked).values()):
            if path.stem not in find_corruptions(folder):
                path.replace(folder / path.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _unpack(tar: tarfile.TarFile, folder: Path) -> None:
    """Extract plain files, and refuse links and paths that leave `folder`.

    tarfile's own `filter` needs Python 3.11.4, and Debian 12 has 3.11.2.
    """
    for member in tar:
        name = PurePosixPath(member.name)
        if name.is_absolute() or ".." in name.parts or not (member.isfile() or member.isdir()):
            raise tarfile.TarError(f"{member.name} is no plain file, and may lead outside the destination")
        if content := tar.extractfile(member):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as file:
                shutil.copyfileobj(content, file)
