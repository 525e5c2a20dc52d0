"""Pretrained weights go with a launch, and a node builds its models from them alone."""

import os
import shutil

import pytest
import torch
from huggingface_hub import constants

from raysearch.cluster import pretrained
from raysearch.cluster.launch.weights import pretrained_weights
from raysearch.cluster.placement import Launched
from raysearch.cluster.session import environment
from raysearch.models.build import build_model
from raysearch.results.progress import Watcher
from raysearch.spec import load_spec
from tests.cluster.hub_cache import SMALL_TIMM, put_in_hub_cache, snapshot_folder
from tests.support import TINY


class Warnings(Watcher):
    def __init__(self):
        super().__init__()
        self.texts = []

    def show_warning(self, text):
        self.texts.append(text)


@pytest.fixture
def become(tmp_path, monkeypatch):
    """Gives this process the caches of a machine of that name, which has no network. Returns its home."""

    def switch(name):
        os.environ["TORCH_HOME"] = str(tmp_path / name / "torch")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / name / "hub"))
        return tmp_path / name

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(pretrained, "scratch_folder", lambda _: tmp_path / "scratch")
    with environment({}):
        yield switch


def timm_model(home):
    snapshot = put_in_hub_cache(home / "hub", SMALL_TIMM)
    (snapshot / "unused.onnx").touch()
    return {"timm": SMALL_TIMM, "pretrained": True}


def torchvision_model(home):
    from torchvision import models

    folder = home / "torch" / "hub" / "checkpoints"
    folder.mkdir(parents=True)
    (folder / "unused.pth").touch()
    name = models.SqueezeNet1_1_Weights.DEFAULT.url.rpartition("/")[2]
    torch.save(models.squeezenet1_1().state_dict(), folder / name)
    return {"torchvision": "squeezenet1_1", "pretrained": True}


def transformers_model(home):
    transformers = pytest.importorskip("transformers")
    snapshot = snapshot_folder(home / "hub", "someone/sent")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    transformers.ResNetForImageClassification(config).save_pretrained(snapshot)
    (snapshot / "unused.bin").touch()
    return {"transformers": "someone/sent", "mean": [0.5] * 3, "std": [0.2] * 3}


def first_weights(spec):
    model = build_model(spec.model, shape=(3, 32, 32), classes=2, mean=[0.5] * 3, std=[0.2] * 3)
    return next(model.parameters())


@pytest.mark.parametrize(
    "make", [timm_model, torchvision_model, pytest.param(transformers_model, marks=pytest.mark.slow)]
)
def test_a_node_builds_the_model_from_what_was_sent(become, tmp_path, make):
    spec = load_spec(TINY | {"model": make(become("laptop"))})
    expected = first_weights(spec)
    weights = pretrained_weights(spec, Watcher())
    ((cache, bundle),) = weights.bundles.items()
    assert weights.is_complete and not [name for name in bundle.files if "unused" in name]
    for name in bundle.files:
        (tmp_path / "sent" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(os.path.join(bundle.root, name), tmp_path / "sent" / name)
    shutil.rmtree(tmp_path / "laptop")

    node = become("node")
    pretrained.use_sent_weights(Launched("0", 1, weight_caches={cache: str(tmp_path / "sent")}))
    assert torch.equal(first_weights(spec), expected)
    assert not node.exists()


@pytest.mark.parametrize(
    "assignment",
    [
        "train.loss=mine:distil",
        "families.noise.augment=[mine:paint]",
        "final.corruptions={source: generated, names: [mine:smear]}",
    ],
)
def test_any_function_of_the_users_may_reach_the_hub(become, assignment):
    spec = load_spec(TINY | {"model": timm_model(become("laptop"))}, [assignment])
    weights = pretrained_weights(spec, Watcher())
    assert weights.bundles and not weights.is_complete


def test_a_model_that_cannot_be_sent_is_named_and_found_in_the_nodes_cache(become, tmp_path):
    become("laptop")
    spec = load_spec(TINY | {"references": {"published": {"timm": SMALL_TIMM}}})
    watcher = Warnings()
    weights = pretrained_weights(spec, watcher)
    assert not weights.bundles and not weights.is_complete
    assert len(watcher.texts) == 1 and SMALL_TIMM in watcher.texts[0]

    model = timm_model(become("node"))
    pretrained.use_sent_weights(Launched("0", 1, weight_caches={"huggingface": str(tmp_path / "others")}))
    assert first_weights(load_spec(TINY | {"model": model})).numel()
