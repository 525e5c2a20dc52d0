"""From the SPEC of a command to a checked spec and its run folder."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from raysearch.errors import InputError
from raysearch.pipeline.destination import Location, search_folder
from raysearch.pipeline.planner.folder_search import FolderSearch, holds_images
from raysearch.spec import Spec, SpecSource, dump_spec, load_spec
from raysearch.spec.document import parse
from raysearch.spec.shipped import my_images
from raysearch.store.description import with_descriptions
from raysearch.store.folder import Folder
from raysearch.store.inputs import with_kept_modules
from raysearch.store.run import SPEC, open_run, saved_edition
from raysearch.upgrade import current_edition


def spec_and_folder(
    source: SpecSource, out: Location | None, overrides: Iterable[str], *, launched: Spec | None = None
) -> tuple[Spec, Folder]:
    """A run folder as the source stands for its saved spec, and is then the default `out`.

    Labelled images as the source stand for the search that their run has, or else for `my_images`.

    `launched` is the spec of a job whose run is still on other machines. It stands in for the saved one.
    """
    overrides = list(overrides)
    if not isinstance(source, Mapping | str | os.PathLike):
        raise InputError(f"A {type(source).__name__} is no spec. Give a file, a dict, or labelled images.")
    if holds_images(source):
        return _search_of_images(Path(str(source)), out, overrides, launched)
    if not isinstance(source, Mapping) and ("://" in os.fspath(source) or os.path.isdir(source)):
        return _saved_search(source, out, overrides)
    spec = load_spec(source, overrides)
    folder = search_folder(spec, out)
    edition = launched.edition if launched else saved_edition(folder, spec)
    if edition and edition.defaults != spec.defaults:  # A run keeps the defaults that it began with.
        spec = load_spec(source, overrides, defaults=edition.defaults)
    return with_descriptions(spec), folder


def _search_of_images(
    images: Path, out: Location | None, overrides: list[str], launched: Spec | None
) -> tuple[Spec, Folder]:
    search = FolderSearch.find(images, out, overrides)
    if launched and launched.edition != current_edition():  # It did not follow today's `my_images`.
        spec = load_spec(parse(dump_spec(launched), SPEC), search.overrides_with_source)
        return with_descriptions(spec), search.folder
    if search.has_unplanned_run:
        saved, _ = open_run(search.folder, search.overrides_with_source)
        return with_descriptions(with_kept_modules(search.folder, saved)), search.folder
    plan = search.saved_plan() or search.new_plan(my_images())
    return search.spec(plan), search.folder


def _saved_search(run: Location, out: Location | None, overrides: list[str]) -> tuple[Spec, Folder]:
    saved, _ = open_run(Folder(run), overrides)
    folder = Folder(run)
    if out or overrides:  # Either may bring other images to a folder that holds a search.
        folder = search_folder(saved, out or run)
    return with_descriptions(with_kept_modules(Folder(run), saved)), folder
