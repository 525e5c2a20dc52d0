"""The same images in every layout that people have, and layouts that could mean something else."""

import json
import os
import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raysearch.errors import InputError

CLASSES = ("ash", "elm", "oak")
LABELS = [CLASSES[number % 3] for number in range(24)]
SPLITS = ["train"] * 12 + ["validation"] * 6 + ["test"] * 6
ROWS = [
    (f"{number:02}", label, split) for number, (label, split) in enumerate(zip(LABELS, SPLITS, strict=True))
]


def write(path, header, line, rows=ROWS):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [line(*row) if callable(line) else line.format(*row) for row in rows]
    path.write_text("\n".join([header, *lines]) + "\n")
    return path


def marks(label):
    return ",".join(str(float(label == name)) for name in CLASSES)


def of(split):
    return [row for row in ROWS if row[2] == split]


@pytest.fixture
def put(kit, tmp_path):
    """Writes the 24 images, under a pattern of their id, label and split."""
    return lambda pattern: kit.files(tmp_path, [pattern.format(*row) for row in ROWS])


def hugging_face(put, root):
    put("data/{2}/part{0[1]}/{0}.png")
    for split in set(SPLITS):
        write(root / "data" / split / "metadata.csv", "file_name,label", "part{0[1]}/{0}.png,{1}", of(split))
    return root / "data", {}


def json_lines_above_the_splits(put, root):
    put("data/{2}/{0}.png")
    line = lambda name, label, split: json.dumps({"file_name": f"{split}/{name}.png", "tree": label})  # noqa: E731
    write(root / "data/metadata.jsonl", "", line)
    return root / "data", {"columns": {"label": "tree"}}


def roboflow(put, root):
    put("data/{2}/{0}.png")
    for split in set(SPLITS):
        header = "filename, " + ", ".join(CLASSES)
        write(
            root / "data" / split / "_classes.csv", header, lambda n, c, _: f"{n}.png,{marks(c)}", of(split)
        )
    return root / "data", {}


def isic(put, root):
    put("ISIC_Input/{0}.png")
    return write(
        root / "truth.csv", "image,ash,elm,oak,UNK,set", lambda n, c, s: f"{n},{marks(c)},0.0,{s}"
    ), {}


def kaggle_with_folds(put, root):
    put("pictures/{0}.png")
    folds = lambda n, c, s: f"{n},{c},{int(n) % 2 if s == 'train' else 2 + (s == 'test')}"  # noqa: E731
    return write(root / "tables/labels.csv", "key,breed,fold", folds), {
        "columns": {"path": "key", "label": "breed", "split": "fold"},
        "images": str(root / "pictures"),
        "splits": {"train": [0, 1], "validation": 2, "test": 3},
    }


def named_folders(put, root):
    put("data/seg_{2}/seg_{2}/{1}/{0}.png")
    return root / "data", {"splits": {split: f"seg_{split}/" for split in set(SPLITS)}}


def table_of_split_folders(put, root):
    put("{2}/{0}.png")
    return write(root / "a.csv", "path,label", "{2}/{0}.png,{1}"), {"splits": {s: s for s in set(SPLITS)}}


def parquet_of_structs(put, root):
    put("files/{0}.png")
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    cells = pa.array([{"bytes": None, "path": str(root / f"files/{name}.png")} for name, *_ in ROWS], kind)
    pq.write_table(pa.table({"image": cells, "label": LABELS, "split": SPLITS}), root / "a.parquet")
    return root / "a.parquet", {}


def parquet_of_names(put, root):
    put("files/{0}.png")
    for split in set(SPLITS):
        names, labels, _ = zip(*of(split), strict=True)
        table = pa.table({"path": [f"files/{name}.png" for name in names], "label": labels})
        pq.write_table(table, root / f"{split}-0.parquet")
    return root, {}


@pytest.mark.parametrize(
    "layout",
    [
        hugging_face,
        json_lines_above_the_splits,
        roboflow,
        isic,
        kaggle_with_folds,
        named_folders,
        table_of_split_folders,
        parquet_of_structs,
        parquet_of_names,
    ],
)
def test_every_layout_gives_what_class_folders_give(kit, put, tmp_path, tmp_path_factory, layout):
    source, settings = layout(put, tmp_path)
    data = kit.load(source, **settings)
    inner = "part{0[1]}/" * (layout is hugging_face)  # Images are ordered by path.
    names = [("{2}/{1}/" + inner + "{0}.png").format(*row) for row in ROWS]
    plain = kit.load(kit.files(tmp_path_factory.mktemp("plain"), names))
    assert (data.classes, data.warnings) == (CLASSES, ())
    assert kit.fingerprints(data) == kit.fingerprints(plain)
    assert np.array_equal(kit.pixels(data.test), kit.pixels(plain.test))
    assert sorted(data.test_files) == [f"{name}.png" for name, *_ in of("test")]


