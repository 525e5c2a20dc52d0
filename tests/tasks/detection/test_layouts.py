"""COCO, Pascal VOC and YOLO, as people have them."""

import json
import os
import re

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from raysearch import InputError
from raysearch.data.decode import TO_UPRIGHT
from raysearch.spec import Configuration
from raysearch.spec.data import Data
from raysearch.tasks.detection.data.dataset import prepare_boxes, preview_boxes
from raysearch.training.trainer import make_augmenter
from tests.tasks.detection.made_up import COLOURS, MODEL, scenes, voc_xml, write_coco, write_voc, write_yolo

WRITERS = {"coco": write_coco, "voc": write_voc, "yolo": write_yolo}
SPLITS = ("train", "validation", "test")
THREE = {"train": scenes(9), "val": scenes(4, 1), "test": scenes(3, 2)}


def read(source, audit=False, **settings):
    return prepare_boxes(Data(source=str(source), **{"image_size": 64} | settings), audit=audit)


def fingerprints(source, **settings):
    data = read(source, **settings)
    return data.classes, [data.split(name).fingerprint for name in SPLITS]


def edit(file, change):
    document = json.loads(file.read_text())
    change(document)
    file.write_text(json.dumps(document))


def assert_on_objects(images, targets, classes):
    """Each class's colour fills its boxes and nothing else, to within the pixel that a resize blurs."""
    for image, target in zip(images, targets, strict=True):
        image = image[:, : target.size[0], : target.size[1]]
        y, x = (grid + 0.5 for grid in torch.meshgrid(*map(torch.arange, target.size), indexing="ij"))
        for label, name in enumerate(classes):
            coloured = (image - torch.tensor(COLOURS[name])[:, None, None] / 255).abs().amax(0) < 0.2
            inner, outer = torch.zeros(2, *target.size, dtype=torch.bool)
            for left, top, right, bottom in target.boxes[target.labels == label]:
                for mask, margin in ((inner, 0.75), (outer, -0.25)):
                    mask |= (
                        (x > left + margin)
                        & (x < right - margin)
                        & (y > top + margin)
                        & (y < bottom - margin)
                    )
            assert coloured[inner].all() and not coloured[~outer].any()


@pytest.mark.parametrize("splits", [THREE, {"": scenes(30)}], ids=["given", "made"])
def test_all_three_layouts_give_the_same_tensors(tmp_path, splits):
    first, *others = (read(write(tmp_path / name, splits)) for name, write in WRITERS.items())
    assert [len(first.split(name)) for name in SPLITS] == ([9, 4, 3] if splits is THREE else [20, 5, 5])
    assert (first.classes, first.category_ids) == (("blue", "red"), (3, 17))
    for other in others:
        for name in SPLITS:
            assert first.split(name).fingerprint == other.split(name).fingerprint
            (images, targets), (same_images, same) = (
                next(own.split(name).batches(99, "cpu")) for own in (first, other)
            )
            assert torch.equal(images, same_images)
            for one, two in zip(targets, same, strict=True):
                assert torch.equal(one.boxes, two.boxes) and torch.equal(one.labels, two.labels)


@pytest.mark.parametrize("side", [64, 130, 256])
def test_a_resize_and_a_flip_keep_each_box_on_its_object(tmp_path, side):
    data = read(write_voc(tmp_path, THREE), image_size=side)
    images, targets = next(data.train.batches(9, "cpu", workers=2))
    assert {max(target.size) for target in targets} == {side} and len({own.size for own in targets}) == 3
    assert sorted(len(target.labels) for target in targets) == [0, *[2] * 8]
    (views,), flipped = make_augmenter(Configuration(), data).labelled(
        images, targets, torch.Generator().manual_seed(0)
    )
    assert (
        1 < sum(not torch.equal(one.boxes, two.boxes) for one, two in zip(targets, flipped, strict=True)) < 8
    )
    if side <= 130:  # An enlarged edge is blurred over more than a pixel.
        assert_on_objects(images / 255, targets, data.classes)
        assert_on_objects(views, flipped, data.classes)
    for view, target in zip(views, flipped, strict=True):
        for (left, top, right, bottom), label in zip(target.boxes.round().int(), target.labels, strict=True):
            inside = view[:, top + 2 : bottom - 2, left + 2 : right - 2].mean((1, 2)) * 255
            assert inside.tolist() == pytest.approx(COLOURS[data.classes[label]], abs=2)


