"""Data sets as notebooks make them give their own pixels and classes, and never random ones."""

import io
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Dataset, Subset, random_split
from torchvision import models, transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from raysearch import InputError
from raysearch.api.live_data import normalisation_of, with_data_saved
from raysearch.data import sources
from raysearch.spec.data import Data
from tests.project import noise, put

pytestmark = pytest.mark.usefixtures("in_project")

NORMALISED = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)])
FLIPPED = transforms.Compose([transforms.RandomHorizontalFlip(), transforms.ColorJitter(0.4), NORMALISED])


class Wrapper(Dataset):
    """The usual way to give a part of `random_split` its own transform."""

    def __init__(self, subset, transform):
        self.subset = subset
        self.transform = transform

    def __len__(self):
        return len(self.subset)

    def __getitem__(self, number):
        image, label = self.subset[number]
        return self.transform(image), label


@pytest.fixture(autouse=True)
def folders(in_project, random):
    for folder, classes in {"all": "abc", "fewer": "ac"}.items():
        for number in range(4 * len(classes)):
            put(f"{folder}/{classes[number % len(classes)]}/{number}.png", noise(random))


def on_disk(*folders):
    files = (file for folder in folders for file in Path(folder).glob("*/*.png"))
    return Counter((file.parent.name, Image.open(file).tobytes()) for file in files)


def as_read(data):
    """Each image's class and pixels."""
    index = sources.read(Data(**with_data_saved(data)), download=False)
    images = (Image.open(io.BytesIO(index.images.read(row))) for row in range(len(index.labels)))
    return Counter(zip(index.class_names(index.labels), (image.tobytes() for image in images), strict=True))


def hugging_face(folder, transform=None):
    import datasets

    found = ImageFolder(folder)
    columns = {"image": [file for file, _ in found.samples], "label": found.targets}
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=found.classes))
    dataset = datasets.Dataset.from_dict(columns, features)
    if transform is None:
        return dataset
    return dataset.with_transform(
        lambda batch: {"pixel_values": list(map(transform, batch["image"])), "label": batch["label"]}
    )


def preset():
    return models.ResNet18_Weights.DEFAULT.transforms(crop_size=8, resize_size=8)


def version_2():
    steps = [v2.ToImage(), v2.RandomVerticalFlip(), v2.ToDtype(torch.float32, scale=True)]
    return v2.Compose([*steps, v2.Normalize([0.4] * 3, [0.2] * 3)])


WAYS = {
    "a join": lambda: ImageFolder("fewer", NORMALISED) + ImageFolder("all", preset()),
    "a subset of a join": lambda: Subset(ImageFolder("fewer") + ImageFolder("all"), range(19, -1, -1)),
    "a test set that lacks a class": lambda: {"train": ImageFolder("all"), "test": ImageFolder("fewer")},
    "random steps": lambda: {"train": ImageFolder("all", FLIPPED), "test": ImageFolder("fewer", version_2())},
    "wrappers": lambda: {
        "train": Wrapper(random_split(ImageFolder("all"), [12])[0], FLIPPED),
        "test": Wrapper(ImageFolder("fewer"), NORMALISED),
    },
    "Hugging Face's": lambda: {
        "train": hugging_face("all", FLIPPED),
        "test": hugging_face("fewer", NORMALISED),
    },
    "a join of Hugging Face's": lambda: ImageFolder("all") + hugging_face("fewer"),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_image_keeps_its_pixels_and_its_class(way):
    assert as_read(WAYS[way]()) == on_disk("all", "fewer")


def test_the_normalisation_is_found_through_wrappers_and_nested_steps():
    statistics = ([0.5] * 3, [0.25] * 3)
    assert normalisation_of(Subset(Wrapper(ImageFolder("all"), FLIPPED), [0, 1])) == statistics
    assert normalisation_of(hugging_face("all", NORMALISED)) == statistics
    assert normalisation_of(ImageFolder("all")) is None


def test_the_users_transform_stays_random_and_is_named(caplog):
    dataset = ImageFolder("all", FLIPPED)
    as_read(dataset)
    assert "RandomHorizontalFlip, ColorJitter" in caplog.text
    assert dataset.transform is FLIPPED and not dataset[0][0].equal(dataset[0][0])


def test_a_random_function_that_cannot_be_left_out_is_refused():
    random = np.random.default_rng(0)

    def sometimes_mirrored(image):
        return np.asarray(image)[:, ::-1] if random.random() < 0.1 else np.asarray(image)

    with pytest.raises(InputError, match=r"has a random transform.*Give it with"):
        as_read(Subset(ImageFolder("all", sometimes_mirrored), range(12)))
