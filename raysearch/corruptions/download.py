"""Fetch an official set. A corruption appears in its folder whole and checked, or not at all."""

import os
import shutil
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from rich.console import Console
from rich.progress import DownloadColumn, Progress, TaskID

from raysearch.corruptions.catalog import Archive, OfficialSet, find
from raysearch.errors import InputError

MIRROR = "RAYSEARCH_MIRROR"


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
        raise InputError(
            f"could not download {official.name} into {folder}: {error}\n"
            f"Try again, set {MIRROR} to a mirror, or unpack the set there yourself."
        ) from error


def url(official: OfficialSet, archive: Archive) -> str:
    base = os.environ.get(MIRROR) or f"https://zenodo.org/records/{official.record}/files"
    return f"{base.rstrip('/')}/{archive.file}"


def _install(official: OfficialSet, archive: Archive, folder: Path) -> None:
    staging = folder / ".partial"
    shutil.rmtree(staging, ignore_errors=True)  # What a killed download left.
    try:
        columns = (*Progress.get_default_columns(), DownloadColumn())
        with Progress(*columns, console=Console(stderr=True)) as progress:
            _fetch(url(official, archive), archive, staging, progress)
            with (
                progress.open(staging / archive.file, "rb", description=f"Unpacking {archive.file}") as file,
                tarfile.open(fileobj=file) as tar,
            ):
                tar.extractall(staging, filter="data")
        unpacked = staging / official.name if (staging / official.name).is_dir() else staging
        # Labels first: a corruption that is there can always be read.
        for path in (*unpacked.glob("labels.npy"), *find(unpacked).values()):
            if path.stem not in find(folder):
                path.replace(folder / path.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _fetch(address: str, archive: Archive, into: Path, progress: Progress) -> None:
    import pooch

    bar = _Bar(progress, progress.add_task(f"Downloading {archive.file}", total=None))
    downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=2**20)
    try:
        pooch.retrieve(address, f"md5:{archive.md5}", archive.file, into, downloader=downloader)
    except OSError:
        raise  # Among them a malformed address, which is a ValueError too.
    except ValueError as error:
        raise InputError(
            f"{address} has a bad checksum: its MD5 should be {archive.md5}. It was discarded; "
            f"try again, or set {MIRROR} to a mirror."
        ) from error


@dataclass
class _Bar:
    """A rich progress bar with the interface that pooch drives."""

    progress: Progress
    task: TaskID
    total: int = 0

    def update(self, size: int) -> None:
        self.progress.update(self.task, advance=size, total=self.total or None)

    def reset(self) -> None:
        self.progress.update(self.task, completed=0)

    def close(self) -> None:
        self.progress.refresh()
