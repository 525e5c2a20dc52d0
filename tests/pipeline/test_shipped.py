import json

import numpy as np
import pytest

import raysearch
from raysearch.spec import load_spec
from raysearch.spec.shipped import shipped_spaces

SPACES = shipped_spaces()


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    file = tmp_path_factory.mktemp("data") / "images.npz"
    pixels = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 3), dtype=np.uint8)
    np.savez(file, images=pixels, labels=np.arange(60) % 10)
    return file


@pytest.mark.parametrize("name", SPACES)
def test_every_shipped_space_is_copied_and_planned(name, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("imagenet/train", "imagenet/val", "photos"):
        (tmp_path / folder).mkdir(parents=True)
    assert name in cli("init").stdout
    assert cli("init", name).returncode == 0
    assert "Nothing was changed" in cli("init", name).stderr
    plan = json.loads(cli("plan", f"{name}.yaml", "--json").stdout)
    assert (plan["name"], plan["done"], plan["trials"][0]["family"]) == (name, 0, "baseline")
    assert plan["total"] == len(plan["trials"]) > 2


@pytest.mark.parametrize("name", SPACES)
def test_every_shipped_space_runs_when_shrunk(name, images, tmp_path):
    spec = load_spec(SPACES[name])
    validation = 10 if spec.data.validation else 0
    overrides = [
        f"data={{source: {images}, test: 10, validation: {validation}, train_limit: 20}}",
        "model=small",
        "train.epochs=1",
        "train.batch_size=20",
        "search={method: optuna, trials: 1}",
        "final.corruptions={source: generated, names: contrast}",
        "resources={cpu: 1, gpu: 0}",
    ]
    for index in range(len(spec.final.attacks)):
        overrides += [f"final.attacks.{index}.images=1", f"final.attacks.{index}.eps=0.5"]
    results = raysearch.run(SPACES[name], out=tmp_path, overrides=overrides, in_process=True)
    assert results.unfinished == []
    assert set(results.trials["status"]) == {"completed"}
    for table in (results.selection, results.summary, results.corruptions, results.attacks):
        assert set(table["family"]) == set(spec.spaces)
    if "adversarial" in name:
        labelled = results.attacks.query("threat_model == 'after_balancing'")
        assert set(labelled["family"]) == {"pgd_at_bass", "trades_bass", "mart_bass"}
        assert results.trials["pgd_accuracy"].notna().all()
