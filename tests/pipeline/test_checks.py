"""What `plan` shows and refuses, and what the rehearsal before training finds."""

import json
import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import raysearch
from raysearch.data import scan
from raysearch.hardware import Hardware
from raysearch.pipeline.preflight import gather
from raysearch.pipeline.preflight.rehearsal import rehearse
from raysearch.spec import load_spec
from raysearch.store.folder import Folder
from raysearch.training.trainer import Trainer
from tests.support import TINY, stamps

NETS = """
import sys
import torch
from torch import nn

print("Loading the networks.")

class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2))
        self.head = nn.Linear(16, classes)

    def forward(self, x):
        return self.finish(self.head(self.flat(self.body(x))))

    def flat(self, maps):
        return maps.flatten(1)

    def finish(self, logits):
        return logits

class View(Net):
    def flat(self, maps):
        return maps.view(len(maps), -1)

class WeightView(Net):
    def __init__(self, classes):
        super().__init__(classes)
        self.body.insert(1, nn.Conv2d(4, 4, 3))

    def finish(self, logits):
        return logits + self.body[1].weight.view(4, -1).mean() if self.training else logits

class Squeeze(Net):
    def finish(self, logits):
        return logits.squeeze()

class Even(Net):
    def finish(self, logits):
        return logits.unflatten(0, (2, -1)).flatten(0, 1)

class Ghost(Net):
    def flat(self, maps):
        return (maps.unflatten(0, (16, -1)).flatten(0, 1) if self.training else maps).flatten(1)

class InPlace(Net):
    def finish(self, logits):
        return logits.sigmoid().mul_(2)

class Frozen(Net):
    def flat(self, maps):
        return maps.detach().flatten(1)

class Patches(nn.Sequential):
    def __init__(self, classes):
        super().__init__(nn.Unfold(3, stride=3), nn.Flatten(), nn.LazyLinear(classes))

def leave(*arguments, **more):
    sys.exit()

def leave_later(images, generator):
    return images if len(images) == 2 else sys.exit()

def stamp(images, generator, code):
    return images
"""
QUICK = ["train.epochs=1", "data.train_limit=64", "families.noise.augment=[{gaussian: {sigma: 0.1}}]"]
PGD = "final.attacks=[{name: pgd, images: 4, steps: 1}]"


@pytest.fixture
def command(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "space.yaml").write_text(json.dumps(TINY))
    (tmp_path / "networks.py").write_text(NETS)
    (tmp_path / "script.py").write_text("import sys\nsys.exit()")
    (tmp_path / "parsing.py").write_text("import argparse\nargparse.ArgumentParser().parse_args()")

    def call(name, *overrides):
        name, *flags = name.split()
        flags += ["--in-process"] * (name == "run")
        return cli(
            name, "space.yaml", "--out", "run", *flags, *(f"--set={each}" for each in (*QUICK, *overrides))
        )

    return call


@pytest.fixture
def photos(tmp_path):
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (36, 8, 8), dtype=np.uint8)):
        folder = tmp_path / ("photos" if number < 30 else "night") / ("cat", "Cat", "dog")[number % 3]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    (tmp_path / "photos/dog/phone.heic").touch()
    shutil.copy(tmp_path / "photos/dog/2.png", tmp_path / "night/dog")
    return "data={source: photos, validation: 2, test: 2, shifted: {night: night}}"


def test_plan_shows_the_classes_the_splits_and_every_warning(command, photos, tmp_path):
    wide = "families.noise.augment=[{one_of: [{cutout: {width: [15, 16, 250%]}}]}]"
    shown = command("plan", photos, wide).stdout
    rows = [line.split() for line in shown.splitlines()]
    assert ["Class", "train", "validation", "test", "shifted/night"] in rows
    assert ["dog", "8", "1", "1", "2"] in rows
    assert ["All", "2", "classes", "26", "2", "2", "6"] in rows
    plan = json.loads(command("plan --json", photos, wide).stdout)
    assert (plan["data"]["counts"]["test"], plan["data"]["shape"]) == ([1, 1], [1, 8, 8])
    assert not (tmp_path / "run").exists()

    assert command("run", photos, wide).returncode == 0
    of_run = json.loads((tmp_path / "run/manifest.json").read_text())["data"]["warnings"]
    assert plan["warnings"] == of_run == json.loads(command("plan --json", photos, wide).stdout)["warnings"]
    assert all(f"Warning: {warning}" in shown for warning in of_run)
    for words in ("phone.heic", "one class", "shifted set `night`", "width 16 to 20 covers the whole 8×8"):
        assert words in shown


