"""Steps act on each image itself, whatever the shapes of the others in its batch."""

import base64
import io

import numpy as np
import pytest
import torch
from PIL import Image

from raysearch.augment import Augmenter
from raysearch.augment.padding import mirrored
from raysearch.measure.scoring import sample_strip
from raysearch.spec import Configuration
from raysearch.spec.data import Data
from raysearch.tasks.detection.data.dataset import prepare_boxes
from raysearch.tasks.detection.data.split import Target
from raysearch.tasks.detection.spec import TRANSFORMS
from raysearch.training.trainer import make_augmenter
from tests.tasks.detection.made_up import Scene, write_voc

SIZES = [(20, 64), (64, 20), (8, 64), (64, 64), (20, 64), (64, 33)]
PATCHES = {
    "patch_gaussian": {"patch_gaussian": {"width": 6, "sigma": 1}},
    "cutout": {"cutout": {"width": 6}},
    "random_erasing": {"random_erasing": {"probability": 1}},
    "square erasing": {"random_erasing": {"probability": 1, "width": 6}},
}
PATCHES["one_of"] = {"one_of": list(PATCHES.values())}
PARAMETERS = {
    "ColorJitter": {"contrast": 0.9},
    "GaussianBlur": {"kernel_size": 23},
    "JPEG": {"quality": 10},
    "RandomAdjustSharpness": {"sharpness_factor": 3},
    "RandomPosterize": {"bits": 2},
    "RandomSolarize": {"threshold": 0.5},
}
APR = {"apr": {"mode": "pair", "probability": 1}}
STEPS = PATCHES | {
    "gaussian": {"gaussian": {"sigma": 1}},
    "bass": {"bass": {"gamma": 1}},
    "afa": {"afa": {"probability": 1}},
    "apr": APR,
    "corrupt": {"corrupt": {"probability": 1}},
    **{
        name: {"transform": {"name": f"torchvision.{name}", **PARAMETERS.get(name, {})}}
        for name in TRANSFORMS
    },
}
OWN = """
def corner(images, generator):
    images = images.clone()
    images[..., -1, -1] = 1
    return images
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Plain grey images, wide and tall."""
    scenes = [
        Scene(f"s{at}", Image.new("RGB", (64, 16)[:: 1 - at % 2 * 2], (100 + at,) * 3), [("red", 1, 1, 9, 9)])
        for at in range(10)
    ]
    source = write_voc(tmp_path_factory.mktemp("voc"), {"train": scenes[:8], "test": scenes[8:]})
    return prepare_boxes(Data(source=str(source), image_size=64, validation=0))


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def noise(count, side=64):
    return torch.randint(40, 200, (count, 3, side, side), generator=seeded(), dtype=torch.uint8)


def augmenter_of(step, data, flip=False):
    return make_augmenter(Configuration(augment=[step], train={"flip": flip}), data)


def unpadded(images, sizes):
    return [image[:, :height, :width] for image, (height, width) in zip(images, sizes, strict=True)]


def augmented(augmenter, images, sizes, seed=0):
    targets = [Target(size, torch.zeros(0, 4), torch.zeros(0).long(), size, None) for size in sizes]
    (view,), _ = augmenter.labelled(images, targets, seeded(seed))
    return unpadded(view, sizes)


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("name", PATCHES)
def test_every_image_gets_its_patch(data, name, flip):
    augmenter, black = augmenter_of(PATCHES[name], data, flip), torch.zeros(len(SIZES), 3, 64, 64).byte()
    for seed in range(10):
        assert all(image.any() for image in augmented(augmenter, black, SIZES, seed))


def test_a_patch_falls_anywhere_on_the_image_alike(data):
    sizes = [(8, 16), (16, 8)] * 1000
    augmenter = augmenter_of({"cutout": {"width": 1}}, data, flip=True)
    hits = torch.stack(augmented(augmenter, torch.zeros(2000, 3, 16, 16).byte(), sizes)[::2])[:, 0] > 0
    assert (hits.sum((1, 2)) == 1).all()
    assert hits.sum((0, 1)).min() > 35 and hits.sum((0, 2)).min() > 90  # Of 62 and 125 expected.


@pytest.mark.parametrize("name", STEPS)
def test_the_padding_has_no_effect(data, name):
    images, other = noise(len(SIZES)), torch.full((len(SIZES), 3, 80, 80), 255, dtype=torch.uint8)
    for target, image in zip(unpadded(other, SIZES), unpadded(images, SIZES), strict=True):
        target.copy_(image)
    first, second = (augmented(augmenter_of(STEPS[name], data, True), own, SIZES) for own in (images, other))
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize("name", STEPS)
def test_a_batch_of_one_shape_is_augmented_as_a_classifiers_is(data, name):
    images, steps = noise(4), Configuration(augment=[STEPS[name]]).augment
    (expected,) = Augmenter(steps, mean=data.mean, flip=False, crop=False, large=True)(images, seeded())
    own = augmented(augmenter_of(STEPS[name], data), images, [(64, 64)] * 4)
    assert torch.equal(torch.stack(own), expected)


def test_one_of_chooses_once_for_all_shapes(data):
    invert = {"transform": {"name": "torchvision.RandomInvert", "p": 1}}
    augmenter = augmenter_of({"one_of": [invert, PATCHES["cutout"]]}, data)
    black = torch.zeros(len(SIZES), 3, 64, 64).byte()
    inverted = {sum(bool(image.all()) for image in augmented(augmenter, black, SIZES)) for _ in range(10)}
    assert inverted == {0, len(SIZES)}


def test_apr_takes_its_amplitudes_from_an_image_of_another_shape(data):
    images = torch.tensor([51, 204]).byte().view(2, 1, 1, 1).repeat(1, 3, 64, 64)
    wide, tall = augmented(augmenter_of(APR, data), images, SIZES[:2])
    assert (wide - 0.8).abs().max() < 1e-4 and (tall - 0.2).abs().max() < 1e-4


def test_mirroring_is_numpys():
    image = noise(1, side=5)[0]
    expected = np.pad(image[:, :3], ((0, 0), (0, 0), (0, 12)), "symmetric")
    assert np.array_equal(mirrored(image, 3, 17), expected)


def test_a_users_function_gets_images_without_padding(data, tmp_path, monkeypatch):
    (tmp_path / "corner_step.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    images = augmented(augmenter_of("corner_step:corner", data), noise(len(SIZES)), SIZES)
    assert all((image[:, -1, -1] == 1).all() for image in images)


def test_every_image_of_the_sample_strip_shows_its_patch(data):
    def strip(*steps):
        png = base64.b64decode(sample_strip(Configuration(augment=steps), data))
        return np.stack(np.split(np.asarray(Image.open(io.BytesIO(png))), 8, axis=1))

    erased = strip({"random_erasing": {"probability": 1, "width": 10}})
    assert (erased != strip()).any((1, 2, 3)).all()
