import re
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from raysearch.data import check, scan
from raysearch.errors import InputError
from raysearch.spec.data import Data


@pytest.mark.parametrize("image_size", [None, 8, 72])
@pytest.mark.parametrize("with_splits", [False, True])
def test_four_formats_give_the_same_labels_and_pixels(kit, tmp_path, image_size, with_splits):
    images = kit.noise(30)
    labels = np.array(["chat noir", "zèbre", "chat noir"] * 10)
    splits = np.repeat(["train", "val", "test"], [18, 6, 6]) if with_splits else np.full(30, "train")
    names = [f"{splits[n]}/" * with_splits + f"{labels[n]}/photo {n:02}.PNG" for n in range(30)]
    kit.files(tmp_path / "folders", names, images)
    rows = [
        f"folders/{name},{label},{split}" for name, label, split in zip(names, labels, splits, strict=True)
    ]
    (tmp_path / "a.csv").write_text("\n".join(["path,label,split", *reversed(rows)]), encoding="utf-8")
    arrays = {}
    for split in set(splits):
        part = splits == split
        kit.parquet(tmp_path / "parquet" / "data" / f"{split}-0.parquet", images[part], labels[part])
        arrays |= {f"x_{split}": images[part], f"y_{split}": labels[part]}
    np.savez(tmp_path / "a.npz", **arrays)

    first, *others = (
        kit.load(tmp_path / name, image_size=image_size) for name in ("a.npz", "folders", "parquet", "a.csv")
    )
    if image_size is None:
        offset = 24 if with_splits else 0
        assert np.array_equal(kit.pixels(first.test), images[offset + first.test.origin])
        assert list(np.array(first.classes)[first.test.labels]) == list(labels[offset + first.test.origin])
    for data in others:
        assert (data.classes, data.mean, data.std, data.warnings) == (
            first.classes,
            first.mean,
            first.std,
            (),
        )
        for name in ("train", "validation", "test"):
            assert np.array_equal(data.split(name).labels, first.split(name).labels)
            assert np.array_equal(kit.pixels(data.split(name)), kit.pixels(first.split(name)))


def test_a_real_folder(kit, tmp_path):
    root = tmp_path / "Photos"
    decomposed = unicodedata.normalize("NFD", "été")
    kit.files(
        root, ["Train/été/a.JPG", "Train/été/2020/b.jpeg", "Train/x y/c.bmp", f"TEST/{decomposed}/d.tif"]
    )
    Image.new("L", (30, 20), 9).save(root / "Train/x y/grey.png")
    for junk in (
        ".DS_Store",
        "Train/été/._a.JPG",
        "Train/x y/Thumbs.db",
        "Train/x y/e.heic",
        "../__MACOSX/a/._b",
    ):
        (root / junk).parent.mkdir(parents=True, exist_ok=True)
        (root / junk).write_bytes(b"junk")
    data = kit.load(tmp_path, validation=0)
    assert (data.classes, data.shape) == (("x y", "été"), (3, 12, 12))
    assert (sorted(data.train.labels), list(data.test.labels)) == ([0, 0, 1, 1], [1])
    left_out, missing_class = data.warnings
    assert left_out.startswith("Left out") and left_out.endswith(": Train/x y/e.heic.")
    assert re.search("test split .*no images of x y", missing_class)


@pytest.mark.parametrize("classes", [("car", "train"), ("2", "10")])
def test_class_names_that_look_like_something_else(kit, tmp_path, classes):
    kit.files(tmp_path, [f"{name}/{number}.png" for name in classes for number in range(5)])
    assert kit.load(tmp_path).classes == classes


def test_grey_folders_have_one_channel(kit, tmp_path):
    kit.files(tmp_path, [f"{n % 2}/{n}.png" for n in range(10)], kit.noise(10, 9, 14)[..., 0])
    assert kit.load(tmp_path).shape == (1, 9, 14)


