"""Class folders whose splits are lists beside them, such as `train.txt` and `test.txt`."""

from collections import Counter

import numpy as np

from raysearch.data.index import ImageIndex, some
from raysearch.data.sources.finder import Finder
from raysearch.data.sources.listing import SplitFolders, entries, subfolders
from raysearch.data.sources.options import ReadOptions
from raysearch.data.sources.split_lists import Placed, lists_among, place, read_lists
from raysearch.data.sources.split_names import SplitNames
from raysearch.errors import InputError

LIST_FOLDERS = ("meta", "splits", "lists", "imagesets")
IGNORE_LISTS = "To use no list, set data.splits: {train: .}."


def divide_by_lists(index: ImageIndex, layout: SplitFolders, paths: list[str], options: ReadOptions) -> None:
    """Lists give the splits that the folders do not. `paths` are those of the index's images."""
    finder = Finder(layout.root, paths, f"Mend the list. {IGNORE_LISTS}")
    names = SplitNames({})
    inner = (
        subfolder
        for level in layout.levels
        for subfolder in subfolders(level)
        if subfolder.name.lower() in LIST_FOLDERS
    )
    files = lists_among(
        (entry.path for home in (*layout.levels, *inner) for entry in entries(home)), finder, names
    )
    if has_folders := layout.parts != [("train", layout.root)]:
        files = [file for file in files if names.within(file.stem) not in index.splits]
    lists, warnings = read_lists(files, finder, names)
    index.warnings += warnings
    if not lists:
        return
    options.files_used.update(file for listed in lists for file in (listed.origin, *listed.images))
    rows = {path: row for row, path in enumerate(paths)}
    by_folders = {
        paths[row]: Placed(paths[row], split if has_folders else None, "")
        for split, members in index.splits.items()
        for row in members
    }
    placed, warnings = place(by_folders, lists, names)
    placed = [entry for entry in placed if entry.image in rows]
    if unclear := sorted({entry.origin for entry in placed if entry.split is None and entry.origin}):
        raise InputError(
            f"{some(unclear)} may be a split. Call the lists train, val and test. {IGNORE_LISTS}"
        )
    tested = {entry.image for entry in placed if entry.split == "test"}
    placed = [entry for entry in placed if entry.split != "validation" or entry.image not in tested]
    if twice := [image for image, times in Counter(entry.image for entry in placed).items() if times > 1]:
        origins = " and ".join(entry.origin for entry in placed if entry.image == twice[0])
        raise InputError(f"{origins} both list {twice[0]}. Keep it in one. {IGNORE_LISTS}")
    splits = sorted({entry.split or "train" for entry in placed})
    index.splits = {
        split: np.sort([rows[entry.image] for entry in placed if (entry.split or "train") == split])
        for split in splits
    }
    index.warnings += warnings
