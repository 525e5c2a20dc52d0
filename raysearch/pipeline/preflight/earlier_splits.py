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
    """The folder's recorded splits. Those of an older run are worked out, if its data is still the same."""
    saved = manifest = None
    with contextlib.suppress(InputError):  # There is none, or it is damaged and this run writes it again.
        manifest = read_manifest(folder)
        saved, _ = open_run(folder)
    if saved and saved.is_audit != spec.is_audit:
        return read(spec, None)
    if recorded := read_splits(folder):
        return read(spec, recorded)
    # A new audit records nothing, since its images follow from its models.
    if manifest is None or (spec.is_audit and manifest.contents.has_recorded_splits):
        return read(spec, None)

    shifted = [f"shifted/{name}" for name in manifest.data.shifted]
    older_rules = RecordedSplits(unchecked=("validation", "test", *shifted))
    with contextlib.suppress(InputError):  # The last line raises it again, unless the older rules caused it.
        dataset = read(spec, older_rules)
        is_unchecked = dataset.recorded and dataset.recorded.unchecked
        if not is_unchecked or _is_the_same(dataset, manifest, spec):
            return dataset
        # A setting such as `image_size` changes the fingerprints, but moves no image.
        places = {name: getattr(spec.data, name) for name in ("source", "root", "images", "shifted")}
        if saved and (settings := saved.data.model_copy(update=places)) != spec.data:
            dataset = read(spec.model_copy(update={"data": settings}), older_rules)
            if _is_the_same(dataset, manifest, spec):
                return read(spec, dataset.recorded)
    return read(spec, None)


def _is_the_same(dataset: Dataset, manifest: Manifest, spec: Spec) -> bool:
    """Judged by the split that the saved work depends on most."""
    name = "test" if spec.is_audit else "train"
    return dataset.split(name).fingerprint == manifest.data.fingerprints[name]