def test_unreadable_files_are_all_named(kit, tmp_path):
    kit.folders(tmp_path, height=64, width=64, ending="jpg")
    (tmp_path / "a/00.jpg").write_text("<html>")
    (tmp_path / "b/01.jpg").write_bytes((tmp_path / "b/01.jpg").read_bytes()[:-500])
    (tmp_path / "b/link.jpg").symlink_to("nowhere")
    with pytest.raises(
        InputError, match=r"3 of.*00.jpg \(not an image.*01.jpg \(.*truncated.*link.jpg \(No such"
    ):
        kit.load(tmp_path)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (
            ["train/cat/1.png", "train/dog/1.png", "test/cow/1.png"],
            "test split .*train lacks: cow",
        ),
        (["cat/1.png", "cat/2.png"], "one class"),
        (["1.png", "2.png"], "no class folders"),
        (["val/cat/1.png", "test/dog/1.png"], "no training images"),
    ],
)
def test_folders_that_cannot_be_used(kit, tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        kit.load(kit.files(tmp_path, names))


def test_a_missing_source(tmp_path):
    with pytest.raises(InputError, match=r"does not exist\. Did you mean cifar10\?"):
        check(Data(source=str(tmp_path / "cifar-10")))


def test_a_file_in_train_and_test_is_left_out_of_the_test(kit, tmp_path):
    kit.files(tmp_path, ["train/a/1.png", "train/b/2.png", "test/b/3.png", "test/a/copy.png"])
    shutil.copy(tmp_path / "train/a/1.png", tmp_path / "test/a/copy.png")
    data = kit.load(tmp_path, validation=0)
    warning, _ = data.warnings
    assert len(data.test) == 1
    assert re.match("1 of the 2 .*test split .*left out", warning)
    assert warning.endswith("copy.png.")


def test_fingerprints_follow_content_and_the_cache_never_hides_a_change(kit, tmp_path, monkeypatch):
    monkeypatch.setattr("raysearch.data.scan.WORTH_CACHING", 1)
    monkeypatch.setattr("raysearch.data.dataset.WORTH_CACHING", 1)
    before = kit.load(kit.folders(tmp_path / "here", ending="bmp"))
    with monkeypatch.context() as patch:
        patch.delattr(scan, "open_image")
        patch.delattr("raysearch.data.decode.open_image")
        assert np.array_equal(kit.pixels(kit.load(tmp_path / "here").train), kit.pixels(before.train))
    shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copy)
    assert kit.fingerprints(kit.load(tmp_path / "there")) == kit.fingerprints(before)
    assert kit.load(tmp_path / "here", image_size=8).train.fingerprint != before.train.fingerprint

    path = sorted((tmp_path / "here").glob("*/*"))[before.train.origin[0]]
    Image.new("RGB", (12, 12)).save(path)
    after = kit.load(tmp_path / "here")
    assert after.train.fingerprint != before.train.fingerprint
    assert after.test.fingerprint == before.test.fingerprint
    assert (
        sum(not image.any() for name in ("train", "validation") for image in kit.pixels(after.split(name)))
        == 1
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda images: images.transpose(0, 3, 1, 2),
        lambda images: images / 255,
        lambda images: images.astype(np.float32),
        lambda images: images.astype(np.int64),
        lambda images: images.astype(np.uint16) * 257,
    ],
)
def test_npz_layouts_and_types(kit, tmp_path, convert):
    images = kit.noise(10)
    np.savez(tmp_path / "a.npz", X=convert(images), y=np.arange(10.0)[:, None] % 2, classes=["z", "a"])
    data = kit.load(tmp_path / "a.npz")
    assert data.classes == ("z", "a")
    assert np.array_equal(data.train.labels, data.train.origin % 2)
    assert np.array_equal(kit.pixels(data.train), images[data.train.origin])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": np.full((4, 8, 8), -0.5)}, "without normalisation"),
        ({"images": np.zeros((4, 64))}, "N×H×W"),
        ({"labels": np.eye(4)}, "one value for each"),
        ({"labels": np.array([0, 1, 0, None])}, "plain arrays"),
        ({"classes": ["only"]}, "none for label 1"),
    ],
)
def test_bad_npz(kit, tmp_path, change, message):
    np.savez(tmp_path / "a.npz", **{"images": kit.noise(4), "labels": [0, 1, 0, 1]} | change)
    with pytest.raises(InputError, match=message):
        kit.load(tmp_path / "a.npz")