def test_kaggles_ids_are_found_in_train_and_never_in_test(kit, put, tmp_path):
    put("train/{0}.png")
    kit.files(tmp_path, [f"test/{name}.png" for name, *_ in ROWS], kit.noise(24, seed=1))
    data = kit.load(write(tmp_path / "labels.csv", "id,label", "{0},{1}"))
    whole = kit.load(write(tmp_path / "whole.csv", "path,label", "train/{0}.png,{1}"))
    assert kit.fingerprints(data) == kit.fingerprints(whole)
    with pytest.raises(InputError, match=r"labels\.csv.* give that file as data\.source"):
        kit.load(tmp_path)
    shutil.copytree(tmp_path / "train", tmp_path / "masks")
    with pytest.raises(
        InputError, match=r"line 2: 00 could be masks/00.png, train/00.png\. Set data\.images"
    ):
        kit.load(tmp_path / "labels.csv")
    shutil.rmtree(tmp_path / "masks")
    (tmp_path / "train/05.png").unlink()
    with pytest.raises(InputError, match=r"missing: 05 \(line 7\)"):
        kit.load(tmp_path / "labels.csv")


@pytest.mark.parametrize(
    ("heading", "values", "held"),
    [
        ("is_valid", ("False", "True"), "validation"),
        ("data set", ("Train", "valid"), "validation"),
        ("is_training_image", ("1", "0"), "test"),
    ],
)
def test_a_split_under_another_heading_is_used(kit, put, tmp_path, heading, values, held):
    put("{0}.png")
    table = write(
        tmp_path / "a.csv", f"path,label,{heading}", lambda n, c, s: f"{n}.png,{c},{values[s == 'test']}"
    )
    assert sorted(kit.pixels(kit.load(table).split(held))[:, 0, 0, 0]) == sorted(kit.noise(24)[18:, 0, 0, 0])


@pytest.mark.parametrize(
    ("heading", "values"),
    [("kfold", ("0", "1")), ("Usage", ("Training", "PublicTest")), ("is_valid", ("1", "0"))],
)
def test_a_column_that_may_be_a_split_stops_until_a_setting_decides(kit, put, tmp_path, heading, values):
    put("{0}.png")
    table = write(
        tmp_path / "a.csv", f"path,label,{heading}", lambda n, c, s: f"{n}.png,{c},{values[s == 'test']}"
    )
    with pytest.raises(InputError, match=rf"'{heading}' may be a split.*data\.columns\.split"):
        kit.load(table)
    without = kit.load(write(tmp_path / "b.csv", "path,label", "{0}.png,{1}"))
    assert kit.fingerprints(kit.load(table, columns={"split": False})) == kit.fingerprints(without)
    splits = {"train": values[0], "test": values[1]}
    assert len(kit.load(table, columns={"split": heading}, splits=splits).test) == 6


@pytest.mark.parametrize(
    ("header", "line", "message"),
    [
        ("path,ash,elm,oak", lambda n, c, _: f"{n}.png,1,{marks(c)[4:]}", "line 3 .* marks ash, elm"),
        ("path,ash,elm", lambda n, c, _: f"{n}.png,{marks(c)[:7]}", "line 4 .* marks none"),
        (
            "path,breed,male,female",
            lambda n, c, _: f"{n}.png,{c},{int(n) % 2},{1 - int(n) % 2}",
            "columns.label",
        ),
        ("path,ash,elm", lambda n, *_: f"{n}.png,1.0E+00,{'#N/A' if n == '05' else 0}", "line 7 should have"),
        ("name,label", "{0}.png,{1}", "data.columns.path"),
        ("path,label,label", "{0}.png,{1},{2}", "two different columns"),
    ],
)
def test_labels_are_never_guessed_from_a_table(kit, put, tmp_path, header, line, message):
    put("{0}.png")
    with pytest.raises(InputError, match=message):
        kit.load(write(tmp_path / "a.csv", header, line))


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        (["seg_{2}/{1}/{0}.png"], r"seg_train.* may be splits.*data\.splits"),
        (["{2}Set/{0}.png"], "trainSet.* may be splits"),
        (["{1}/{0}.png", "test/{0}.png"], "test may be splits"),
        (["site {0[0]}/{1}/{0}.png"], "site 0 and site 1 .*ash, elm, oak"),
        (["{1}/{2}/{0}.png"], "splits may lie within the classes"),
        (["{1}/{0}.png", "backup/{1}/{0}.png"], "backup holds ash, elm, oak again"),
        (["{1}/{0}.png", "all/{0}.png"], "of all.* another class"),
        (["images/{0}.png", "masks/{0}_mask.png"], "masks .*named after .*images"),
        (["train/{1}/{0}.png", "public_test/{1}/{0}.png"], "public_test may be a split"),
    ],
)
def test_folders_that_may_not_be_classes_stop(kit, put, tmp_path, patterns, message):
    for pattern in patterns:
        put(pattern)
    with pytest.raises(InputError, match=message):
        kit.load(tmp_path)


