"""Find, check and read a stored set of corrupted test images."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from raysearch.corruptions.catalog import SETS, OfficialSet, download, find_corruptions, set_folder
from raysearch.corruptions.generate import check_cell
from raysearch.corruptions.layouts import ArrayLayout, FolderLayout
from raysearch.errors import InputError
from raysearch.spec.final import SEVERITIES


@dataclass(frozen=True)
class Official:
    """A stored set that has the same images under each corruption.

    It holds no pixels and no open file, so it can be sent to workers. The images are the test images only if
    `layout.is_matched`. Otherwise they are other images of the same classes.
    """

    name: str
    """Such as `CIFAR-10-C`; the folder's name for any other data set."""
    fingerprint: str
    """Identifies the set and the chosen images, wherever they lie and whichever corruptions are asked for."""
    folder: Path
    names: tuple[str, ...]
    layout: ArrayLayout | FolderLayout

    def __len__(self) -> int:
        return len(self.layout)

    def reachable(self) -> bool:
        """Whether this machine sees the files."""
        try:
            return set(self.names) <= set(find_corruptions(self.folder))
        except OSError:
            return False

    def batches(
        self, name: str, severity: int, batch_size: int, threads: int = 1
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield one corruption at one severity as batches of uint8 N×C×H×W and int64 labels, on the CPU."""
        check_cell(name, severity)
        (path,) = _paths(self.folder, [name])
        for pixels, labels in self.layout.read(path, severity, batch_size, threads):
            yield torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous(), torch.tensor(labels)

    def digest(self, name: str) -> str:
        """Hash the chosen images of one corruption at all five severities."""
        return _sha256(self.cell_digest(name, severity).encode() for severity in SEVERITIES)

    def cell_digest(self, name: str, severity: int) -> str:
        """Hash the chosen images of one corruption at one severity. This reads them all."""
        (path,) = _paths(self.folder, [name])
        return _sha256(self.layout.contents(path, severity))

    def cell_stamp(self, name: str, severity: int) -> str:
        """Hash the files' paths, sizes and times: a quick way to tell that `cell_digest` may have changed."""
        (path,) = _paths(self.folder, [name])
        found = ((file, file.stat()) for file in self.layout.files(path, severity))
        return _sha256(ascii((file, s.st_size, s.st_mtime_ns, s.st_ctime_ns)).encode() for file, s in found)


def open_official(
    source: str,
    *,
    data_name: str,
    root: Path,
    names: Sequence[str],
    classes: Sequence[str],
    shape: tuple[int, int, int],
    labels: np.ndarray,
    origin: np.ndarray,
    images: int | None,
    files: Sequence[str] = (),
) -> Official | None:
    """Open the corruptions `names` for a test split, checking all that can be known without reading them.

    `source` is `auto` (the data set's official set if `root` has it, else None), `official` (download it into
    `root` if need be) or a folder. `shape` is C, H, W; `labels` are the test split's, and `origin` each
    image's position in its source's own test set. `images` keeps the first N. `files` are the test images'
    own file names, by which a folder's files are put in their order.
    """
    for name in names:
        check_cell(name, SEVERITIES[0])
    shape = (int(shape[0]), int(shape[1]), int(shape[2]))
    known = SETS.get(data_name)
    if known and known.shape != shape:
        known = None
    folder = _locate(source, data_name, known, root, names, shape)
    if folder is None:
        return None

    paths = _paths(folder, names)
    layout: ArrayLayout | FolderLayout
    if paths[0].suffix == ".npy":
        is_matched = known is not None and known.is_in_test_order
        layout = ArrayLayout.checked(paths, shape, labels[:images], origin[:images], is_matched)
    else:
        layout = FolderLayout.checked(paths, shape, classes, (labels, origin, files), images)

    # ImageNet-C arrives in parts as `names` grows, so no one corruption's pixels can stand for it.
    first = next(iter(find_corruptions(folder).values()))
    content = known.name if known and len(known.archives) > 1 else _first_batch_digest(layout, first)
    fingerprint = hashlib.sha256(repr((shape, layout.selection, content)).encode()).hexdigest()[:16]
    return Official(known.name if known else folder.name, fingerprint, folder, tuple(names), layout)


def _locate(
    source: str,
    data_name: str,
    known: OfficialSet | None,
    root: Path,
    names: Sequence[str],
    shape: tuple[int, int, int],
) -> Path | None:
    if source not in ("auto", "official"):
        folder = Path(source).expanduser().absolute()
        if not folder.is_dir():
            raise InputError(
                "`final.corruptions.source` should be auto, official, generated or a local folder; "
                f"{folder} is not a folder"
            )
        return folder / known.name if known and find_corruptions(folder / known.name) else folder
    if known is None:
        if source == "auto":
            return None
        sets = ", ".join(f"{name} at {official.shape[1]} px" for name, official in SETS.items())
        raise InputError(
            f"`{data_name}` at {shape[1]}×{shape[2]} px has no official corruptions (there are {sets}); "
            "use `source: generated`, or give a folder"
        )
    folder = set_folder(root.expanduser().absolute(), known)
    if source == "official":
        download(known, folder, names)
    elif not find_corruptions(folder):
        return None
    return folder


def _paths(folder: Path, names: Sequence[str]) -> list[Path]:
    found = find_corruptions(folder)
    if missing := [name for name in names if name not in found]:
        raise InputError(
            f"{folder} lacks {', '.join(missing)} (as NAME.npy or NAME/SEVERITY/CLASS/IMAGE). Add the files, "
            "shorten `final.corruptions.names`, or set `source` to `official` or `generated`."
        )
    return [found[name] for name in names]


def _first_batch_digest(layout: ArrayLayout | FolderLayout, path: Path) -> str:
    return _sha256(next(layout.contents(path, severity)) for severity in SEVERITIES)


def _sha256(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]
