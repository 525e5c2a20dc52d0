import io
import os
import pickle
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pyarrow import fs

from raysearch.errors import InputError


def test_hugging_face_layout(kit, tmp_path):
    images, classes = kit.noise(30), ["zebra", "crane", "crane"]
    for name, first in (("train-00000-of-00002", 0), ("train-00001-of-00002", 10)):
        labels = np.arange(first, first + 10) % 3
        kit.parquet(tmp_path / "data" / f"{name}.parquet", images[first : first + 10], labels, classes)
    kit.parquet(tmp_path / "data/test-00000-of-00001.parquet", images[20:], [-1] * 10, classes)
    data = kit.load(tmp_path, validation=3)
    assert data.classes == ("zebra", "crane (1)", "crane (2)")
    assert np.array_equal(kit.pixels(data.train), images[data.train.origin])
    assert np.array_equal(data.train.labels, data.train.origin % 3)
    (warning,) = data.warnings
    assert warning.startswith("Left out") and warning.endswith(": test-00000-of-00001.parquet.")


def test_one_file_with_splits_and_groups_in_columns(kit, tmp_path):
    columns = {"split": ["train"] * 8 + ["test"] * 2, "site": [0, 0, 1, 1, 2, 2, 3, 3, 9, 3]}
    path = kit.parquet(tmp_path / "a.parquet", kit.noise(10), [0, 1] * 5, **columns)
    data = kit.load(path, group_by="site", validation=0)
    assert (len(data.train), len(data.test)) == (8, 1)
    assert re.match("1 of the 2 .*test split .*left out", data.warnings[0])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1, None, 1], "row 2 has no label"),
        ([0, 1, 2, 1], "below 2"),
        ([[0], [1], [0], [1]], r"label \[0\]"),
    ],
)
def test_bad_labels(kit, tmp_path, labels, message):
    with pytest.raises(InputError, match=message):
        kit.load(kit.parquet(tmp_path / "a.parquet", kit.noise(4), labels, ["a", "b"]))


def test_bad_files(kit, tmp_path):
    for name in ("full", "cropped"):
        path = kit.parquet(tmp_path / name / "train.parquet", kit.noise(4), [0, 1, 0, 1])
    with pytest.raises(InputError, match="several data sets, in cropped, full"):
        kit.load(tmp_path)
    pq.write_table(pq.read_table(path, columns=["label"]), path)
    with pytest.raises(InputError, match="column of encoded images"):
        kit.load(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        kit.load(path)


@pytest.mark.slow
def test_cifar10(kit, reference_data):
    folder = reference_data("data/cifar10")
    data = kit.load(folder, train_limit=100, validation=50, test_limit=20)
    assert (data.name, data.shape, data.classes[:2]) == ("cifar10", (3, 32, 32), ("airplane", "automobile"))
    assert list(np.bincount(data.test.labels)) == [2] * 10
    rows = pq.read_table(folder / "test-00000-of-00001.parquet").take(data.test.origin).to_pylist()
    assert list(data.test.labels) == [row["label"] for row in rows]
    assert np.array_equal(
        kit.pixels(data.test), [Image.open(io.BytesIO(row["img"]["bytes"])) for row in rows]
    )


def test_s3_gives_what_a_folder_gives(kit, tmp_path, s3, monkeypatch):
    endpoint = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
    query = f"?scheme=http&endpoint_override={endpoint}&region=us-east-1"
    local = kit.parquet(tmp_path / "pets/train.parquet", kit.noise(20), [0, 1] * 10)
    bucket, _ = fs.FileSystem.from_uri(f"s3://images{query}&allow_bucket_creation=true")
    bucket.create_dir("images")
    with bucket.open_output_stream("images/pets/train.parquet") as file:
        file.write(local.read_bytes())
    expected, data = kit.load(local.parent), kit.load(f"s3://images/pets/{query}", stream=True)
    assert data.name == "pets"
    assert kit.fingerprints(data) == kit.fingerprints(expected)

    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / "cache of another node"))
    train = pickle.loads(pickle.dumps(data.train))
    assert train.reachable()
    assert np.array_equal(kit.pixels(train, workers=2), kit.pixels(expected.train))
    bucket.delete_file("images/pets/train.parquet")
    assert not train.reachable()
    with pytest.raises(InputError, match="does not exist"):
        kit.load(f"s3://images/other{query}")
