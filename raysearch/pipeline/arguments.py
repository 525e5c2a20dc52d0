"""From a command's SPEC, `--out` and `--set` to a checked spec and its run folder."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Mapping

from raysearch.errors import InputError
from raysearch.passwords import without_passwords
from raysearch.pipeline.audit import IN_MEMORY
from raysearch.pipeline.descriptions import with_descriptions
from raysearch.spec import Spec, SpecSource, load_spec
from raysearch.spec.recipe import Model
from raysearch.store.folder import Folder
from raysearch.store.inputs import INPUTS, with_kept_modules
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
    # A search keeps the defaults that it began with. An audit has no training to lose.
    if not spec.is_audit and (edition := _saved_edition(folder)) not in (None, spec.defaults):
        spec = load_spec(source, overrides, defaults=edition)
    return with_descriptions(spec), folder


def run_folder(spec: Spec, out: Location | None) -> Folder:
    """By default `runs/<name>`. An audit passes over other audits' folders, to `runs/<name>_2` and on."""
    if out:
        return Folder(out)
    usual = os.path.join("runs", re.sub(r"[^\w.+-]+|^\.", "_", spec.name))
    folders = (Folder(usual if number == 1 else f"{usual}_{number}") for number in itertools.count(1))
    return next(folder for folder in folders if not (spec.is_audit and _holds_another(folder, spec)))


def _saved_edition(folder: Folder) -> int | None:
    with contextlib.suppress(InputError):  # The run itself says what is wrong with the folder.
        manifest = read_manifest(folder)
        return manifest.defaults if manifest else None
    return None


def _holds_another(folder: Folder, audit: Spec) -> bool:
    """Whether it holds a search, or an audit of other data or of a model that this one lacks."""
    try:
        saved, _ = open_run(folder)
    except InputError:
        return False
    models = [{(name, _origin(own)) for name, own in spec.references.items()} for spec in (saved, audit)]
    is_same = saved.data.source == without_passwords(audit.data.source) and models[0] <= models[1]
    return not (saved.is_audit and is_same)


def _origin(model: Model) -> str:
    """A module in memory lies in another temporary file each time, and then only in the run's copy."""
    if model.path and (IN_MEMORY in model.path or INPUTS in model.path):
        return os.path.basename(model.path)
    return model.path or str(model)