def test_a_setting_says_that_folders_are_the_classes(kit, put, tmp_path):
    assert kit.load(put("site {0[0]}/{1}/{0}.png"), splits={"train": "."}).classes == (
        "site 0",
        "site 1",
        "site 2",
    )


@pytest.mark.parametrize(
    "names",
    [
        ("bullet_train/", "test_tube/"),
        ("mask/", "no_mask/"),
        ("cat/2020/", "cat/2021/", "dog/2020/", "dog/2021/"),
    ],
)
def test_classes_that_only_sound_like_something_else_are_read(kit, tmp_path, names):
    data = kit.load(kit.files(tmp_path, [f"{name}{number}.png" for name in names for number in range(8)]))
    assert (set(data.classes), data.warnings) == ({name.partition("/")[0] for name in names}, ())


@pytest.mark.parametrize("pattern", ["{1}/{0}_mask.png", "{1}/thumbnails/{0}.png"])
def test_masks_and_thumbnails_are_left_out(kit, put, tmp_path, pattern):
    before = kit.load(put("{1}/{0}.png"))
    after = kit.load(put(pattern))
    assert kit.fingerprints(after) == kit.fingerprints(before)
    assert after.warnings[0].startswith("Left out, as masks or thumbnails")


def test_a_table_beside_class_folders_must_agree_with_them(kit, put, tmp_path):
    before = kit.fingerprints(kit.load(put("{1}/{0}.png")))
    write(tmp_path / "metadata.csv", "file_name,label", lambda n, c, _: f"{c}/{n}.png,{CLASSES.index(c)}")
    write(tmp_path / "labels.csv", "id,label", "{0},{1}")
    assert kit.fingerprints(kit.load(tmp_path)) == before
    write(tmp_path / "labels.csv", "id,label", "{0},{2}")
    with pytest.raises(InputError, match=r"labels\.csv .*other labels"):
        kit.load(tmp_path)
    assert kit.fingerprints(kit.load(tmp_path, columns={"label": False})) == before


def test_one_image_in_two_classes_is_a_warning(kit, put, tmp_path):
    shutil.copy(put("{1}/{0}.png") / "ash/00.png", tmp_path / "oak")
    assert re.match("1 image .*more than one class", kit.load(tmp_path, validation=3).warnings[0])


@pytest.mark.parametrize(
    "setting", [{"images": "."}, {"columns": {"label": "a"}}, {"splits": {"train": "a"}}]
)
def test_a_layout_setting_is_never_ignored(kit, put, tmp_path, setting):
    np.savez(tmp_path / "a.npz", images=kit.noise(8), labels=[0, 1] * 4)
    kit.parquet(tmp_path / "p/a.parquet", kit.noise(8), [0, 1] * 4)
    for source in ("digits", tmp_path / "a.npz", tmp_path / "p", put("photos/{1}/{0}.png") / "photos"):
        with pytest.raises(InputError, match=f"data.{next(iter(setting))}"):
            kit.load(source, **setting)


def test_names_that_are_not_utf8(kit, put, tmp_path):
    (put("{1}/{0}.png") / "oak").rename(tmp_path / os.fsdecode(b"ch\xeane"))
    (tmp_path / "ash" / os.fsdecode(b"\xff.txt")).touch()
    data = kit.load(tmp_path, validation=3)
    assert data.classes == ("ash", r"ch\xeane", "elm")
    (warning,) = data.warnings
    assert warning.startswith("Left out") and warning.endswith(r": ash/\xff.txt.")


def test_imagenet_with_a_flat_val_gives_what_class_folders_give(kit, put, tmp_path):
    for pattern in (
        "a/train/{1}",
        "a/val/{1}",
        "b/ILSVRC/Data/CLS-LOC/train/{1}",
        "b/ILSVRC/Data/CLS-LOC/val",
    ):
        put(pattern + "/{0}.JPEG")

    def load(root):
        return kit.load("imagenet", root=str(tmp_path / root), image_size=8)

    with pytest.raises(InputError, match=r"no class folders.*LOC_val_solution\.csv"):
        load("b")
    write(tmp_path / "b/LOC_val_solution.csv", "ImageId,PredictionString", "{0},{1} 1 1 9 9 ", ROWS[1:])
    with pytest.raises(InputError, match=r"no label for 00\.JPEG"):
        load("b")
    write(tmp_path / "b/LOC_val_solution.csv", "ImageId,PredictionString", "{0},{1} 1 1 9 9 ", ROWS[::-1])
    assert kit.fingerprints(load("b")) == kit.fingerprints(load("a"))
    assert np.array_equal(load("b").test.origin, load("a").test.origin)
