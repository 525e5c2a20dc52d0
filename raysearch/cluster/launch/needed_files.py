"""Which files a search reads at each of its spec's paths. Others that lie beside them are never sent."""

import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from raysearch.corruptions.catalog import SETS, find_corruptions
from raysearch.data.index import DataAbsent
from raysearch.data.sources.listing import is_image, walk
from raysearch.spec import Spec
from raysearch.spec.problems import KeyPath
from raysearch.store.model_files import companion_paths
from raysearch.tasks.runtime import task_runtime

MODEL_FILES = ("*config.json", "*.safetensors", "*.safetensors.index.json", "*pytorch_model*.bin*")
"""What `transformers` and timm read of a model's folder. A trainer's state and its checkpoints are not."""
TIMM_WEIGHTS = ("*.pth", "*.pth.tar", "*.bin")
"""timm falls back on these."""


def needed_files(spec: Spec, paths: Mapping[KeyPath, str]) -> dict[str, set[str]]:
    """For each of these paths, which exist. A table's images may lie outside its folder."""
    needed: dict[str, set[str]] = defaultdict(set)
    images_folder = paths.get(("data", "images"))
    for key, path in paths.items():
        if key == ("data", "source"):
            files = _source_files(spec, path)
            if images_folder:
                images = {
                    file for file in files if is_image(file) and file.startswith(images_folder + os.sep)
                }
                needed[images_folder] |= images
                files -= images
            needed[path] |= files
        elif key == ("data", "images"):
            if ("data", "source") not in paths:  # Only the machines have the table that says which.
                needed[path].update(filter(is_image, walk(Path(path))))
        elif key == ("data", "root"):
            needed[path] |= _built_in_files(spec, Path(path))
        elif key[0] == "data":
            needed[path] |= _data_files(spec, path)
        elif key[0] == "final":
            needed[path] |= _corruption_files(spec, Path(path))
        else:
            needed[path] |= _model_files(Path(path))
    return needed


def _source_files(spec: Spec, source: str) -> set[str]:
    if spec.data.images and not os.path.exists(spec.data.images):  # It can be read only on the machines.
        return set(walk(Path(source))) if os.path.isdir(source) else {source}
    return _data_files(spec, source)


def _data_files(spec: Spec, source: str) -> set[str]:
    files = task_runtime(spec.task).files_read(source, spec.data)
    if os.path.isfile(source):
        files.add(source)
    return set(filter(os.path.isfile, map(os.path.normpath, files)))


def _built_in_files(spec: Spec, root: Path) -> set[str]:
    if spec.data.source not in spec.task_spec.built_in_data:
        return set()
    try:
        files = _data_files(spec, spec.data.source)
    except DataAbsent:
        return set()
    corruptions = spec.final.corruptions
    if corruptions and corruptions.source in ("auto", "official") and spec.data.source in SETS:
        files |= _corruption_files(spec, root)
    return files


def _corruption_files(spec: Spec, folder: Path) -> set[str]:
    official = SETS.get(spec.data.source)
    if official and find_corruptions(folder / official.name):
        folder /= official.name
    files: set[str] = set()
    for path in find_corruptions(folder).values():
        if path.is_dir():
            files.update(filter(is_image, walk(path)))
        else:
            files.update(str(file) for file in (path, folder / "labels.npy") if file.exists())
    return files


def _model_files(path: Path) -> set[str]:
    if not path.is_dir():
        return {str(path), *companion_paths(str(path))}
    files = {file for pattern in MODEL_FILES for file in path.glob(pattern)}
    if all(file.suffix == ".json" for file in files):
        files.update(file for pattern in TIMM_WEIGHTS for file in path.glob(pattern))
    return set(map(str, files))
