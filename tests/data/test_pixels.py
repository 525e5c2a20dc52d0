"""A model gets the pixels and the classes that it was trained with."""

import io
import json
import re
import sys
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torchvision import transforms

from raysearch import InputError
from raysearch.data.decode import Framing
from raysearch.spec.data import Data
from raysearch.tasks.detection.data.dataset import prepare_boxes
from tests.project import noise, put, read, search
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("in_project")


def pixels_of(split):
    return torch.cat([images for images, _ in split.batches(64, "cpu")])


@pytest.mark.parametrize("framing", [Framing(3, 96, 96, 0.875), Framing(3, 16, 40), Framing(3, 40, 16)])
def test_framing_gives_exactly_what_torchvision_gives(random, framing):
    _, down, across = framing.shape
    for height, width in [(32, 80), (80, 32), (1001, 1333), *random.integers(20, 400, (10, 2))]:
        Image.fromarray(noise(random, 20) | 1).resize((width, height)).save(file := io.BytesIO(), "JPEG")
        short = min(height, width)
        side = next(
            n
            for n in count(framing.shorter_side)
            if n * height // short >= down and n * width // short >= across
        )
        steps = [transforms.Resize(side), transforms.CenterCrop((down, across)), transforms.PILToTensor()]
        assert np.array_equal(framing.render(file.getvalue()), transforms.Compose(steps)(Image.open(file)))


@pytest.mark.slow
def test_the_tutorials_script_gets_exactly_the_runs_pixels(random, monkeypatch):
    exif = Image.Exif()
    exif[274] = 6
    for number in range(18):
        name = f"photos/{'train' if number < 12 else 'test'}/{'ab'[number % 2]}/{number}"
        if number % 3 == 0:
            put(f"{name}.jpg", random.integers(0, 256, (700, 900, 3), dtype=np.uint8), exif=exif, quality=95)
        elif number % 3 == 1:
            put(f"{name}.png", random.integers(0, 256, (101, 77, 4), dtype=np.uint8))
        else:
            put(f"{name}.png", random.integers(0, 4096, (90, 131), dtype=np.uint16))
    model = {"torchvision": "resnet18"}
    search("photos", "data.image_size=72", "train.epochs=1", model=model).export("baseline", "better.pth")
    (script,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/your-own-model.md").read_text(), re.DOTALL)
    monkeypatch.setattr(sys, "argv", ["label.py"])
    exec(script, tutorial := {})

    data, steps = read(image_size=72), json.loads(Path("better.pth.json").read_text())["preprocessing"]
    normalize = transforms.Normalize(steps["mean"], steps["std"])
    for path, pixels in zip(data.paths["test"], pixels_of(data.test), strict=True):
        assert torch.equal(tutorial["prepare"](tutorial["read"](path)), normalize(pixels / 255))
    assert "EXIF" in steps["decoding"][0]


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_scans_keep_their_contrast_whatever_bits_they_use(random, bits):
    scans = random.integers(0, 256, (20, 8, 8), dtype=np.uint8)
    deep, labels = scans.astype(np.uint16) << (bits - 8), np.arange(20) % 2
    for number, label in enumerate(labels):
        put(f"plain/{label}/{number:02}.png", scans[number])
        put(f"deep/{label}/{number:02}.png", deep[number])
    np.savez("deep.npz", images=deep, labels=labels)

    for source in ("deep", "deep.npz"):
        assert torch.equal(pixels_of(read(source).test), pixels_of(read("plain").test))
        assert read(source).bit_depth == bits


def test_one_saturated_scan_among_dark_ones_asks_for_the_bit_depth(random):
    for number in range(20):
        scan = random.integers(0, 4096, (8, 8), dtype=np.uint16)
        scan[0, 0] = 65535 if number == 0 else 4095
        put(f"photos/{number % 2}/{number}.png", scan)
    with pytest.raises(InputError, match=r"12 bits.* 16.* data.bit_depth"):
        read()
    assert pixels_of(read(bit_depth=12).train)[:, 0, 0, 0].tolist() == [255] * len(read(bit_depth=12).train)


def test_a_white_marker_does_not_darken_a_scan_and_dark_colour_scans_are_refused(random):
    for number in range(12):
        scan = random.integers(0, 4096, (16, 16, 3), dtype=np.uint16)
        put(
            f"photos/{number % 2}/{number}.png",
            np.pad(scan[..., 0].ravel()[1:], (0, 1), constant_values=65535).reshape(16, 16),
        )
        Path(f"colour/{number % 2}").mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"colour/{number % 2}/{number}.png", scan)

    assert read().bit_depth == 12
    with pytest.raises(InputError, match="nearly black"):
        read("colour")


def table_of(random, labels):
    paths = [f"{number}.png" for number in range(10 * len(labels))]
    for path in paths:
        put(path, noise(random))
    pd.DataFrame({"path": paths, "label": labels * 10}).to_csv("labels.csv", index=False)
    return "labels.csv"


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["cat", "cat", "Cat", "cat.", "dog", "dog", "DOG"], ("cat", "dog")),
        (["no_tumor", "no_tumor", "No tumor", "A-", "A+"], ("A+", "A-", "no_tumor")),
        (["2", "2", "2.0", "10"], ("2", "10")),
    ],
)
def test_the_spellings_of_a_class_are_one_class(random, labels, classes):
    assert read(table_of(random, labels)).classes == classes


def test_letters_in_both_cases_need_a_list_of_the_classes(random):
    source = table_of(random, ["a", "A", "b"])
    with pytest.raises(InputError, match=r"'A' and 'a' .*data.classes"):
        read(source)
    assert read(source, classes=["a", "A", "b"]).classes == ("a", "A", "b")
    assert read(source, classes=["b", "a"]).classes == ("b", "a")


def voc(random, size, stated, names=("thing",), exif=None):
    for number in range(12):
        image = Image.fromarray(noise(random)).resize(size)
        put(f"boxes/{number}.jpg", np.asarray(image), **({"exif": exif} if exif else {}))
        Path(f"boxes/{number}.xml").write_text(
            "<annotation><size><width>{}</width><height>{}</height></size>".format(*stated)
            + f"<object><name>{names[number % len(names)]}</name><bndbox><xmin>20</xmin><ymin>10</ymin>"
            "<xmax>150</xmax><ymax>50</ymax></bndbox></object></annotation>"
        )
    return prepare_boxes(Data(source="boxes"))


@pytest.mark.parametrize(
    ("size", "orientation", "corners"),
    [((100, 50), 1, [10, 5, 75, 25]), ((100, 100), 1, [10, 10, 75, 50]), ((100, 50), 6, [25, 10, 45, 75])],
)
def test_boxes_follow_an_image_that_was_resized_after_labelling(random, size, orientation, corners):
    exif = Image.Exif()
    exif[274] = orientation
    box = voc(random, size, (200, 100), exif=exif).test.boxes[0]
    assert box["corners"].tolist() == corners
    assert box["area"] == (corners[2] - corners[0]) * (corners[3] - corners[1])


def test_an_image_that_was_turned_after_labelling_is_refused(random):
    with pytest.raises(InputError, match="lay the other way"):
        voc(random, (100, 200), (200, 100))


def test_the_spellings_of_a_box_class_are_one_class(random):
    assert voc(random, (200, 100), (200, 100), ("cell", "cell", "Cell")).classes == ("cell",)
