"""The files that a spec names, and the spec with those files at other paths."""

import copy
import functools
import operator
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from raysearch.cluster.launch.bundle import Bundle
from raysearch.errors import InputError
from raysearch.spec import Spec, dump_spec
from raysearch.spec.document import parse
from raysearch.spec.paths import file_settings, transformers_names
from raysearch.spec.problems import KeyPath
from raysearch.spec.recipe import LOCAL_DIR

DATA_KEYS = ("data", "final")


class SpecFiles:
    """A spec as plain values, and the local paths in it."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._values = parse(dump_spec(spec, with_passwords=True), "the spec")
        self.paths: dict[KeyPath, str] = {}
        for key in file_settings(self._values):
            path = _at(self._values, key)
            if key != ("code",) and "://" not in path:
                self.paths[key] = path.removeprefix(LOCAL_DIR)
        for key in transformers_names(self._values):
            name = _at(self._values, key)
            if name and os.path.isabs(name):
                self.paths[key] = name

    def bundles(self, out: Path | None) -> list[Bundle]:
        """Of the paths that are on this machine. `out` is left out of any folder that holds it."""
        from raysearch.cluster.launch.needed_files import needed_files

        present = {key: path for key, path in self.paths.items() if os.path.exists(path)}
        try:
            needed = needed_files(self._spec, present)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
        key_of_path = {path: key for key, path in present.items()}
        bundles = []
        for path, key in key_of_path.items():
            files = needed[path]
            if out:
                files = {file for file in files if not file.startswith(f"{out}{os.sep}")}
            bundles.append(_bundle(key, path, files))
        return bundles

    def moved(self, moves: Mapping[str, str]) -> Any:
        """The values, with each path that is a key of `moves` at its new place."""
        values = copy.deepcopy(self._values)
        for key, path in self.paths.items():
            parent = _at(values, key[:-1])
            prefix = parent[key[-1]].removesuffix(path)
            parent[key[-1]] = prefix + moves.get(path, path)
        return values


def _bundle(key: KeyPath, path: str, files: set[str]) -> Bundle:
    root = os.path.commonpath([os.path.dirname(path), *files])
    names = tuple(sorted(file.removeprefix(os.path.join(root, "")) for file in files))
    if key[0] not in DATA_KEYS:
        return Bundle(path, root, names, "model")
    is_fixed = os.path.isfile(path) and _names_whole_paths(path, sorted(files - {path}))
    return Bundle(path, root, names, "data", can_move=not is_fixed)


def _names_whole_paths(table: str, files: list[str]) -> bool:
    """Judged by the folder of its first image, which such a table starts a cell or a value with."""
    from raysearch.data.sources.listing import is_image

    images = list(filter(is_image, files))
    if not images or table.lower().endswith(".parquet"):
        return False
    folder = re.escape(os.fsencode(os.path.dirname(images[0])))
    return bool(re.search(rb"(?<![\w./-])" + folder, Path(table).read_bytes()))


def _at(values: Any, key: KeyPath) -> Any:
    return functools.reduce(operator.getitem, key, values)
