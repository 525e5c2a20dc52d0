"""The files that a spec names, in bundles that machines keep under a digest of their content."""

import copy
import functools
import hashlib
import operator
import os
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from raysearch.cluster.transfers import percent_notes
from raysearch.errors import InputError
from raysearch.spec import Spec, dump_spec
from raysearch.spec.document import parse
from raysearch.spec.load import file_settings, transformers_names
from raysearch.spec.problems import KeyPath
from raysearch.spec.recipe import LOCAL_DIR

SAMPLE = 20
DATA_KEYS = ("data", "final")


@dataclass(frozen=True)
class Bundle:
    """What one path in the spec stands for."""

    path: str
    """As the spec gives it."""
    root: str
    """A folder that holds the path and all its files."""
    files: tuple[str, ...]
    """From `root`."""
    is_data: bool
    can_move: bool = True
    """False for a table that names its images by absolute paths."""

    @property
    def sample(self) -> list[str]:
        """A few of its paths, to see whether another machine shares them."""
        some = self.files[:: len(self.files) // SAMPLE + 1]
        return [self.path, *(os.path.join(self.root, name) for name in some)]

    @functools.cached_property
    def _stamps(self) -> list[tuple[int, int, int]]:
        found = (os.stat(os.path.join(self.root, name)) for name in self.files)
        return [(own.st_size, own.st_mtime_ns, own.st_ctime_ns) for own in found]

    @property
    def size(self) -> int:
        return sum(stamp[0] for stamp in self._stamps)

    def digest(self, note: Callable[[str], None]) -> str:
        """The files are read again only if one of them may have changed."""
        from raysearch.data import cache

        def of_file(name: str) -> str:
            with open(os.path.join(self.root, name), "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()

        def of_all() -> Any:
            on_percent, digests = percent_notes(note, f"Reading {self.path}"), list[str]()
            with ThreadPoolExecutor(8) as pool:
                for start in range(0, len(self.files), 256):
                    digests += pool.map(of_file, self.files[start : start + 256])
                    on_percent(100 * len(digests) // len(self.files))
            return np.array(cache.key_of(self.files, tuple(digests))[:20])

        return str(
            cache.remembered(cache.key_of("bundle", self.root, self.files, tuple(self._stamps)), of_all)
        )


class SpecFiles:
    """A spec as plain values, and the local paths in it."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._values = spec, parse(dump_spec(spec, with_passwords=True), "the spec")
        given = {key: _at(self._values, key) for key in file_settings(self._values) if key != ("code",)}
        self.paths = {key: own.removeprefix(LOCAL_DIR) for key, own in given.items() if "://" not in own}
        names = {key: _at(self._values, key) for key in transformers_names(self._values)}
        self.paths |= {key: name for key, name in names.items() if name and os.path.isabs(name)}

    def bundles(self, out: Path | None) -> list[Bundle]:
        """Of the paths that are on this machine. `out` is left out of any folder that holds it."""
        from raysearch.cluster.launch.needed_files import needed_files

        present = {key: path for key, path in self.paths.items() if os.path.exists(path)}
        try:
            needed = needed_files(self._spec, present)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
        bundles = []
        for path, key in {path: key for key, path in present.items()}.items():
            files = {file for file in needed[path] if not (out and file.startswith(f"{out}{os.sep}"))}
            bundles.append(self._bundle(key, path, files))
        return bundles

    def moved(self, moves: Mapping[str, str]) -> Any:
        """The values, with each path that is a key of `moves` at its new place."""
        values = copy.deepcopy(self._values)
        for key, path in self.paths.items():
            parent = _at(values, key[:-1])
            parent[key[-1]] = parent[key[-1]].removesuffix(path) + moves.get(path, path)
        return values

    def _bundle(self, key: KeyPath, path: str, files: set[str]) -> Bundle:
        is_data = key[0] in DATA_KEYS
        is_table = is_data and os.path.isfile(path)
        can_move = not (is_table and _names_whole_paths(path, sorted(files - {path})))
        root = os.path.commonpath([os.path.dirname(path), *files])
        names = sorted(file.removeprefix(os.path.join(root, "")) for file in files)
        return Bundle(path, root, tuple(names), is_data, can_move)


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