@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(turn, False) for turn in TO_UPRIGHT] + [(turn, True) for turn in (5, 6, 7, 8)],
)
def test_boxes_follow_the_exif_rotation_whichever_way_they_were_drawn(tmp_path, orientation, stored):
    (scene,), exif = scenes(1), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    on_disk = scene.image.transpose(TO_UPRIGHT[{6: 8, 8: 6}.get(orientation, orientation)])
    on_disk.save(tmp_path / "a.png", exif=exif)
    boxes = scene.boxes
    if stored:
        masks = {
            name: Image.fromarray((np.asarray(on_disk) == colour).all(2)) for name, colour in COLOURS.items()
        }
        boxes = [(name, *mask.getbbox()) for name, mask in masks.items()]
    (tmp_path / "a.xml").write_text(voc_xml((on_disk if stored else scene.image).size, boxes))
    data = read(tmp_path, audit=True)
    assert sorted(map(tuple, data.test.boxes["corners"])) == sorted(box[1:] for box in scene.boxes)
    images, targets = next(data.test.batches(1, "cpu"))
    assert_on_objects(images / 255, targets, data.classes)
    assert any("EXIF" in warning for warning in data.warnings) == stored


def test_a_large_jpeg_is_decoded_small_with_its_boxes_in_place(tmp_path):
    (scene,) = scenes(1)
    scene.image.resize((128 * 9, 96 * 9), Image.Resampling.NEAREST).save(
        tmp_path / "a.jpg", quality=98, subsampling=0
    )
    (tmp_path / "a.xml").write_text(
        voc_xml((0, 0), [(name, *np.multiply(box, 9)) for name, *box in scene.boxes])
    )
    data = read(tmp_path, audit=True)
    images, targets = next(data.test.batches(1, "cpu"))
    assert_on_objects(images / 255, targets, data.classes)


def test_faulty_boxes_are_named_and_dropped_or_clipped(tmp_path):
    faults = {
        "flat": (5, 5, 5, 20),
        "reversed": (20, 5, 10, 9),
        "away": (200, 5, 220, 9),
        "over": (-4, 90, 10, 99),
    }
    for name, box in faults.items():
        scenes(1)[0].image.save(tmp_path / f"{name}.png")
        (tmp_path / f"{name}.xml").write_text(voc_xml((128, 96), [("red", *box)]))
    data = read(tmp_path, audit=True)
    assert data.test.boxes["corners"].tolist() == [[10, 5, 20, 9], [0, 90, 10, 96]]
    text = " ".join(data.warnings)
    assert "without area are dropped (1): flat.png" in text and "reversed.png" not in text
    assert re.search(r"outside .*dropped \(1\): away.png", text) and "clipped (1): over.png" in text


def test_crowds_are_scored_but_not_trained_on_and_difficult_boxes_are_marked(tmp_path):
    coco = write_coco(tmp_path / "coco", {"": scenes(1)})
    edit(coco / "annotations/instances_all.json", lambda own: own["annotations"][0].update(iscrowd=1, area=7))
    _, (target,) = next(read(coco, audit=True).test.batches(1, "cpu"))
    assert (len(target.boxes), list(target.truth["crowd"]), target.truth["area"][0]) == (1, [True, False], 7)
    voc = write_voc(tmp_path / "voc", {"": scenes(2)})
    part = "<difficult>1</difficult><part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
    (voc / "Annotations/s0_000.xml").write_text(voc_xml((128, 96), [("red", 1, 2, 30, 40)], part))
    boxes = read(voc, audit=True).test.boxes
    assert (len(boxes), boxes[boxes["difficult"]]["corners"].tolist()) == (3, [[1, 2, 30, 40]])


def roboflow_coco(root):
    write_coco(root, THREE)
    for split in THREE:
        (root / f"annotations/instances_{split}.json").rename(root / split / "_annotations.coco.json")
    (root / "val").rename(root / "valid")


def roboflow_yolo(root):
    write_yolo(root, THREE)
    for split in THREE:
        for kind in ("images", "labels"):
            os.renames(root / kind / split, root / split / kind)
    (root / "data.yaml").write_text(
        "".join(f"{key}: ../{key}/images\n" for key in THREE) + "names: ['blue', 'red']"
    )


def yolo_with_a_list_of_classes(root):
    write_yolo(root, THREE)
    (root / "data.yaml").unlink()
    (root / "labels/train/classes.txt").write_text("blue\nred\n\n")
    (root / "labels/train/s0_006.txt").unlink()


def voc_beside_the_images(root):
    for split, own in THREE.items():
        (root / split).mkdir(parents=True)
        for scene in own:
            scene.image.save(root / split / f"{scene.name}.PNG")
            (root / split / f"{scene.name}.xml").write_text(voc_xml(scene.image.size, scene.boxes))
            (root / split / f"._{scene.name}.xml").write_bytes(b"\0")


