"""The run folder that belongs to a search's images, so that it replaces no search of other images."""

import contextlib
import functools
import glob
import itertools
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from raysearch.errors import InputError
from raysearch.evaluation.kinds.labels import LabelsEvaluation, TrainingImagesEvaluation
from raysearch.evaluation.models import DATA
from raysearch.passwords import without_passwords
from raysearch.spec import Spec
from raysearch.store.cache_folder import cache_folder
from raysearch.store.description import with_descriptions
from raysearch.store.folder import Folder
from raysearch.store.manifest import Manifest
from raysearch.store.record_store import Records
from raysearch.store.records import Score
from raysearch.store.run import check_edition, earlier_manifest, open_run
from raysearch.store.splits import unpack

if TYPE_CHECKING:
    from raysearch.data import Dataset

Location = str | os.PathLike[str]


def run_folder(spec: Spec, out: Location | None) -> Folder:
    """By default `runs/<name>`, whatever characters the name holds."""
    return Folder(out or os.path.join("runs", re.sub(r"[^\w.+-]+|^\.", "_", spec.name)))


def search_folder(spec: Spec, out: Location | None) -> Folder:
    """The folder that holds the search of these images, or else a free one.

    Without `out` that is `runs/<name>`, `runs/<name>_2`, and so on. Only `spec.data` is compared, and the
    images are opened only if no saved search has the same source.

    Raises:
        InputError: `out` holds a search of other images.
    """
    usual = run_folder(spec, out)
    if spec.is_audit:  # The preflight places it, since that depends on its models too.
        return usual
    folders = [usual]
    if not out:
        folders += _numbered_folders(usual)
    searches = list(filter(None, map(_SavedSearch.open, folders)))
    for search in searches:
        if search.reads(spec.data.source) and search.has_images_left():
            return search.folder
    for search in searches:
        if search.has_images_of(spec):
            return search.folder
    if not any(search.folder is usual for search in searches):
        return usual
    if out:
        from raysearch.tasks.runtime import task_runtime

        task_runtime(spec.task).check_source(spec.data)  # A misspelt source is the likelier cause.
        source = searches[0].spec.data.source
        raise InputError(
            f"{usual} holds a search of other images, from {source}, which this would replace. "
            "Choose another --out."
        )
    locations = (f"{usual.location}_{number}" for number in itertools.count(2))
    return next(Folder(location) for location in locations if _is_free(location))


def check_edition_of_run(spec: Spec, folder: Folder) -> None:
    """As `check_edition`, before it is known whether an audit goes on in one of the numbered folders."""
    if spec.is_audit and folder.location == run_folder(spec, None).location:
        for numbered in _numbered_folders(folder):
            with contextlib.suppress(InputError):
                return check_edition(spec, numbered)
    return check_edition(spec, folder)


def _numbered_folders(usual: Folder) -> list[Folder]:
    locations = glob.glob(f"{glob.escape(usual.location)}_*")
    numbered = [location for location in locations if location[len(usual.location) + 1 :].isdecimal()]
    return [Folder(location) for location in sorted(numbered, key=lambda text: (len(text), text))]


def _is_free(location: str) -> bool:
    """A run that was stopped before it saved its spec has left nothing to keep."""
    if not os.path.isdir(location):
        return not os.path.lexists(location)
    folder = Folder(location)
    try:
        return earlier_manifest(folder) is None and not Records(folder).exist()
    except InputError:
        return False


class _SavedSearch:
    """What a run folder knows of the images that it was searched on."""

    def __init__(self, folder: Folder, spec: Spec, manifest: Manifest) -> None:
        self.folder = folder
        self.spec = spec
        self._manifest = manifest

    @classmethod
    def open(cls, folder: Folder) -> "_SavedSearch | None":
        try:
            spec, manifest = open_run(folder)
        except InputError:  # There is none, or it is damaged and a run writes it again.
            return None
        return None if spec.is_audit else cls(folder, spec, manifest)

    def reads(self, source: str) -> bool:
        saved = self.spec.data.source
        if "://" in source or not os.path.isabs(source):
            return without_passwords(source).rstrip("/") == saved.rstrip("/")
        return os.path.realpath(source) == os.path.realpath(saved)

    def has_images_left(self) -> bool:
        """False if it names its images' files and they are all gone, as when their folder was replaced."""
        paths: list[str] = []
        for record in self._records:
            if record.kind == LabelsEvaluation.kind:
                paths += filter(None, record.details.get("paths", ()))
        return not paths or any(map(os.path.exists, paths))

    def has_images_of(self, spec: Spec) -> bool:
        """Whether the spec's images are a copy of its own or, if those have moved, most of them."""
        data = self._read(spec)
        if data is None:
            return self.reads(spec.data.source)
        if data.train.fingerprint == self._manifest.data.fingerprints["train"]:
            return True
        saved_source = Path(self.spec.data.source)
        is_from_memory = saved_source.is_relative_to(cache_folder().absolute())
        has_moved = self.reads(spec.data.source) or is_from_memory or not saved_source.exists()
        for record in self._records:
            if record.kind != TrainingImagesEvaluation.kind:
                continue
            trained_on = unpack(record.details["identities"])
            if np.array_equal(trained_on, data.trained_on):
                return True
            in_splits = [np.isin(trained_on, split.images) for split in data.listings.values()]
            still_there = np.any(in_splits, axis=0).sum()
            if has_moved and 2 * still_there >= len(trained_on):
                return True
        return False

    def _read(self, spec: Spec) -> "Dataset | None":
        """The spec's images, split as this search splits them. None if they are not on this machine."""
        from raysearch.data.index import DataAbsent
        from raysearch.pipeline.preflight.manifest import read_data

        source = spec.data.source
        if os.path.isabs(source) and not os.path.exists(source):
            return None
        settings = spec.data.with_conventions_of(self.spec.data)
        try:
            described = with_descriptions(spec.model_copy(update={"data": settings}))
            return read_data(described, self.folder, download=False)
        except DataAbsent:
            return None

    @functools.cached_property
    def _records(self) -> list[Score]:
        return Records(self.folder).scores_of(DATA.key)
