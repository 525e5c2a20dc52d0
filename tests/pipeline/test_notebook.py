"""Data sets, networks and functions that exist only in memory."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import raysearch
from raysearch import InputError
from raysearch.api.live_data import with_data_saved
from raysearch.data import prepare
from raysearch.spec.data import Data
from tests.support import TINY

pytestmark = pytest.mark.slow

CELL = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(64, 10)

    def forward(self, images):
        return self.head(images.flatten(1))

def dim(images, by):
    return images * (BRIGHTEST - by)

torch.manual_seed(0)
net, mirror = Net(), lambda images: images.flip(3)
"""
NO_FINAL = ["final={corruptions: null, attacks: []}"]


def digits(count=400):
    pixels, labels = load_digits(return_X_y=True)
    return TensorDataset(torch.tensor(pixels[:count] / 16).view(-1, 1, 8, 8), torch.tensor(labels[:count]))


def notebook_spec(cell, brightest=1.0):
    """As if its cell had just been run again."""
    names = {"__name__": "__main__", "BRIGHTEST": brightest}
    exec(compile(CELL, f"<cell {cell}>", "exec"), names)
    families = {
        "dim": {"augment": [{names["dim"]: {"by": [0.1, 0.2]}}]},
        "mirror": {"augment": [names["mirror"]]},
    }
    return TINY | {"data": digits(), "model": names["net"], "families": families}


def test_a_search_on_objects_resumes_and_opens_elsewhere(tmp_path, monkeypatch, connected):
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / "cache"))
    first = raysearch.run(notebook_spec(1), tmp_path / "run")
    assert not first.unfinished and first.trials["clean_accuracy"].iloc[0] > 0.6
    assert list(first.trials["dim_by"].dropna()) == [0.1, 0.2]
    same = raysearch.run(notebook_spec(2), tmp_path / "run", in_process=True).trials
    assert list(same["trial_id"]) == list(first.trials["trial_id"])
    edited = raysearch.run(notebook_spec(3, brightest=0.9), tmp_path / "run", in_process=True).trials
    assert list(edited["trial_id"].isin(same["trial_id"])) == [True, False, False, True]

    shutil.rmtree(tmp_path / "cache")
    shutil.move(tmp_path / "run", tmp_path / "moved")
    script = "import raysearch, torch; print(raysearch.load('moved').model()(torch.rand(2, 1, 8, 8)).shape)"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "[2, 10]" in done.stdout, done.stderr


def test_trained_weights_get_the_rate_of_fine_tuning(tmp_path):
    def rate(network):
        spec = {"data": digits(100), "model": network, "train": {"epochs": 1}, "search": {"confirm": False}}
        return raysearch.run(spec, tmp_path, overrides=NO_FINAL, in_process=True).trials["train_lr"].iloc[0]

    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    assert rate(network) == 0.1
    network[1].weight.data *= 3
    assert rate(network) == 0.001


@pytest.fixture
def photos(tmp_path):
    """Twelve classes of rising brightness, which `ImageFolder` puts in another order than their numbers."""
    random = np.random.default_rng(0)
    for number in range(48):
        (folder := tmp_path / "photos" / str(number % 12)).mkdir(parents=True, exist_ok=True)
        pixels = 20 * (number % 12) + random.integers(5, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    return tmp_path / "photos"


class Nearest(nn.Module):
    def __init__(self, centres):
        super().__init__()
        self.register_buffer("centres", centres)

    def forward(self, images):
        return -(images.mean((1, 2, 3))[:, None] - self.centres).square()


@pytest.mark.parametrize("is_normalised", [False, True])
def test_an_audit_gives_the_accuracy_of_the_users_own_loop(photos, tmp_path, is_normalised):
    steps = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.4] * 3, [0.2] * 3)])
    dataset = ImageFolder(photos, steps if is_normalised else None)
    network = Nearest(torch.tensor([((20 * int(name) + 2) / 255 - 0.4) / 0.2 for name in dataset.classes]))
    statistics = {} if is_normalised else {"mean": [0.4], "std": [0.2]}
    results = raysearch.audit(
        network, dataset, out=tmp_path / "run", overrides=NO_FINAL, in_process=True, **statistics
    )
    assert list(results.summary["test_accuracy"]) == [1]
    assert list(results.classes["class_name"]) == dataset.classes and results.classes["total"].sum() == 48


def test_given_splits_and_subsets_are_kept(photos):
    dataset = ImageFolder(photos)
    splits = {"train": Subset(dataset, range(0, 48, 2)), "test": Subset(dataset, range(1, 48, 4))}
    data = prepare(Data(**with_data_saved({"source": splits, "validation": 0})))
    assert (len(data.train), len(data.test), list(data.classes)) == (24, 12, dataset.classes)


def test_a_hugging_face_data_set_keeps_its_classes_and_its_patients(photos):
    import datasets

    files = sorted(map(str, photos.glob("[01]/*.png"))) + sorted(map(str, photos.glob("[23]/*.png")))
    columns = {"image": files, "label": [0] * 8 + [1] * 8, "patient_id": [f"p{at // 2}" for at in range(16)]}
    dataset = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    dataset = dataset.cast_column("label", datasets.ClassLabel(names=["dark", "bright"])).shuffle(0)
    settings = with_data_saved({"source": dataset, "validation": 0, "test": 0.4})
    shutil.rmtree(photos)
    data = prepare(Data(**settings))
    assert data.classes == ("dark", "bright") and len(data.train) + len(data.test) == 16
    assert set(np.unique(data.subjects["test"], return_counts=True)[1]) == {2}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            TensorDataset(torch.randn(4, 3, 8, 8), torch.arange(4)),
            "Item 0 of the TensorDataset has pixels from -",
        ),
        (TensorDataset(torch.rand(4, 3, 8, 8)), "should be an image and its label"),
        (TensorDataset(torch.rand(4, 3, 8, 8), torch.rand(4, 2)), "should have one class"),
        (TensorDataset(torch.rand(0, 3, 8, 8), torch.arange(0)), "holds no images"),
        ({"all": digits(4)}, "`all` is not a split"),
        (torch.rand(4, 3, 8, 8), "A Tensor is no data source"),
    ],
)
def test_data_that_cannot_be_used_is_refused_with_the_cause(data, message, tmp_path):
    with pytest.raises(InputError, match=message):
        raysearch.audit("resnet18", data, out=tmp_path, in_process=True)
