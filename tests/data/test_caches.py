"""A cache is never trusted blindly, and never in the way."""

import errno
import io
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from raysearch.data import cache, sources
from raysearch.errors import StorageError
from raysearch.spec.data import Data
from raysearch.store.folder import Folder
from tests.project import noise

pytestmark = pytest.mark.usefixtures("in_project")

ARRAYS = [
    np.arange(600, dtype=np.float32).reshape(20, 30).T,
    np.array("a digest"),
    np.ones(5, [("stamp", "u8"), ("size", "i4", 2)]),
    np.zeros((0, 3)),
]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("array", ARRAYS)
def test_no_damaged_byte_changes_what_is_recalled(array, home):
    cache.keep(key := cache.key_of("array"), array)
    assert np.array_equal(cache.recall(key), array)
    (file,) = home.glob("derived/*")
    content = file.read_bytes()
    for position in range(0, len(content), 5):
        damaged = bytearray(content)
        damaged[position] ^= 1
        file.write_bytes(damaged)
        recalled = cache.recall(key)
        assert recalled is None or np.array_equal(recalled, array)
    file.write_bytes(content[:-8].ljust(len(content), b"\0"))
    assert cache.recall(key) is None
    assert np.array_equal(cache.remembered(key, lambda: array), array)
    assert file.read_bytes() == content


@pytest.fixture
def parquet(random):
    """A file's images as its reader gives them, and what they should be."""
    contents = []
    for _ in range(12):
        Image.fromarray(noise(random)).save(file := io.BytesIO(), "PNG")
        contents.append(file.getvalue())
    pq.write_table(pa.table({"image": contents, "label": [0, 1] * 6}), "images.parquet")
    return sources.read(Data(source=os.path.abspath("images.parquet")), download=False).images, contents


@pytest.mark.parametrize("zeroed", [slice(0, 64), slice(-600, -300)])
def test_a_damaged_copy_of_a_parquet_file_is_made_again(parquet, home, zeroed):
    images, contents = parquet
    images.read(0)
    (file,) = home.glob("parquet/*.images")
    damaged = bytearray(file.read_bytes())
    damaged[zeroed] = bytes(len(damaged[zeroed]))
    file.write_bytes(damaged)
    assert [images.read(row) for row in range(12)] == contents


def test_data_is_read_where_no_cache_can_be_written(parquet, home):
    images, contents = parquet
    home.write_text("A file in the folder's place.")
    assert [images.read(row) for row in range(12)] == contents
    assert np.array_equal(cache.remembered(cache.key_of("array"), lambda: ARRAYS[0]), ARRAYS[0])


def test_a_full_disk_costs_the_cache_its_entries_and_nothing_else(home, monkeypatch):
    cache.keep(cache.key_of("array"), ARRAYS[0], "features")
    Folder(home).write("features/notes.txt", b"mine")
    obstacles, replace = ["*.npy"], Path.replace

    def on_a_full_disk(path, target):
        if any(home.glob(f"features/{obstacles[0]}")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", on_a_full_disk)
    Folder("run").write("record.json", b"{}")
    assert Path("run/record.json").read_bytes() == b"{}"
    obstacles[0] = "*"
    with pytest.raises(StorageError, match="No space left"):
        Folder("run").write("other.json", b"{}")
    assert os.listdir(home / "features") == ["notes.txt"]
