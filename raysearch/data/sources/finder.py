"""Find the images that a label file names, also by paths that were right only on another machine."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import unquote

from raysearch.data.index import some
from raysearch.data.sources.columns import split_in, words
from raysearch.data.sources.listing import is_image, walk, within
from raysearch.errors import InputError

PREVIEW_WORD = re.compile(
    r"(visuali[sz](ation|ed)|vis|viz|preview|thumb(nail)?|overlay|plot|drawn|mask|segmentation)s?"
)
SET_IMAGES = "Set data.images to the right folder, or mend the paths."
HOME_SAMPLE = 20
"""How many of a folder's names are tried, to tell where its paths start from."""

Parts = tuple[str, ...]
Fit = tuple[int, int]
"""How many parts two paths share at their ends, and how near the file lies to the one that names it."""


class Finder:
    """The images below a folder, which is listed only when a path does not lead to its file."""

    def __init__(self, root: Path, files: Iterable[str] | None = None, advice: str = SET_IMAGES) -> None:
        """`advice` ends a message about an image that is missing or in doubt."""
        self.root = root
        self._files = files
        self.advice = advice

    @cached_property
    def images(self) -> list[str]:
        return list(filter(is_image, walk(self.root) if self._files is None else self._files))

    @cached_property
    def previews(self) -> set[str]:
        """The images of folders such as `AnnotationsVisualization`, if most are named after other images."""
        marked = defaultdict(list)
        names = set()
        for image in self.images:
            if _is_preview_folder(folder := os.path.dirname(within(self.root, image))):
                marked[folder].append(image)
            else:
                names.add(_name(image))
        copies = (
            variants
            for variants in marked.values()
            if 2 * sum(_name(variant) in names for variant in variants) > len(variants)
        )
        return {image for variants in copies for image in variants}

    def has_name(self, stated: str) -> bool:
        return (_name(stated),) in self._by_end

    def fitting(self, stated: str, named_in: str = "") -> list[str]:
        """The images whose paths end most like `stated`. Of several, those nearest to the file `named_in`."""
        return self._best(stated, named_in)[1]

    def find(self, stated: Sequence[str], named_in: str, homes: Sequence[Path] = ()) -> list[str | None]:
        """Each path's image, or None. Raises `InputError` if several fit.

        `homes` are the folders that the paths may start from as they are written.
        """
        paths = [path.replace("\\", "/") for path in stated]
        by_folder = defaultdict(list)
        for path in dict.fromkeys(paths):
            by_folder[os.path.dirname(path)].append(path)
        found: dict[str, str | None] = {}
        for folder_paths in by_folder.values():
            found |= zip(folder_paths, self._of_one_folder(folder_paths, named_in, homes), strict=True)
        first: dict[str, str] = {}
        for path, image in found.items():
            other = first.setdefault(image, path) if image else path
            if _parts(other) != _parts(path):
                raise InputError(
                    f"{named_in} lists {other} and {path}, and only {image} fits either. "
                    "Put each image in a folder like the one that it had."
                )
        return [found[path] for path in paths]

    def all_found(self, stated: Sequence[str], found: Sequence[str | None], named_in: str) -> list[str]:
        """What `find` gave. Raises `InputError` if an image is missing."""
        if missing := [path[:200] for path, image in zip(stated, found, strict=True) if image is None]:
            raise InputError(
                f"{named_in} lists images that are not under {self.root}: {some(missing)}. {self.advice}"
            )
        return list(filter(None, found))

    def _of_one_folder(self, paths: list[str], named_in: str, homes: Sequence[Path]) -> Sequence[str | None]:
        hits = {home: sum(os.path.isfile(home / path) for path in paths[:HOME_SAMPLE]) for home in homes}
        if any(hits.values()):
            home = max(hits, key=hits.__getitem__)
            paths = [os.path.normpath(os.path.join(home, path)) for path in paths]
            if all(map(os.path.isfile, paths)):
                return paths
        best = [self._best(within(self.root, path), named_in) for path in paths]
        # Where names repeat, another folder's 5.jpg must not stand in for a missing one.
        repeated = [len(self._by_end.get((_name(path),), ())) > 1 for path in paths]
        usual = max((fit for (fit, _), again in zip(best, repeated, strict=True) if again), default=(0, 0))
        found: list[str | None] = []
        for path, (fit, images) in zip(paths, best, strict=True):
            if any(hits.values()) and os.path.isfile(path):
                found.append(path)
            elif not images or fit < usual:
                found.append(None)
            elif len(images) > 1:
                raise InputError(f"{named_in} lists {path}, which could be {some(images)}. {self.advice}")
            else:
                found.append(images[0])
        return found

    @cached_property
    def _by_end(self) -> dict[Parts, dict[str, str]]:
        """The images that have each ending, with the name of the folder before it."""
        found: dict[Parts, dict[str, str]] = defaultdict(dict)
        for image in self.images:
            parts = ("", *_parts(within(self.root, image)))
            for start in range(1, len(parts)):
                found[parts[start:]][image] = parts[start - 1]
        return dict(found)

    def _best(self, stated: str, named_in: str) -> tuple[Fit, list[str]]:
        parts = ("", *_parts(stated))
        tried = set[str]()
        for start in range(1, len(parts)):
            named_split = _split_of(parts[start - 1])
            images = []
            for image, folder in self._by_end.get(parts[start:], {}).items():
                is_other_split = named_split and _split_of(folder) not in (named_split, None)
                is_preview = image in self.previews and not _is_preview_folder("/".join(parts[start:-1]))
                if not (image in tried or is_other_split or is_preview):
                    images.append(image)
                tried.add(image)
            if images:
                near = _landmarks(os.path.splitext(within(self.root, named_in))[0])
                shared = {
                    image: len(near & _landmarks(os.path.dirname(within(self.root, image))))
                    for image in images
                }
                most = max(shared.values())
                nearest = [image for image in images if shared[image] == most]
                return (len(parts) - start, most), with_name(nearest, stated)
        return (0, 0), []


def preferring(images: list[str], is_better: Callable[[str], bool]) -> list[str]:
    return list(filter(is_better, images)) or images


def with_name(images: list[str], stated: str) -> list[str]:
    """Of `1.jpg` and `1.png`, the one that is stated."""
    name = os.path.basename(stated.replace("\\", "/"))
    alike = preferring(images, lambda image: os.path.basename(image).casefold() == name.casefold())
    return preferring(alike, lambda image: os.path.basename(image) == name)


def _parts(path: str) -> Parts:
    """Without what differs between machines: case, the coding of accents, URL escapes and the file ending."""
    path = path.replace("?d=", "/")  # Label Studio serves local files as `/data/local-files/?d=PATH`.
    path = unquote(path.partition("?")[0] if "://" in path else path)
    path = unicodedata.normalize("NFC", path.rpartition(".")[0] if is_image(path) else path).casefold()
    return tuple(part for part in re.split(r"[/\\]", path) if part not in ("", ".", "..")) or ("",)


def _name(path: str) -> str:
    return _parts(path)[-1]


_split_of = lru_cache(4096)(split_in)


@lru_cache(4096)
def _landmarks(path: str) -> frozenset[str]:
    """The names along a path, and the splits that they stand for."""
    names = path.split(os.sep)
    return frozenset(filter(None, [*names, *(_split_of(name) for name in names)]))


@lru_cache(4096)
def _is_preview_folder(folder: str) -> bool:
    return any(map(PREVIEW_WORD.fullmatch, words(folder)))
