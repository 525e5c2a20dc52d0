"""A launch copies only what the search reads, and the copy is read as the same data."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raysearch.cluster.launch.inputs import SpecFiles
from raysearch.pipeline.preflight.manifest import read_data
from raysearch.spec import load_spec
from raysearch.store.folder import Folder
from tests.project import noise, put, put_levels
from tests.tasks.detection.made_up import MODEL, scenes, write_coco, write_voc, write_yolo

pytestmark = pytest.mark.usefixtures("in_project")

PRIVATE = ("private.txt", "private.csv", "private.json", "private.py", "notes/private.pdf")


def sent(spec):
    """The files' names, and the spec as the machines get it."""
    files, moves, names = SpecFiles(spec), {}, set()
    for number, bundle in enumerate(files.bundles(None)):
        there = Path("machine", str(number)).absolute()
        for name in bundle.files:
            (there / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(Path(bundle.root, name), there / name)
        moves[bundle.path] = str(there / Path(bundle.path).relative_to(bundle.root))
        names.update(bundle.files)
    return names, load_spec(files.moved(moves))


def assert_only_the_data_travels(data, folders, **more):
    for folder in folders:
        for name in PRIVATE:
            Folder(folder).write(name, b"nobody's business")
    spec = load_spec({"data": data, "model": "small", **more})

    def contents(spec):
        found = read_data(spec)
        splits = ("train", "validation", "test", *(f"shifted/{name}" for name in found.shifted))
        return found.classes, [found.split(name).fingerprint for name in splits]

    expected = contents(spec)
    names, there = sent(spec)
    assert not [name for name in names if "private" in name]
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
    assert contents(there) == expected


def listed(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*.png"))


def test_class_folders_with_a_list_and_a_shifted_set(random):
    put_levels(random, count=45)
    put_levels(random, "night", count=9)
    Path("photos/test.txt").write_text("\n".join(listed("photos")[::4]))
    put("photos/private.png", noise(random))
    assert_only_the_data_travels(
        {"source": "photos", "shifted": {"night": "night"}}, ["photos", "photos/a", "night"]
    )


@pytest.mark.parametrize("layout", ["metadata", "table and images", "parquet of paths", "parquet"])
def test_tables(random, layout):
    put_levels(random, count=45)
    names = listed("photos")
    labels = [name[0].upper() for name in names]
    rows = "\n".join(["file_name,label", *(f"{name},{name[0].upper()}" for name in names)])
    put("photos/a/private.png", noise(random))
    data = {"source": "photos"}
    if layout == "metadata":
        Path("photos/metadata.csv").write_text(rows)
    elif layout == "table and images":
        Path("labels.csv").write_text(rows)
        data = {"source": "labels.csv", "images": "photos"}
    else:
        contents = [Path("photos", name).read_bytes() for name in names]
        images = {"image": contents} if layout == "parquet" else {"path": names}
        pq.write_table(pa.table({**images, "label": labels}), "photos/train.parquet")
        pq.write_table(pa.table({"salary": [1]}), "photos/private.parquet")
    assert_only_the_data_travels(data, ["photos"])


@pytest.mark.parametrize(
    ("write", "source"),
    [(write_coco, "boxes"), (write_voc, "boxes"), (write_yolo, "boxes"), (write_yolo, "boxes/data.yaml")],
)
def test_boxes(write, source):
    write(Path("boxes"), {"train": scenes(9), "val": scenes(4, 1), "test": scenes(3, 2)})
    assert_only_the_data_travels(
        {"source": source, "image_size": 64}, ["boxes"], task="detection", model=MODEL
    )


def test_a_folder_of_data_sets_gives_only_the_one_that_is_searched():
    needed = ["cifar-10-batches-py/test_batch", "CIFAR-10-C/fog.npy", "CIFAR-10-C/labels.npy"]
    for name in (*needed, *PRIVATE, "CIFAR-10-C/private.npy", "cifar-100-python/train"):
        Folder("data").write(name, b"x")
    names, _ = sent(load_spec({"data": {"source": "cifar10", "root": "data"}, "model": "small"}))
    assert names == {f"data/{name}" for name in needed}
