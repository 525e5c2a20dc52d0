"""Read a folder of images, labelled by class folders or a metadata table, with or without split folders."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from raysearch.data.images import Files
from raysearch.data.index import DataAbsent, ImageIndex, some
from raysearch.data.sources.ambiguous_layouts import (
    THEY_ARE_CLASSES,
    class_folder_ambiguity,
    companions,
    unused_split,
)
from raysearch.data.sources.folder_lists import divide_by_lists
from raysearch.data.sources.folder_tables import is_metadata, read_by_tables, tables_overriding_folders
from raysearch.data.sources.listing import (
    SplitFolders,
    entries,
    is_image,
    split_folders,
    subfolders,
    walk,
    within,
)
from raysearch.data.sources.options import ReadOptions
from raysearch.data.sources.table import TABLE_ENDINGS
from raysearch.errors import InputError


@dataclass
class _Contents:
    classes: dict[Path, dict[str, list[str]]] = field(default_factory=dict)
    """For each split's folder, the images of each class in it. They start from that folder."""
    tables: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    companions: list[str] = field(default_factory=list)


def read(source: str, options: ReadOptions) -> ImageIndex:
    folder = Path(os.path.abspath(source))
    if next(walk(folder), None) is None:
        raise DataAbsent(f"{source} has no class folders with images, such as cat/1.jpg: it is empty.")
    # With a split column, `data.splits` gives its values and not folders.
    layout = split_folders(folder, {} if options.columns.split else options.splits)
    contents = _list(layout)
    warnings = list[str]()
    if contents.tables and options.columns.label is not False:
        labels = {
            f"{part}{os.sep}{file}": name
            for part, classes in contents.classes.items()
            for name, files in classes.items()
            for file in files
        }
        tables, warnings = tables_overriding_folders(contents.tables, labels, len(layout.parts) > 1, options)
        if tables:
            return read_by_tables(tables, layout, options)
    _refuse_ambiguous_layouts(source, layout, contents, options)
    index = _index(layout, contents)
    if options.settings.conventions.reads_implied_splits and not (options.splits or options.is_shifted):
        paths = [
            f"{part}{os.sep}{file}"
            for _, part in layout.parts
            for files in contents.classes[part].values()
            for file in files
        ]
        divide_by_lists(index, layout, paths, options)
    index.warnings += warnings
    index.classes_assumed = not options.splits
    return index


def _list(layout: SplitFolders) -> _Contents:
    contents = _Contents()
    contents.skipped += [f"{folder.name}/" for folder in layout.others]
    for level in dict.fromkeys([*layout.levels, *(part for _, part in layout.parts)]):
        contents.tables += [
            entry.path for entry in entries(level) if entry.name.lower().endswith(TABLE_ENDINGS)
        ]
    for _, part in layout.parts:
        contents.classes[part] = {}
        contents.skipped += [
            within(layout.root, entry.path) for entry in entries(part) if is_image(entry.name)
        ]
        for folder in subfolders(part):
            paths = list(walk(folder))
            start = len(str(part)) + 1
            images = [path[start:] for path in paths if is_image(path)]
            if len(images) < len(paths):
                contents.tables += filter(is_metadata, paths)
                contents.skipped += [within(layout.root, path) for path in paths if not is_image(path)]
            if not paths:
                contents.skipped.append(f"{within(layout.root, str(folder))}/")
            if extra := companions(images):
                contents.companions += [within(layout.root, str(part / name)) for name in sorted(extra)]
                images = [name for name in images if name not in extra]
            if images:
                contents.classes[part][folder.name] = images
    return contents


def _refuse_ambiguous_layouts(
    source: str, layout: SplitFolders, contents: _Contents, options: ReadOptions
) -> None:
    tables = some([within(layout.levels[0], path) for path in contents.tables])
    use_table = f"If the labels are in {tables}, give that file as data.source." if tables else ""
    if not any(contents.classes.values()):
        raise InputError(
            f"{source} has no class folders with images, such as cat/1.jpg, and no Parquet files. "
            + (use_table or "For a CSV or .npz, give the file itself as data.source.")
        )
    if options.is_shifted:
        return
    if options.group_by:
        raise InputError("data.group_by needs a column, and folders have none. List the images in a CSV.")
    if setting := options.table_setting:
        raise InputError(f"{setting} is for a label table, and {source} is a folder. {use_table}".strip())
    if options.splits:
        return
    for split, part in layout.parts:
        if split == "train" and (ambiguity := class_folder_ambiguity(part, contents.classes[part])):
            raise InputError(" ".join(filter(None, [ambiguity, use_table, THEY_ARE_CLASSES])))
    if ambiguity := unused_split(layout, {name for classes in contents.classes.values() for name in classes}):
        raise InputError(ambiguity)


def _index(layout: SplitFolders, contents: _Contents) -> ImageIndex:
    names = list[str]()
    labels = list[str]()
    splits = list[str]()
    for split, part in layout.parts:
        start = within(layout.root, f"{part}{os.sep}")
        for label, files in contents.classes[part].items():
            names += [start + file for file in files]
            labels += [label] * len(files)
            splits += [split] * len(files)
    index = ImageIndex.of(Files(layout.root, names), labels, splits)
    if contents.skipped:
        index.warnings.append(f"Left out, as not images in a class folder: {some(contents.skipped)}.")
    if contents.companions:
        index.warnings.append(
            f"Left out, as masks or thumbnails of other images: {some(contents.companions)}."
        )
    return index
