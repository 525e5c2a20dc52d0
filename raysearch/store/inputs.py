"""The user's weights and modules, kept with a run. Workers read them there, and so can another machine."""

import atexit
import os
import posixpath
import shutil
import tempfile
from collections.abc import Container

from raysearch.errors import InputError
from raysearch.spec import Spec, code
from raysearch.store.description import read_descriptions
from raysearch.store.folder import Folder, split_options
from raysearch.store.manifest import Manifest
from raysearch.store.model_files import read_companions, read_model_file
from raysearch.store.seals import checksum

INPUTS = "run-inputs"
CODE = f"{INPUTS}/code"


def file_digests(spec: Spec) -> dict[str, str]:
    """For each of the `finished_models` that has a file."""
    models = spec.finished_models.items()
    return {name: _digest(read_model_file(model)) for name, model in models if model.path}


def _digest(content: bytes) -> str:
    return checksum(content)[:16]


def keep_files(folder: Folder, spec: Spec, digests: dict[str, str]) -> Spec:
    """Copy the models' files into the folder, unless they are there. Returns a spec that names the copies."""
    descriptions = read_descriptions(spec)
    copies = _copies(spec, digests)
    for name, copy in copies.items():
        model = spec.finished_models[name]
        if _digest(folder.read(copy) or b"") != digests[name]:
            content = read_model_file(model)
            if _digest(content) != digests[name]:
                raise InputError(f"{model.path} changed as the run began. Run the command again.")
            folder.write(copy, content)
        if name in descriptions:
            for suffix, content in read_companions(str(model.path)).items():
                _write_if_changed(folder, copy + suffix, content)
    return spec.with_paths({name: folder.location_of(copy) for name, copy in copies.items()})


def _write_if_changed(folder: Folder, name: str, content: bytes) -> None:
    if folder.read(name) != content:
        folder.write(name, content)


def missing_files(spec: Spec) -> set[str]:
    paths = (model.path for model in spec.finished_models.values())
    return {path for path in paths if path and "://" not in path and not os.path.exists(path)}


def with_kept_files(folder: Folder, spec: Spec, manifest: Manifest, paths: Container[str]) -> Spec:
    """The run's copies in place of these paths."""
    locations = {}
    for name, copy in _copies(spec, manifest.files).items():
        if spec.finished_models[name].path in paths:
            locations[name] = folder.location_of(copy)
    return spec.with_paths(locations)


def _copies(spec: Spec, digests: dict[str, str]) -> dict[str, str]:
    """Where in the run folder each model's file is kept."""
    copies = {}
    for name, model in spec.finished_models.items():
        if model.path and name in digests:
            path, _ = split_options(model.path)
            copies[name] = f"{INPUTS}/{digests[name]}/{posixpath.basename(path)}"
    return copies


def keep_modules(folder: Folder, sources: code.Sources) -> None:
    for name in set(_modules(folder)) - set(sources):
        folder.delete(f"{CODE}/{name}")
    for name, text in sources.items():
        _write_if_changed(folder, f"{CODE}/{name}", text.encode())


def saved_modules(folder: Folder) -> code.Sources:
    """The text of the modules that the run last used."""
    return {
        name: (folder.read(f"{CODE}/{name}") or b"").decode(errors="replace") for name in _modules(folder)
    }


def kept_modules(folder: Folder) -> str | None:
    """A local folder with the modules that the run last used, if it has any."""
    names = _modules(folder)
    if not names:
        return None
    if folder.local:
        return str(folder.local / CODE)
    copy = Folder(tempfile.mkdtemp(prefix="raysearch-code"))
    atexit.register(shutil.rmtree, copy.location, ignore_errors=True)
    for name in names:
        copy.write(name, folder.read(f"{CODE}/{name}") or b"")
    return copy.location


def with_kept_modules(folder: Folder, spec: Spec) -> Spec:
    """For a saved spec whose modules are not on this machine."""
    if not spec.functions or code.collect(spec.functions, spec.code):
        return spec
    return spec.model_copy(update={"code": kept_modules(folder) or spec.code})


def _modules(folder: Folder) -> list[str]:
    names = (name for name in folder.sizes(CODE) if name.startswith(f"{CODE}/") and name.endswith(".py"))
    return [name.removeprefix(f"{CODE}/") for name in names]
