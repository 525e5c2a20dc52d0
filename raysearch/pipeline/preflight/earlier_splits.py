"""Reading a run's data with the splits that it began with."""

import contextlib
from collections.abc import Callable

from raysearch.data import Dataset
from raysearch.errors import InputError
from raysearch.spec import Spec
from raysearch.store.folder import Folder
from raysearch.store.manifest import Manifest
from raysearch.store.run import open_run, read_manifest
from raysearch.store.splits import RecordedSplits, read_splits

Read = Callable[[Spec, RecordedSplits | None], Dataset]


def with_earlier_splits(read: Read, spec: Spec, folder: Folder) -> Dataset:
    """The folder's recorded splits. Without a record they are worked out, if the data is still the same."""
    manifest = None
    saved = None
    with contextlib.suppress(InputError):  # There is none, or it is damaged and this run writes it again.
        manifest = read_manifest(folder)
        saved, _ = open_run(folder)
    if saved and saved.is_audit != spec.is_audit:
        return read(spec, None)
    recorded = read_splits(folder)
    if recorded:
        return read(spec, recorded)
    if manifest is None:
        return read(spec, None)
    if spec.is_audit and manifest.contents.has_recorded_splits:
        return read(spec, None)  # It needed no record, since its images follow from its models.

    dataset = None
    with contextlib.suppress(InputError):  # The last line raises it again, unless the kept copies caused it.
        dataset = _worked_out(read, spec, saved, manifest)
    return dataset or read(spec, None)


def _worked_out(read: Read, spec: Spec, saved: Spec | None, manifest: Manifest) -> Dataset | None:
    """Split without regard to near copies. None if that does not give the run's own splits."""
    shifted = [f"shifted/{name}" for name in manifest.data.shifted]
    keeping_copies = RecordedSplits(unchecked=("validation", "test", *shifted))
    dataset = read(spec, keeping_copies)
    has_kept_copies = dataset.recorded and dataset.recorded.unchecked
    if not has_kept_copies or _is_the_same(dataset, manifest, spec):
        return dataset
    if saved is None:
        return None

    # A setting such as `image_size` changes the fingerprints, but moves no image.
    places = {name: getattr(spec.data, name) for name in ("source", "root", "images", "shifted")}
    saved_settings = saved.data.model_copy(update=places)
    if saved_settings == spec.data:
        return None
    as_saved = read(spec.model_copy(update={"data": saved_settings}), keeping_copies)
    if not _is_the_same(as_saved, manifest, spec):
        return None
    return read(spec, as_saved.recorded)


def _is_the_same(dataset: Dataset, manifest: Manifest, spec: Spec) -> bool:
    """Judged by the split that the saved work depends on most."""
    name = "train" if "train" in spec.used_splits else "test"
    return dataset.split(name).fingerprint == manifest.data.fingerprints[name]