def saved_on_windows(write):
    def saved(root):
        for file in write(root, THREE).rglob("*.*"):
            if file.suffix != ".png":
                file.write_text(file.read_text() + "\n\n", encoding="utf-8-sig", newline="\r\n")

    return saved


@pytest.mark.parametrize(
    "write",
    [
        roboflow_coco,
        roboflow_yolo,
        yolo_with_a_list_of_classes,
        voc_beside_the_images,
        *map(saved_on_windows, WRITERS.values()),
    ],
)
def test_other_tools_exports_give_the_same_data(tmp_path, write):
    write(tmp_path / "own")
    assert fingerprints(tmp_path / "own") == fingerprints(write_voc(tmp_path / "plain", THREE))


def test_a_file_as_the_source_and_other_names_for_folders(tmp_path):
    expected = fingerprints(write_voc(tmp_path / "voc", {"": scenes(30)}))
    coco = write_coco(tmp_path / "coco", {"": scenes(30)})
    assert fingerprints(coco / "annotations/instances_all.json") == expected
    (coco / "my_boxes.yaml").write_text("selection:\n  corruptions:\n    names: blur")
    assert fingerprints(write_yolo(tmp_path / "yolo", {"": scenes(30)}) / "data.yaml") == expected
    elsewhere = str((coco / "images").rename(tmp_path / "elsewhere"))
    assert (
        fingerprints(coco, images=elsewhere)
        == fingerprints(tmp_path / "voc/Annotations", images=elsewhere)
        == expected
    )
    for name, write in WRITERS.items():
        own = write(tmp_path / f"{name}2", {"monday": scenes(20), "friday": scenes(3, 1)})
        assert len(read(own, splits={"train": "monday/", "test": "friday"}).test) == 3
        with pytest.raises(InputError, match="no folder or list called sunday"):
            read(own, splits={"train": ["monday", "friday"], "test": "sunday"})


def test_the_coco_preset_tests_on_val2017(tmp_path):
    write_coco(tmp_path, {"train2017": scenes(20), "val2017": scenes(5, 1)})
    (tmp_path / "annotations/captions_val2017.json").write_text('{"annotations": []}')
    data = read("coco", root=str(tmp_path), validation=4)
    assert [len(data.split(name)) for name in SPLITS] == [16, 4, 5]
    assert all("val2017" in path for path in data.paths["test"])
    assert len(read(tmp_path).validation) == 5


def test_a_preview_of_many_images_counts_all_and_opens_few(tmp_path, monkeypatch):
    settings = Data(source=str(write_yolo(tmp_path, {"": scenes(40)})))
    whole = preview_boxes(settings)
    monkeypatch.setattr("raysearch.tasks.detection.data.dataset.QUICK_IMAGES", 10)
    monkeypatch.setattr("raysearch.tasks.detection.data.dataset.SAMPLE_IMAGES", 3)
    quick = preview_boxes(settings)
    assert (quick.counts, quick.sizes, quick.unopened, whole.unopened) == (whole.counts, whole.sizes, 31, 0)
    assert sum(map(sum, whole.counts.values())) == 70


LABELS, XML, JSON = "labels/train/s0_000.txt", "Annotations/s1_000.xml", "annotations/instances_val.json"


