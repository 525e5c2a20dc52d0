"""What names a YOLO data set's classes and splits: Ultralytics' `data.yaml`, or Darknet's `obj.data`."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from raysearch.data.index import some
from raysearch.data.sources.listing import is_image, walk
from raysearch.data.sources.split_lists import ImageList, entries_of
from raysearch.data.sources.split_names import SplitNames, looks_like_split
from raysearch.data.sources.text import read_lines, read_text
from raysearch.errors import InputError
from raysearch.tasks.detection.data.annotations import Source, class_name

ENDINGS = (".yaml", ".yml", ".data")
NAMES_CLASSES = re.compile(r"""^["']?(names|nc)["']? *[:=]""", re.MULTILINE)
NO_SPLITS = ("path", "names", "nc", "classes", "download", "backup", "results", "labels", "masks_dir")
"""Ultralytics' and Darknet's keys that may hold a path, and name no images."""
NOTHING = ("", "null", "~", "None")
MAX_CLASSES = 100_000


def found_among(files: list[str]) -> list[str]:
    """Those that lie least deep. A `data.yaml` goes before Darknet's file, which exports often add."""

    def rank(file: str) -> tuple[bool, int]:
        return file.lower().endswith(".data"), file.count(os.sep)

    def describes(file: str) -> bool:
        with open(file, encoding="utf-8-sig", errors="replace") as text:
            return bool(NAMES_CLASSES.search(text.read(2**20)))

    found = [file for file in files if file.lower().endswith(ENDINGS) and describes(file)]
    return [file for file in found if rank(file) == min(map(rank, found))]


class Description:
    def __init__(self, file: Path, source: Source) -> None:
        self.file = file
        self._source = source
        self._keys = _read_keys(file)
        source.files_used.add(str(file))
        self.warnings: list[str] = []
        self.list_files: set[Path] = set()
        """Those that `lists` has read."""

    def classes(self) -> list[str]:
        names = self._keys.get("names")
        count = str(self._keys.get("nc"))
        if isinstance(names, dict):
            names = [names.get(str(number)) for number in range(len(names))]
        elif isinstance(names, str) and names not in NOTHING:
            file = self._locate(names)
            names = None
            if file and file.is_file():
                self._source.files_used.add(str(file))
                names = read_lines(str(file))
        elif not names and re.fullmatch(r"\d{1,9}", count) and int(count) <= MAX_CLASSES:
            names = [f"class_{number}" for number in range(int(count))]  # As Ultralytics calls them.
        if not names or not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise InputError(
                f"{self.file} should have `names`: a list of the classes, or the classes by number from 0."
            )
        return list(map(class_name, names))

    @property
    def keypoint_numbers(self) -> int:
        """How many numbers follow the box on each line of a pose data set."""
        shape = self._keys.get("kpt_shape")
        if isinstance(shape, list) and re.fullmatch(r"\d{1,4} \d", " ".join(map(str, shape))):
            return int(shape[0]) * int(shape[1])
        return 0

    def lists(self) -> list[ImageList]:
        """One for each key that names images."""
        found = []
        for key, value in self._keys.items():
            entries = [
                item for item in (value if isinstance(value, list) else [value]) if item not in NOTHING
            ]
            if key not in NO_SPLITS and (images := [*self._images(key, entries)]):
                found.append(ImageList(key, f"{self.file}: {key}", images))
        return found

    def _images(self, key: str, entries: list[Any]) -> Iterator[str]:
        split = self._source.names.exactly(key)
        for entry in entries:
            if split and not isinstance(entry, str):
                raise InputError(f"{self.file}: `{key}` should be a folder, or a list of images in a file.")
            is_set = bool(split or (looks_like_split(key) and re.search(r"[/\\]|\.txt$", str(entry))))
            path = self._locate(entry) if isinstance(entry, str) else None
            problem = "has no images" if path else "does not exist"
            if path and (is_set or self._may_be_set(path)) and (images := self._images_in(path, split)):
                yield from images
            elif split == "test":  # Ultralytics never looks, and Roboflow always writes the key.
                self.warnings.append(
                    f"{self.file} names {entry} as `{key}`, which {problem}. It is not used."
                )
            elif is_set:
                raise InputError(f"{self.file} names {entry}, which {problem}. Mend or remove `{key}`.")

    def _may_be_set(self, path: Path) -> bool:
        """A key such as `weights: best.pt` or `output: /tmp` names no set of images."""
        return (path.is_dir() or path.suffix == ".txt") and any(home in path.parents for home in self._homes)

    def _images_in(self, path: Path, split: str | None) -> list[str]:
        if path.is_dir():
            return list(filter(is_image, walk(path)))
        if is_image(path.name):
            return [str(path)]
        self.list_files.add(path)
        self._source.files_used.add(str(path))
        finder = self._source.finder
        lines = [line for line in entries_of(path) if split or is_image(line)]
        found = finder.find(lines, str(path), [path.parent, *self._homes])
        return [] if split == "test" and not any(found) else finder.all_found(lines, found, str(path))

    @cached_property
    def _homes(self) -> list[Path]:
        """Where paths start. A `path` that leads away is often that of an older copy, so it comes last."""
        base = self._keys.get("path", "")
        folder = self.file.parent
        if not isinstance(base, str):
            raise InputError(f"{self.file}: `path` should be a folder.")
        stated = Path(os.path.normpath(folder / os.path.expanduser(base.replace("\\", "/"))))
        return [stated, folder] if stated.is_relative_to(folder) else [folder, stated]

    def _locate(self, entry: str) -> Path | None:
        """As it is written, or without Roboflow's `../`, or else wherever the end of the path fits."""
        entry = os.path.expanduser(entry.replace("\\", "/"))
        for path in (
            home / relative for home in self._homes for relative in (entry.removeprefix("../"), entry)
        ):
            if os.path.exists(path := Path(os.path.normpath(path))):
                return path
        parts = PurePosixPath(entry.casefold()).parts
        usual = SplitNames({})
        split = usual.within("/".join(parts[-2:]))
        for start in range(len(parts)):
            fitting = [
                str(self._source.root / place)
                for place in self._places
                if tuple(map(str.casefold, place.parts[start - len(parts) :])) == parts[start:]
                if usual.within("/".join(place.parts[-2:])) == split  # train/images is not test/images.
            ]
            if len(fitting) > 1:
                raise InputError(f"{self.file} names {entry}, which could be {some(fitting)}. Give its path.")
            if fitting:
                return Path(fitting[0])
        return None

    @cached_property
    def _places(self) -> list[Path]:
        """The folders with images, and the files that may be lists, within the source."""
        root = self._source.root
        files = self._source.files or list(walk(root))
        folders = {Path(folder) for folder in {os.path.dirname(file) for file in files if is_image(file)}}
        folders |= {parent for folder in folders for parent in folder.parents}
        texts = {Path(file) for file in files if file.lower().endswith((".txt", ".names"))}
        texts = {text for text in texts if not self._source.finder.has_name(text.stem)}
        return sorted(place.relative_to(root) for place in folders | texts if root in place.parents)


def _read_keys(file: Path) -> dict[str, Any]:
    if file.suffix.lower() == ".data":
        pairs = (line.partition("=") for line in read_lines(str(file)) if line[0] not in "#;")
        # Darknet's `eval` names a way of scoring.
        return {key.strip(): value.strip() for key, _, value in pairs if key.strip() != "eval"}
    try:
        document = YAML(typ="base").load(read_text(str(file)))  # As text, so that a class may be called `no`.
    except (YAMLError, RecursionError) as error:
        raise InputError(f"{file} cannot be read as YAML: {' '.join(str(error).split())[:200]}") from None
    return {str(key): value for key, value in document.items()} if isinstance(document, dict) else {}
