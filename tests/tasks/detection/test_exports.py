"""What labelling tools export, rebuilt from their sources and from their users' reports."""

import json
import math
import os
import re
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from raysearch import InputError
from raysearch.spec.data import Data
from raysearch.tasks.detection.data import coco
from raysearch.tasks.detection.data.dataset import prepare_boxes
from raysearch.tasks.detection.data.layouts import read_source
from tests.tasks.detection.made_up import Scene, voc_xml

CLASSES = ("bolt", "nut", "washer")
SPLITS = ("train", "validation", "test")
CAPITALS = {"train": "Train", "validation": "Validation", "test": "TEST"}
SHORT = {"train": "train", "validation": "valid", "test": "test"}


def random_scenes(seed):
    """By split. Each split numbers its images from 0, and every class is in train."""
    random, found = np.random.default_rng(seed), {}
    for split, count in zip(SPLITS, (5, 3, 2), strict=True):
        found[split] = []
        for number in range(count):
            width, height = random.integers(20, 50, 2).tolist()
            boxes = set()
            for box in range(3 if number == 0 else random.integers(3)):
                (left, right), (top, bottom) = (
                    sorted(random.choice(side + 1, 2, replace=False).tolist()) for side in (width, height)
                )
                boxes.add((CLASSES[box if number == 0 else random.integers(3)], left, top, right, bottom))
            image = Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8))
            found[split].append(Scene(f"scene {number}", image, sorted(boxes)))
    return found


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(file)
    else:
        file.write_text(content if isinstance(content, str) else json.dumps(content))


def as_coco(scenes, file_name, first_id=1):
    images, boxes = [], []
    for number, scene in enumerate(scenes):
        width, height = scene.image.size
        images.append({"id": number, "file_name": file_name(scene), "width": width, "height": height})
        for name, left, top, right, bottom in scene.boxes:
            keys = {"image_id": number, "category_id": CLASSES.index(name) + first_id}
            boxes.append(keys | {"bbox": [left, top, right - left, bottom - top], "segmentation": []})
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, first_id)]
    return {"images": images, "annotations": boxes, "categories": categories}