def test_plan_opens_a_sample_of_large_data_and_copies_no_parquet(command, photos, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / "cache"))
    for module in ("images", "sources.shards"):
        monkeypatch.setattr(f"raysearch.data.{module}.QUICK_IMAGES", 20)
        monkeypatch.setattr(f"raysearch.data.{module}.SAMPLE_IMAGES", 5)
    files = list(tmp_path.glob("photos/*/*.png"))
    columns = {"image": [file.read_bytes() for file in files], "label": [file.parent.name for file in files]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    opened, open_image = [], scan.open_image
    monkeypatch.setattr(scan, "open_image", lambda content: opened.append(content) or open_image(content))
    for source in ("photos", "a.parquet"):
        assert "check the other 25 images" in command("plan", f"data={{source: {source}}}").stdout
    assert len(opened) == 10
    assert not stamps(tmp_path / "cache")


def test_plan_downloads_nothing_and_says_what_it_could_not_check(command, monkeypatch):
    monkeypatch.delattr("raysearch.data.sources.built_in.fetch")
    done = command("plan", "data.source=cifar10", "model={timm: resnet18, pretrained: true}")
    assert done.returncode == 0
    assert "The data is not checked" in done.stdout


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["model=networks:absent"], "no attribute 'absent'"),
        (["families.noise.augment=[networks:stamp]"], "missing a required argument: 'code'"),
        (["references={old: old.pt2}"], "old.pt2 does not exist"),
        (["final.corruptions={source: nowhere}"], "nowhere is not a folder"),
        (["data.source=imagenet", "data.root=nowhere"], "set data.root"),
        (["model={timm: resnet81}"], "did you mean resnet18"),
        (["data.source=cifar10", "model={timm: resnet81}"], "timm has no model"),
        (["references={old: {torchvision: alexnot}}"], "did you mean alexnet"),
        (["data.validation=5000"], "holds out 5,000 images"),
    ],
)
def test_plan_refuses(command, overrides, cause):
    done = command("plan", *overrides)
    assert done.returncode == 2
    assert cause in done.stderr


@pytest.mark.parametrize("name", ["plan", "run"])
@pytest.mark.parametrize("stage", ["final", "selection"])
def test_images_too_small_for_the_corruptions(command, tmp_path, name, stage):
    np.savez(
        tmp_path / "a.npz",
        images=np.arange(20, dtype=np.uint8).repeat(54).reshape(20, 6, 9),
        labels=np.arange(20) % 2,
    )
    done = command(name, "data={source: a.npz}", f"{stage}.corruptions={{names: fog}}")
    assert done.returncode == 2
    assert re.search(f"{stage}.corruptions .* 8 px.* 6×9", done.stderr)


@pytest.mark.parametrize(
    ("overrides", "seen"),
    [
        (["model={timm: vit_tiny_patch16_224}", "data.image_size=28"], "256 of each image's 784"),
        (["model=networks:Patches"], "36 of each image's 64"),
        (["model=networks:Patches", "data.image_size=9"], None),
    ],
)
def test_a_network_that_sees_part_of_the_image_is_a_warning(command, overrides, seen):
    warnings = json.loads(command("plan --json", *overrides).stdout)["warnings"]
    assert [seen in warning for warning in warnings] == [True] * bool(seen)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["model=networks:InPlace"], "training step on 32 images"),
        (["model=networks:Ghost", "families.noise.train.batch_size=[32, 24]"], "training step on 24 images"),
        (["model=networks:Squeeze", PGD], "shape (10,) for a batch of 1"),
        (["model=networks:Squeeze", "data.validation=251"], "shape (10,) for a batch of 1"),
        (["model=networks:Even", "final.corruptions={images: 7}"], "fails on a batch of 7"),
        (["model=networks:Frozen", PGD], "no gradient for its images"),
        (["references={old: networks:Squeeze}", PGD], "reference old gives logits of shape"),
        (["references={old: networks:Frozen}", PGD], "reference old gives no gradient"),
        (["model=script:make"], "script.py ends the program with sys.exit(None)"),
        (["families.noise.augment=[parsing:step]"], "parsing.py ends the program with sys.exit(2)"),
        (["model=networks:leave"], "leave in"),
        (["families.noise.augment=[networks:leave]"], "leave in"),
        (["final.corruptions={names: networks:leave}"], "leave in"),
    ],
)
def test_what_would_fail_later_is_refused_before_training(command, tmp_path, overrides, cause):
    done = command("run", *overrides)
    assert done.returncode == 2
    assert cause in done.stderr
    assert not stamps(tmp_path, "run/trials/**/*")


@pytest.mark.usefixtures("command")
@pytest.mark.parametrize("network", ["WeightView", "Squeeze", "Frozen", "Ghost"])
def test_what_the_run_will_not_meet_is_not_refused(tmp_path, network):
    spec = load_spec("space.yaml", [f"model=networks:{network}"])
    assert rehearse(gather(spec, Folder(tmp_path / "run"))[0]) > 4 * 16 * 10


def test_a_network_with_view_and_parameters_of_every_kind_reach_the_tables(command, tmp_path):
    steps = "[{networks:stamp: {code: ['007', null]}}, {networks:stamp: {code: [0.5, 9007199254740993]}}]"
    networks = ["model=networks:View", "references={old: networks:View}", "train.head=fitted"]
    done = command("run", *networks, PGD, f"families.noise.augment={steps}")
    assert done.returncode == 0, done.stdout + done.stderr
    results = raysearch.load(tmp_path / "run")
    assert (list(results.trials["status"]), len(results.attacks)) == (["completed"] * 5, 3)
    assert list(results.trials["stamp_code"].dropna()) == ["007", "007"]


@pytest.mark.usefixtures("command")
@pytest.mark.parametrize(("network", "is_fast"), [("Net", True), ("View", False)])
def test_only_a_network_that_needs_it_gives_up_the_fast_layout(tmp_path, network, is_fast):
    spec = load_spec("space.yaml", [f"model=networks:{network}"])
    data = gather(spec, Folder(tmp_path / "run"))[0].data
    body = Trainer(spec.examples[0], 0, data, Hardware(torch.device("cpu"), 1)).model.body
    assert body.network.body[0](torch.rand(2, 1, 8, 8)).is_contiguous() != is_fast


def test_an_exit_during_training_is_a_failed_trial(command):
    done = command("run", "families.noise.augment=[networks:leave_later]")
    assert done.returncode == 1
    assert "ends the program" in done.stdout