@pytest.mark.parametrize(
    ("layout", "file", "change", "message"),
    [
        ("yolo", LABELS, "0 64 48 20 10", r"s0_000.txt, line 1: .*fractions"),
        ("yolo", LABELS, "\n2 .5 .5 .1 .1", r"s0_000.txt, line 2 .*unknown class 2"),
        ("yolo", LABELS, "0 0,5 0,5 0,1 0,1", "should be 5 numbers"),
        ("yolo", LABELS, "0 .9 .5 .5 .1 .1", "should be 5 numbers"),
        ("yolo", LABELS, "0 10 10 50 10 50 50", "coordinates are fractions"),
        ("yolo", LABELS, "0 nan .5 .1 .1", "should be 5 numbers"),
        ("yolo", LABELS, "0 .5 .5 .1 .1".encode("utf-16"), "not UTF-8"),
        ("yolo", "data.yaml", "names: {1: red}", "by number from 0"),
        ("yolo", "data.yaml", "", "data.yaml is empty"),
        ("coco", "annotations/my_test.json", '{"images": [{"file_name": "a', "my_test.json cannot be read"),
        ("yolo", "data.yaml", "names: [a\N{NO-BREAK SPACE}b, a b]", "classes twice: a b"),
        ("yolo", "data.yaml", "names: [a, a]", "classes twice"),
        ("yolo", "data.yaml", "names: " + "[" * 5000, "cannot be read as YAML"),
        ("yolo", "data.yaml", "names: [a, b]\ntrain: gone", "gone, which does not exist"),
        ("yolo", "data.yaml", "names: [a, b]\ntrain: images/val\nval: images/val", "lists images twice"),
        ("yolo", "images/val/s1_000.png", "text", "s1_000.png .not an image"),
        ("voc", XML, voc_xml((128, 96), [("pink", 1, 1, 9, 9)]), "classes that train lacks: pink.*s1_000"),
        ("voc", "classes.txt", "red", r"\.xml has the unknown class 'blue'"),
        ("voc", XML, "<annotation><object>", "s1_000.xml cannot be read as XML"),
        ("voc", XML, voc_xml((128, 96), [("red", 1, "", 9, 9)]), "a <bndbox> should be 4 numbers"),
        ("voc", "ImageSets/Main/test.txt", "gone", "no XML file: gone"),
        ("voc", "ImageSets/Main/test.txt", "s0_000", "Keep it in one"),
        ("voc", "more.json", '{"annotations": []}', "several sets of boxes"),
        (
            "coco",
            JSON,
            lambda own: own["annotations"][0].update(category_id=4),
            "not among its `categories`: 4",
        ),
        ("coco", JSON, lambda own: own["annotations"][0].update(image_id=1), "not among its `images`: 1"),
        ("coco", JSON, lambda own: own["annotations"][0].pop("bbox"), "an entry has no 'bbox'"),
        (
            "coco",
            JSON,
            lambda own: own["annotations"][0].update(bbox=[1, 2]),
            r"^Error: \S+ a `bbox` of .* 4 numbers",
        ),
        ("coco", JSON, lambda own: own["images"][0].update(id=0), "the same id"),
        ("coco", JSON, lambda own: own["images"][0].update(file_name="gone.png"), "gone.png"),
        ("coco", JSON, lambda own: own.update(annotations=[]), "validation split has no object"),
        ("coco", JSON, "", "instances_val.json cannot be read as JSON"),
        ("coco", JSON, lambda own: own["categories"][0].update(name=None), "a class without a name"),
        ("yolo", "data.yaml", "train: images\rnames: [a, '']", "a class without a name"),
        (
            "coco",
            JSON,
            lambda own: own["annotations"][0].update(area=10**400),
            "`area`.* should be 3 numbers",
        ),
        ("coco", JSON, lambda own: own["annotations"][0].update(iscrowd=np.inf), "has no NaN or Infinity"),
        ("coco", JSON, lambda own: own.update(images=3), "is not COCO JSON"),
        ("coco", JSON, '{"annotations": [', "cannot be read as JSON"),
        ("coco", JSON, '{"annotations": ' + "[" * 100_000, "cannot be read as JSON"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_plan_names_what_is_wrong_with_a_label_file(tmp_path, cli, layout, file, change, message):
    root = WRITERS[layout](tmp_path / "data", THREE)
    if callable(change):
        edit(root / file, change)
    else:
        (root / file).write_bytes(change if isinstance(change, bytes) else change.encode())
    space = {
        "task": "detection",
        "data": {"source": "data"},
        "model": MODEL,
        "families": {"a": {"augment": ["bass"]}},
    }
    (tmp_path / "a.yaml").write_text(json.dumps(space))
    planned = cli("plan", tmp_path / "a.yaml")
    assert planned.returncode == 2 and re.search(message, planned.stderr)


def test_a_shifted_set_is_matched_by_class_name(tmp_path):
    source, night = write_voc(tmp_path / "day", THREE), write_yolo(tmp_path / "night", {"": scenes(6, 5)})
    usual = read(source, shifted={"night": str(night)}).shifted["night"].images
    (night / "data.yaml").write_text("names: [red, blue]")
    swapped = read(source, shifted={"night": str(night)}).shifted["night"].images
    assert usual.class_counts(2) == swapped.class_counts(2)[::-1] != swapped.class_counts(2)
    (night / "data.yaml").write_text("names: [red, green]")
    with pytest.raises(InputError, match=r"data\.shifted\.night .*lacks: green"):
        read(source, shifted={"night": str(night)})


def test_bccd_is_read_whole(reference_data):
    data = read(reference_data("data/bccd"), image_size=256, group_by=False)
    assert (data.shape, data.classes) == ((3, 192, 256), ("Platelets", "RBC", "WBC"))
    assert [len(data.split(name)) for name in SPLITS] == [205, 87, 72]
    assert sum(len(data.split(name).boxes) for name in SPLITS) == 4888 - 2


@pytest.mark.slow
def test_the_field_that_bccd_shows_twice_only_trains(reference_data):
    data = read(reference_data("data/bccd"))
    assert [len(data.split(name)) for name in SPLITS] == [205, 86, 72]
    assert "BloodImage_00037.jpg" in data.warnings[0]