def as_yolo(scene, as_polygon=False):
    lines = []
    for name, left, top, right, bottom in scene.boxes:
        box = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
        values = [left, bottom, right, bottom, (left + right) / 2, top] if as_polygon else box
        shares = np.divide(values, scene.image.size * (len(values) // 2))
        lines.append(" ".join([str(CLASSES.index(name)), *(f"{share:.6f}" for share in shares)]))
    return "\n".join(lines)


def as_voc(scene):
    return voc_xml(scene.image.size, scene.boxes)


def each(splits):
    return [(split, scene) for split, scenes in splits.items() for scene in scenes]


def put_yolo(splits, image, label, names=SHORT, as_polygon=False):
    """`image` and `label` are paths with a place for the split and the name."""
    for split, scene in each(splits):
        put(Path(str(image).format(names[split], scene.name)), scene.image)
        put(Path(str(label).format(names[split], scene.name)), as_yolo(scene, as_polygon))


def put_lists(splits, file, line, names=SHORT):
    for split, scenes in splits.items():
        lines = (line.format(names[split], scene.name) for scene in scenes)
        put(Path(str(file).format(names[split])), "\n".join(lines) + "\n")


def put_yaml(root, **keys):
    lines = [f"{key}: {value}" for key, value in keys.items()]
    put(root / "data.yaml", "\n".join([*lines, f"names: [{', '.join(CLASSES)}]"]))


def cvat_coco(root, splits):
    for split, scenes in splits.items():
        document = as_coco(scenes, lambda scene: f"{scene.name}.png")
        for box in document["annotations"]:
            box["attributes"] = {"occluded": False, "rotation": 0.0}
        put(root / f"annotations/instances_{CAPITALS[split]}.json", document)
        for scene in scenes:
            put(root / f"images/{CAPITALS[split]}/{scene.name}.png", scene.image)


def cvat_voc(root, splits):
    for split, scene in each(splits):
        put(root / f"JPEGImages/task {CAPITALS[split][:2]}/{scene.name}.png", scene.image)
        put(root / f"Annotations/task {CAPITALS[split][:2]}/{scene.name}.xml", as_voc(scene))
    put_lists(splits, root / "ImageSets/Main/{}.txt", "task {:.2}/{}", CAPITALS)
    put_lists(splits, root / "ImageSets/Main/nut_{}.txt", "task {:.2}/{} -1", CAPITALS)
    put_lists(splits, root / "ImageSets/Layout/{}.txt", "task {:.2}/{} 1", CAPITALS)
    put(root / "labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::")


def cvat_darknet(root, splits):
    put_yolo(splits, root / "obj_{}_data/{}.png", root / "obj_{}_data/{}.txt", CAPITALS)
    put_lists(splits, root / "{}.txt", "data/obj_{}_data/{}.png", CAPITALS)
    keys = "".join(f"{name} = data/{name}.txt\n" for name in CAPITALS.values())
    put(root / "obj.data", f"classes = 3\n{keys}names = data/obj.names\nbackup = backup/\n")
    put(root / "obj.names", "\n".join(CLASSES))


def cvat_ultralytics(root, splits):
    put_yolo(splits, root / "images/{}/{}.png", root / "labels/{}/{}.txt", CAPITALS)
    put_lists(splits, root / "{}.txt", "data/images/{}/{}.png", CAPITALS)
    put_yaml(root, path=".", **{name: f"{name}.txt" for name in CAPITALS.values()})


def roboflow_coco(root, splits):
    for split, scenes in splits.items():
        document = as_coco(scenes, lambda scene: f"{scene.name}.png")
        children = [own | {"supercategory": "bolt"} for own in document["categories"]]
        document["categories"] = [{"id": 0, "name": "bolt", "supercategory": "none"}, *children]
        put(root / SHORT[split] / "_annotations.coco.json", document)
        for scene in scenes:
            put(root / SHORT[split] / f"{scene.name}.png", scene.image)


def roboflow_polygons(root, splits):
    root = root / "parts-1"
    put_yolo(splits, root / "{}/images/{}.png", root / "{}/labels/{}.txt", as_polygon=True)
    put_yaml(root, train="../train/images", val="../valid/images", test="../test/images", nc=3)


def yolo_from_a_notebook(root, splits):
    put_yolo(splits, root / "{}/images/{}.png", root / "{}/labels/{}.txt")
    put_yaml(root, path="/content/gone", train="/content/a/train/images", val=r"C:\a\valid\images")


def darknet_lists(root, splits):
    short = {"train": "a", "validation": "b", "test": "c"}
    put_yolo(splits, root / "JPEGImages/{}{}.png", root / "labels/{}{}.txt", short)
    for split, scenes in splits.items():
        lines = (f"/home/someone/darknet/JPEGImages/{short[split]}{scene.name}.png" for scene in scenes)
        put(root / f"2007_{SHORT[split]}.txt", "\n".join(lines))
    put(root / "voc.names", "\n".join(CLASSES))
    put(root / "training log.txt", "epoch 1\nepoch 2")


def label_studio_coco(root, splits):
    """One file with the server's paths, and lists that its user has added."""
    scenes = [Scene(f"{split[:2]} {scene.name}", scene.image, scene.boxes) for split, scene in each(splits)]
    folders = ["..\\..\\label-studio\\media\\upload\\4\\", "/data/local-files/?d=in/", "s3://bucket/a/"]
    document = as_coco(
        scenes, lambda own: folders[len(own.boxes) % 3] + own.name.replace(" ", "%20") + ".png", 0
    )
    put(root / "result.json", document | {"info": {"contributor": "Label Studio"}})
    for scene in scenes:
        put(root / f"images/{scene.name}.png", scene.image)
    put_lists(splits, root / "{}.txt", "{:.2} {}.png")


def labelme_voc(root, splits):
    for split, scene in each(splits):
        dragged = [(name, right, top, left, bottom) for name, left, top, right, bottom in scene.boxes]
        put(root / f"{split}/Annotations/{scene.name}.xml", voc_xml(scene.image.size, dragged))
        put(root / f"{split}/JPEGImages/{scene.name}.png", scene.image)
        put(root / f"{split}/AnnotationsVisualization/{scene.name}.png", scene.image.rotate(180))


def coco_with_a_key_for_the_split(root, splits):
    scenes = [Scene(f"{split[:2]}/{scene.name}", scene.image, scene.boxes) for split, scene in each(splits)]
    document = as_coco(scenes, lambda scene: f"D:\\photos\\{scene.name}.PNG")
    for image, scene, (split, _) in zip(document["images"], scenes, each(splits), strict=True):
        image["split"] = CAPITALS[split]
        put(root / f"pictures/{scene.name}.png", scene.image)
    put(root / "boxes.json", document)


def yolo_with_previews(root, splits):
    put_yolo(splits, root / "Images/{}/{}.png", root / "Labels/{}/{}.TXT", CAPITALS)
    put(root / "classes.txt", "\n".join(CLASSES))
    for scene in splits["train"]:
        put(root / f"previews/{scene.name}.png", scene.image.rotate(180))


EXPORTS = [
    *(cvat_coco, cvat_voc, cvat_darknet, cvat_ultralytics, roboflow_coco, roboflow_polygons),
    *(yolo_from_a_notebook, darknet_lists, label_studio_coco, labelme_voc, coco_with_a_key_for_the_split),
    yolo_with_previews,
]
SCENES = random_scenes(0)


def read(source, audit=False, **settings):
    return prepare_boxes(Data(source=str(source), **{"image_size": 64} | settings), audit=audit)


def contents(data, name):
    """Each image's pixels and boxes."""
    split, found = data.split(name), []
    for row, boxes in zip(split.reader.rows, np.split(split.boxes, split.starts[1:-1]), strict=True):
        with Image.open(split.reader.images.path(row)) as image:
            own = [(data.classes[box["label"]], *box["corners"].tolist()) for box in boxes]
            found.append((image.tobytes(), sorted(own)))
    return sorted(found)


def expected(scenes):
    return sorted((scene.image.tobytes(), scene.boxes) for scene in scenes)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_gives_back_the_boxes_classes_and_splits(tmp_path, export, seed):
    export(tmp_path, splits := random_scenes(seed))
    data = read(tmp_path)
    assert data.classes == CLASSES
    for name in SPLITS:
        assert contents(data, name) == expected(splits[name])
    assert [warning for warning in data.warnings if "no objects of" not in warning] == []


@pytest.mark.parametrize("export", EXPORTS)
def test_a_missing_image_is_named_and_no_other_takes_its_place(tmp_path, export):
    export(tmp_path, SCENES)
    for file in tmp_path.rglob("*.png"):
        with Image.open(file) as image:
            is_lost = image.tobytes() == SCENES["validation"][0].image.tobytes()
        if is_lost:
            file.unlink()
    try:
        data = read(tmp_path)
    except InputError as refusal:
        assert re.search("scene( |%20)0", str(refusal))
    else:
        assert contents(data, "validation") == expected(SCENES["validation"][1:])
        assert any("left out" in warning and "scene 0" in warning for warning in data.warnings)


def sizes(source, **settings):
    """As the source gives them, and the warnings."""
    found = read_source(Data(source=str(source), **settings))
    return [sum(image.split == name for image in found.images) for name in SPLITS], " ".join(found.warnings)


@pytest.fixture
def yolo(tmp_path):
    put_yolo(SCENES, tmp_path / "{}/images/{}.png", tmp_path / "{}/labels/{}.txt")
    put_yaml(tmp_path, train="../train/images", val="../valid/images", test="../test/images")
    return tmp_path


@pytest.mark.parametrize(("gone", "why"), [("test", "does not exist"), ("test/labels", "have no boxes")])
def test_a_test_split_that_is_missing_or_unlabelled_is_held_out_of_train(yolo, gone, why):
    shutil.rmtree(yolo / gone)
    counts, warnings = sizes(yolo)
    assert counts == [5, 3, 0] and why in warnings and "count as having no objects" not in warnings


def test_a_missing_validation_folder_is_not_replaced_by_another_of_its_name(yolo):
    shutil.rmtree(yolo / "valid")
    shutil.rmtree(yolo / "test")
    with pytest.raises(InputError, match=r"\.\./valid/images, which does not exist"):
        sizes(yolo)


def test_one_folder_for_val_and_test_only_tests(yolo):
    shutil.rmtree(yolo / "test")
    put_yaml(yolo, train="train/images", val="valid/images", test="valid/images")
    counts, warnings = sizes(yolo)
    assert counts == [5, 0, 3] and "They only test" in warnings


def test_a_set_with_an_unknown_name_stops_the_run_until_it_is_named(yolo):
    (yolo / "test").rename(yolo / "night")
    put_yaml(yolo, train="train/images", val="valid/images", Holdout="night/images")
    with pytest.raises(InputError, match="Holdout are in no split"):
        sizes(yolo)
    assert sizes(yolo, splits={"test": "holdout"}) == ([5, 3, 2], "")


def test_labelled_images_that_no_key_names_are_named_and_not_used(yolo):
    os.renames(yolo / "test", yolo / "other data/test")
    put_yaml(yolo, train="train/images", val="valid/images")
    counts, warnings = sizes(yolo / "data.yaml")
    assert counts == [5, 3, 0] and "other data/test/images/scene 0.png" in warnings


def test_a_relative_path_key_goes_before_folders_beside_the_file(yolo):
    put_yolo({"train": SCENES["test"]}, yolo / "v2/{}/images/{}.png", yolo / "v2/{}/labels/{}.txt")
    put_yaml(yolo, path="v2", train="train/images")
    assert sizes(yolo)[0] == [2, 0, 0]


@pytest.mark.parametrize(
    ("keys", "line", "corners"),
    [
        ("nc: 1", "0 .5 .5 .5 .25\n0 .5 .5 .5 .25", [10, 15, 30, 25]),
        ("nc: 1", "0 .5 .5 -.5 .25", [10, 15, 30, 25]),
        ("nc: 1", "0 -.1 .5 .25 .25 .5 .5 .25 .75", [0, 10, 20, 30]),
        ("nc: 1\nkpt_shape: [2, 2]", "0 .5 .5 .5 .25 .1 .1 .9 .9", [10, 15, 30, 25]),
    ],
    ids=["repeated", "negative", "rotated over the edge", "keypoints"],
)
def test_yolo_lines_are_read_as_ultralytics_reads_them(tmp_path, keys, line, corners):
    put(tmp_path / "a.png", Image.new("RGB", (40, 40)))
    put(tmp_path / "a.txt", line)
    put(tmp_path / "data.yaml", keys)
    data = read(tmp_path, audit=True)
    assert (data.classes, data.test.boxes["corners"].tolist()) == (("class_0",), [corners])


@pytest.mark.parametrize(
    ("lists", "counts"),
    [
        ({"trainval": "0123", "Test": "45"}, [4, 0, 2]),
        ({"trainval": "0123", "train": "012", "test": "45"}, [3, 1, 2]),
        ({"trainval": "0123", "val": "3", "test": "45", "train_small": ""}, [3, 1, 2]),
        ({"train": "012", "train_small": "0", "val": "3", "my_test": "45", "all": "012345"}, [3, 1, 2]),
        ({"test": "45"}, [4, 0, 2]),
        ({"default": "012345"}, [0, 0, 0]),
        ({"train": "0123", "night": "45"}, "night.txt are in no split"),
        ({"eval": "45"}, "eval.txt are in no split"),
    ],
)
def test_every_list_of_image_sets_is_used_or_named(tmp_path, lists, counts):
    for number in range(6):
        put(tmp_path / f"JPEGImages/{number}.png", SCENES["train"][0].image)
        put(tmp_path / f"Annotations/{number}.xml", as_voc(SCENES["train"][0]))
    for name, members in lists.items():
        put(tmp_path / f"ImageSets/Main/{name}.txt", "\n".join(members))
    if isinstance(counts, str):
        with pytest.raises(InputError, match=counts):
            sizes(tmp_path)
    else:
        assert sizes(tmp_path) == (counts, "")


def test_a_listed_image_without_an_xml_file_has_no_objects(tmp_path):
    cvat_voc(tmp_path, SCENES)
    (tmp_path / "Annotations/task Tr/scene 4.xml").unlink()
    counts, warnings = sizes(tmp_path)
    assert counts == [5, 3, 2] and re.search("no objects: .*scene 4", warnings)


def test_a_path_that_fits_two_images_names_both(tmp_path):
    scenes = SCENES["train"]
    put(tmp_path / "result.json", as_coco(scenes, lambda scene: f"/upload/3/{scene.name}.png"))
    for scene in scenes:
        put(tmp_path / f"day/{scene.name}.png", scene.image)
        put(tmp_path / f"night/{scene.name}.png", scene.image.rotate(180))
    with pytest.raises(InputError, match=r"could be \S+day/scene 0.png, \S+night/scene 0.png"):
        read(tmp_path, audit=True)
    assert contents(read(tmp_path, audit=True, images=str(tmp_path / "day")), "test") == expected(scenes)


def test_two_paths_are_never_one_image(tmp_path):
    scenes = [
        Scene(folder, scene.image, scene.boxes) for folder, scene in zip("ab", SCENES["test"], strict=True)
    ]
    put(tmp_path / "result.json", as_coco(scenes, lambda scene: f"/gone/{scene.name}/1.png"))
    put(tmp_path / "images/1.png", scenes[0].image)
    with pytest.raises(InputError, match=r"lists /gone/a/1\.png and /gone/b/1\.png"):
        read(tmp_path, audit=True)


def test_a_labelled_folder_called_mask_is_data(tmp_path):
    for folder, scenes in {"mask": SCENES["test"], "face": SCENES["train"]}.items():
        for scene in scenes:
            put(tmp_path / f"{folder}/{scene.name}.png", scene.image)
            put(tmp_path / f"{folder}/{scene.name}.xml", as_voc(scene))
    assert contents(read(tmp_path, audit=True), "test") == expected(SCENES["test"] + SCENES["train"])


@pytest.mark.parametrize("degrees", [90, 30, 315])
@pytest.mark.parametrize("tool", ["CVAT's COCO", "CVAT's VOC", "roLabelImg"])
def test_a_rotated_box_becomes_the_upright_one_around_it(tmp_path, tool, degrees):
    scene = Scene("a", Image.new("RGB", (96, 64)), [("bolt", 25, 27, 65, 37)])
    put(tmp_path / "a.png", scene.image)
    if tool == "CVAT's COCO":
        document = as_coco([scene], lambda _: "a.png")
        document["annotations"][0]["attributes"] = {"rotation": degrees}
        put(tmp_path / "boxes.json", document)
    else:
        extra = (
            f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
        )
        if tool == "roLabelImg":
            box = f"<cx>45</cx><cy>32</cy><w>40</w><h>10</h><angle>{math.radians(degrees)}</angle>"
            extra = f"<robndbox>{box}</robndbox>"
        put(tmp_path / "a.xml", voc_xml(scene.image.size, scene.boxes, extra))
    points = 45 + 32j + np.array([20 + 5j, 20 - 5j, -20 + 5j, -20 - 5j]) * np.exp(1j * math.radians(degrees))
    around = [points.real.min(), points.imag.min(), points.real.max(), points.imag.max()]
    assert read(tmp_path, audit=True).test.boxes["corners"][0] == pytest.approx(around, abs=0.006)


@pytest.mark.parametrize("known_by", ["its maker", "other boxes", "its maker's polygon"])
def test_upright_boxes_stay_where_the_stated_size_is_the_sideways_one(tmp_path, known_by):
    fits_either_way, fits_upright = ("bolt", 10, 12, 40, 30), ("bolt", 10, 50, 40, 90)
    boxes = [fits_either_way, fits_upright if known_by == "other boxes" else fits_either_way]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    scenes = [Scene(str(at), Image.new("L", (96, 64), 99 * at), [box]) for at, box in enumerate(boxes)]
    for scene in scenes:
        scene.image.save(tmp_path / f"{scene.name}.jpg", exif=exif)
    document = as_coco(scenes, lambda scene: f"{scene.name}.jpg")
    if known_by == "its maker's polygon":  # Shares of the upright 64×96, times the stated 96×64.
        document["annotations"][0] |= {"bbox": [15, 8, 45, 12], "segmentation": [[15, 8, 60, 8, 60, 20]]}
    maker = "" if known_by == "other boxes" else "Label Studio"
    put(tmp_path / "result.json", document | {"info": {"contributor": maker}})
    data = read(tmp_path, audit=True)
    assert sorted(map(tuple, data.test.boxes["corners"])) == [box[1:] for box in boxes]
    assert not any("EXIF" in warning for warning in data.warnings)


def test_a_parent_category_is_a_class_only_if_it_has_boxes(tmp_path):
    roboflow_coco(tmp_path, SCENES)
    assert read(tmp_path).category_ids == (1, 2, 3)
    assert read(tmp_path, rules=1).classes == ("bolt (0)", "bolt (1)", "nut", "washer")
    document = json.loads((file := tmp_path / "train/_annotations.coco.json").read_text())
    document["annotations"].append(document["annotations"][0] | {"category_id": 0})
    put(file, document)
    assert read(tmp_path).category_ids == (0, 1, 2, 3)


def test_a_coco_file_is_read_in_less_memory_than_its_size(tmp_path, monkeypatch):
    scene = SCENES["train"][0]
    document = as_coco([scene], lambda _: "a.png")
    outline = {"segmentation": [[round(1.01 * number, 2) for number in range(100)]]}
    document["annotations"] = [document["annotations"][0] | outline] * 3000
    put(file := tmp_path / "boxes.json", document)
    put(tmp_path / "a.png", scene.image)
    tracemalloc.start()
    found = read_source(Data(source=str(file)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found.images[0].boxes) == 3000 and peak < file.stat().st_size
    monkeypatch.setattr(coco, "JSON_BYTES", 2**20)
    with pytest.raises(InputError, match="over the limit of 1 MB"):
        read_source(Data(source=str(file)))
