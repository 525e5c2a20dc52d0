"""From a command's SPEC, `--out` and `--set` to a checked spec and its run folder."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Mapping

from raysearch.errors import InputError
from raysearch.pipeline.descriptions import with_descriptions
from raysearch.spec import Spec, SpecSource, load_spec
from raysearch.store.folder import Folder
from raysearch.store.inputs import with_kept_modules
from raysearch.store.manifest import Manifest
from raysearch.store.run import open_run, read_manifest

Location = str | os.PathLike[str]


def spec_and_folder(
    source: SpecSource, out: Location | None, overrides: Iterable[str]
) -> tuple[Spec, Folder]:
    """A run folder as the source stands for its saved spec, and is then the default `out`."""
    overrides = list(overrides)
    if not isinstance(source, Mapping) and ("://" in os.fspath(source) or os.path.isdir(source)):
        saved, _ = open_run(Folder(source), overrides)
        return with_descriptions(with_kept_modules(Folder(source), saved)), Folder(out or source)
    spec = load_spec(source, overrides)
    folder = run_folder(spec, out)
    if (edition := _saved_edition(folder)) not in (
        None,
        spec.defaults,
    ):  # A run keeps the defaults it began with.
        spec = load_spec(source, overrides, defaults=edition)
    return with_descriptions(spec), folder


def run_folder(spec: Spec, out: Location | None) -> Folder:
    """By default `runs/<name>`, whatever characters the name holds."""
    return Folder(out or os.path.join("runs", re.sub(r"[^\w.+-]+|^\.", "_", spec.name)))


def _saved_edition(folder: Folder) -> int | None:
    with contextlib.suppress(InputError):  # The run itself says what is wrong with the folder.
        manifest = read_manifest(folder)
        return manifest.defaults if manifest else None
    return None


def free_folder(spec: Spec, manifest: Manifest, folder: Folder) -> Folder:
    """Where a run with this manifest replaces no audit, and an audit no search.

    An audit passes from the usual folder to `runs/<name>_2`, and so on. Any other is refused if taken.
    """
    if spec.is_audit and folder.location == run_folder(spec, None).location:
        numbered = (Folder(f"{folder.location}_{number}") for number in itertools.count(2))
        folders = itertools.chain([folder], numbered)
        return next(
            each
            for each in folders
            if not (_taken_by(each, spec, manifest) or _has_other_models(each, spec, manifest))
        )
    if held := _taken_by(folder, spec, manifest):
        raise InputError(f"{folder} holds {held}, which this would replace. Choose another --out.")
    return folder


def _saved_run(folder: Folder) -> tuple[Spec, Manifest] | None:
    try:
        return open_run(folder)
    except InputError:  # There is none, or it is damaged and this run writes it again.
        return None


def _taken_by(folder: Folder, spec: Spec, manifest: Manifest) -> str | None:
    if (run := _saved_run(folder)) is None:
        return None
    saved, earlier = run
    if not saved.is_audit:
        return "a search" if spec.is_audit else None
    is_same_data = earlier.data.fingerprints["test"] == manifest.data.fingerprints["test"]
    return None if is_same_data else f"an audit of other images, from {saved.data.source}"


def _has_other_models(folder: Folder, spec: Spec, manifest: Manifest) -> bool:
    """Whether its audit has a model that this one lacks. A rewritten file is still the same model."""
    if (run := _saved_run(folder)) is None:
        return False
    saved, earlier = run
    for name, model in saved.references.items():
        own = spec.references.get(name)
        is_same_file = own and (own.path or str(own)) == (model.path or str(model))
        if not is_same_file and manifest.references.get(name) != earlier.references[name]:
            return True
    return False
