"""Fetch an official set. A corruption appears in its folder whole and checked, or not at all."""

import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from filelock import FileLock

from raysearch.corruptions.catalog import Archive, OfficialSet, find
from raysearch.errors import InputError
from raysearch.store.download import MIRROR, address_of, byte_progress, fetch

ZENODO_TIMEOUT_SECONDS = 30
REMEDY = f"Try again, set {MIRROR} to a mirror, or unpack the set yourself."


def download(official: OfficialSet, folder: Path, names: Sequence[str]) -> None:
    """Fetch the archives that hold those of `names` that `folder` lacks."""
    if not (missing := set(names) - set(find(folder))):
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
                if missing.intersection(archive.names) - set(find(folder)):  # Another run may have got it.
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
        # Labels first: a corruption that is there can always be read.
        for path in (*unpacked.glob("labels.npy"), *find(unpacked).values()):
            if path.stem not in find(folder):
                path.replace(folder / path.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _unpack(tar: tarfile.TarFile, folder: Path) -> None:
    """Plain files only. `extractall` can be told that only from Python 3.11.4, and Debian 12 has 3.11.2."""
    for member in tar:
        name = PurePosixPath(member.name)
        if name.is_absolute() or ".." in name.parts or not (member.isfile() or member.isdir()):
            raise tarfile.TarError(f"{member.name} is no plain file, and may lead outside the destination")
        if content := tar.extractfile(member):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as file:
                shutil.copyfileobj(content, file)
