import json

import numpy as np
import pytest
import torch

import raysearch
from raysearch.models import build_model
from raysearch.spec import load_spec
from raysearch.spec.recipe import Model
from raysearch.spec.shipped import shipped_spaces
from tests.tasks.detection.made_up import scenes, write_voc

pytestmark = pytest.mark.slow


SPACES = shipped_spaces()


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    file = tmp_path_factory.mktemp("data") / "images.npz"
    pixels = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 3), dtype=np.uint8)
    np.savez(file, images=pixels, labels=np.arange(60) % 10)
    return file


def save_small(file):
    model = build_model(Model(name="small"), shape=(3, 8, 8), classes=10, mean=[0.5], std=[0.5])
    torch.save(model.body.network.state_dict(), file)
    return file


@pytest.mark.parametrize("name", SPACES)
def test_every_shipped_space_is_copied_and_planned(name, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("imagenet/train", "imagenet/val", "photos", "boxes"):
        (tmp_path / folder).mkdir(parents=True)
    save_small("prod.pth")
    assert name in cli("init").stdout
    assert cli("init", name).returncode == 0
    assert "Nothing was changed" in cli("init", name).stderr
    plan = json.loads(cli("plan", f"{name}.yaml", "--json").stdout)
    assert (plan["name"], plan["done"], plan["trials"][0]["family"]) == (name, 0, "baseline")
    assert plan["total"] == len(plan["trials"]) > 2


ONE_OF_EACH_KIND = ("demo", "my_images", "my_model", "my_boxes", "cifar10_robust", "cifar10_bass_adversarial")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in ONE_OF_EACH_KIND else pytest.mark.exhaustive) for name in SPACES],
)
def test_every_shipped_space_runs_when_shrunk(name, images, tmp_path):
    spec = load_spec(SPACES[name])
    validation = 10 if spec.data.validation else 0
    overrides = [
        f"data={{source: {images}, test: 10, validation: {validation}, train_limit: 20}}",
        f"model={{name: small, mean: 0.5, std: 0.25, weights: {save_small(tmp_path / 'prod.pth')}}}"
        if spec.has_original
        else "model=small",
        "train.epochs=1",
        "train.batch_size=20",
        "train.devices=1",
        "search={method: optuna, trials: 1, confirm: false}",
        "final.corruptions={source: generated, names: contrast}",
        "resources={cpu: 1, gpu: 0}",
    ]
    if name == "my_images":
        overrides.append("families.backbones.model=[small, wrn-10-1]")
    if spec.task == "detection":
        source = write_voc(tmp_path / "boxes", {"": scenes(12)})
        overrides[:2] = [
            f"data={{source: {source}, test: 2, validation: 2, image_size: 64}}",
            "model.timm=test_resnet",
        ]
        overrides += ["model.pretrained=false", "model.retinanet.channels=16"]
    for index in range(len(spec.final.attacks)):
        overrides += [f"final.attacks.{index}.images=1", f"final.attacks.{index}.eps=0.5"]
    results = raysearch.run(SPACES[name], out=tmp_path / "run", overrides=overrides, in_process=True)
    assert results.unfinished == []
    assert set(results.trials["status"]) == {"completed"}
    assert set(results.selection["family"]) == set(spec.spaces)
    for table in (results.summary, results.corruptions, *[results.attacks] * bool(spec.final.attacks)):
        assert set(table["family"]) == {*spec.spaces, *spec.finished_models}
    if "adversarial" in name:
        labelled = results.attacks.query("threat_model == 'after_balancing'")
        assert set(labelled["family"]) == {"pgd_at_bass", "trades_bass", "mart_bass"}
        assert results.trials["pgd_accuracy"].notna().all()
