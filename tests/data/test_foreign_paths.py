"""Splits that are given as lists or keys, and paths that were written on another machine."""

import numpy as np
import pytest
from PIL import Image

from raysearch import InputError
from raysearch.data import sources
from raysearch.spec.data import Data

NAMES = [f"{label}/{number}.png" for label in ("cat", "dog") for number in range(4)]


@pytest.fixture
def photos(tmp_path):
    for value, name in enumerate(NAMES):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (8, 8), value).save(tmp_path / name)
    return tmp_path


def splits(source, **settings):
    index = sources.read(Data(source=str(source), **settings), download=False)
    return {split: [index.images.name(row) for row in rows] for split, rows in index.splits.items()}


def ends(found):
    return {split: ["/".join(name.split("/")[-2:]) for name in names] for split, names in found.items()}


@pytest.mark.parametrize("line", ["{}", "/old/home/{} 1", "C:\\photos\\{}"])
@pytest.mark.parametrize("file", ["TestImages.txt", "meta/test.txt"])
def test_a_list_beside_class_folders_gives_its_split(photos, file, line):
    (photos / file).parent.mkdir(exist_ok=True)
    (photos / file).write_text("\n".join(map(line.format, NAMES[::4])))
    assert ends(splits(photos)) == {"train": NAMES[1:4] + NAMES[5:], "test": NAMES[::4]}
    assert ends(splits(photos, splits={"train": "."})) == {"train": NAMES}


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"holdout": NAMES[:1]}, r"holdout\.txt may be a split"),
        ({"train": NAMES, "test": NAMES[:1]}, r"both list \S+cat/0\.png"),
        ({"test": ["cat/0.png", "cat/9.png"]}, r"not under \S+: cat/9\.png"),
        ({"test": ["0.png"]}, r"could be \S+cat/0\.png, \S+dog/0\.png"),
    ],
)
def test_a_list_that_cannot_be_used_is_named(photos, lists, message):
    for name, lines in lists.items():
        (photos / f"{name}.txt").write_text("\n".join(lines))
    with pytest.raises(InputError, match=message):
        splits(photos)


def test_a_tables_paths_may_be_another_machines(photos):
    rows = (f"/data/upload/7/{name},{name[:3]}" for name in NAMES)
    (photos / "labels.csv").write_text("\n".join(["image,label", *rows]))
    assert ends(splits(photos / "labels.csv")) == {"train": NAMES}


def test_an_array_that_looks_like_a_split_is_used_or_named(tmp_path):
    arrays, file = {"images": np.zeros((6, 8, 8), np.uint8), "labels": np.arange(6) % 2}, tmp_path / "a.npz"
    np.savez(file, **arrays, split=["Train"] * 4 + ["Test"] * 2)
    assert {name: len(rows) for name, rows in splits(file).items()} == {"train": 4, "test": 2}
    for key in ("test_indices", "xTest", "x_holdout"):
        np.savez(file, **arrays, **{key: [4, 5]})
        with pytest.raises(InputError, match=f"`{key.lower()}` may be a split"):
            splits(file)
