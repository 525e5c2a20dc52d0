"""The networks, and one step of training each."""

from functools import partial

import pytest
import torch
from torchvision import models
from torchvision.models.detection import retinanet
from torchvision.ops import sigmoid_focal_loss

from raysearch import InputError
from raysearch.hardware import Hardware
from raysearch.measure.damaged_batches import corrupted
from raysearch.measure.evaluator import InPasses
from raysearch.spec import Configuration
from raysearch.spec.data import Data
from raysearch.spec.recipe import Model, RetinaNet
from raysearch.tasks.detection.data.dataset import prepare_boxes
from raysearch.tasks.detection.detector import build_detector, load_detector
from raysearch.tasks.detection.retinanet import anchor_sizes
from raysearch.tasks.detection.spec import TRANSFORMS
from raysearch.tasks.runtime import task_runtime
from raysearch.training.trainer import Trainer, make_augmenter
from tests.tasks.detection.made_up import MODEL, scenes, write_voc

CPU = Hardware(torch.device("cpu"), 1)
LITE = "ssdlite320_mobilenet_v3_large"
RECIPE = {"batch_size": 4, "optimizer": "adamw", "lr": 1e-3, "crop": False, "precision": "float32"}
STEPS = [
    {"patch_gaussian": {"width": "50%", "sigma": 1}},
    {"gaussian": {"sigma": 1}},
    {"cutout": {"width": 20}},
    {"random_erasing": {"probability": 1}},
    {"bass": {"gamma": 1}},
    {"afa": {"probability": 1}},
    {"apr": {"mode": "pair", "probability": 1}},
    {"transform": {"name": "torchvision.ColorJitter", "brightness": 0.5}},
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    source = write_voc(tmp_path_factory.mktemp("voc"), {"train": scenes(8), "test": scenes(4, 1)})
    return prepare_boxes(Data(source=str(source), image_size=64, validation=0))


def trainer_of(model, data, hardware=CPU, augment=(), **train):
    return Trainer(Configuration(model=model, augment=augment, train=RECIPE | train), 0, data, hardware)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "train"),
    [
        ({"timm": name, "retinanet": {"channels": 16}}, {})
        for name in ("test_convnext", "test_vit", "swin_tiny_patch4_window7_224")
    ]
    + [
        ({"torchvision": name}, {})
        for name in (LITE, "fasterrcnn_mobilenet_v3_large_320_fpn", "fcos_resnet50_fpn")
    ]
    + [(MODEL, {"precision": "bfloat16"}), (MODEL, {"accumulate": 2, "optimizer": "muon"})],
    ids=str,
)
def test_each_kind_of_network_trains_and_is_scored(data, model, train):
    trainer = trainer_of(model, data, **train)
    before = [weight.clone() for weight in trainer.model.parameters()]
    trainer.run_steps(1)
    moved = [not torch.equal(*pair) for pair in zip(before, trainer.model.parameters(), strict=True)]
    assert trainer.partial.loss > 0 and not trainer.has_diverged() and sum(moved) > len(moved) / 2
    accumulator, (images, targets) = trainer.task.accumulator(), next(data.test.batches(2, "cpu"))
    accumulator.add(trainer.model.eval(), images / 255, targets)
    assert len(accumulator.outcome().objects) == 4


@pytest.mark.parametrize(("alpha", "gamma"), [(0.25, 2), (0.25, 1.5), (0.6, 0)])
def test_the_loss_is_torchvisions_with_the_given_focal_settings(data, monkeypatch, alpha, gamma):
    settings = {"channels": 16, "focal_alpha": alpha, "focal_gamma": gamma}
    trainer = trainer_of(MODEL | {"retinanet": settings}, data, batch_size=8)
    objective, head, batch = (
        trainer.task.objective(trainer.model, trainer.train, trainer.data, 0, trainer.generator),
        trainer.model.network.head,
        next(trainer.batches()),
    )
    own = objective(*batch).item()
    monkeypatch.setattr(
        retinanet, "sigmoid_focal_loss", partial(sigmoid_focal_loss, alpha=alpha, gamma=gamma)
    )
    head.compute_loss = partial(retinanet.RetinaNetHead.compute_loss, head)
    assert own == pytest.approx(objective(*batch).item(), rel=1e-5)


def test_anchors_fit_the_image():
    smallest = [anchor_sizes(RetinaNet(), side)[0][0] for side in (64, 256, 384, 640, 1333)]
    assert smallest == [16, 16, 24, 32, 32]
    assert [level[0] for level in anchor_sizes(RetinaNet(smallest_anchor=10), 640)] == [10, 20, 40, 80, 160]


@pytest.mark.parametrize("model", [MODEL, {"torchvision": "fasterrcnn_mobilenet_v3_large_fpn"}], ids=str)
def test_the_network_sees_the_images_unresized_and_none_of_the_padding(data, model):
    detector, seen = trainer_of(model, data).model.eval(), []
    detector.network.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    images, sizes = torch.rand(2, 3, 64, 64), [(48, 64), (64, 48)]
    assert len(InPasses(detector, 1)(images, sizes)) == 2
    detector(images, sizes)
    expected = detector.network.transform.normalize(images[0, :, :48])
    assert torch.allclose(seen[-1][0, :, :48], expected, atol=1e-5) and not seen[-1][0, :, 48:].any()


def test_a_corruption_sees_each_image_without_its_padding(data):
    task, whole = task_runtime("detection"), next(data.test.batches(4, "cpu"))
    ((together, targets),) = corrupted([whole], "contrast", 5, task)
    for at, (alone, _) in enumerate(corrupted(data.test.batches(1, "cpu"), "contrast", 5, task)):
        height, width = targets[at].size
        assert torch.equal(alone[0], together[at, :, :height, :width])
        assert not torch.equal(together[at], whole[0][at])


@pytest.mark.parametrize("step", STEPS, ids=lambda step: next(iter(step)))
def test_each_step_changes_the_pixels_and_leaves_the_boxes(data, step):
    images, targets = next(data.train.batches(4, "cpu"))
    augmenter = make_augmenter(Configuration(augment=[step], train={"flip": False}), data)
    (view,), same = augmenter.labelled(images, targets, torch.Generator().manual_seed(0))
    assert same is targets and view.shape == images.shape and (view - images / 255).abs().max() > 0.05


def test_the_allowed_transforms_exist():
    from torchvision.transforms import v2

    assert [name for name in TRANSFORMS if not hasattr(v2, name)] == []


def test_torchvisions_weights_fill_what_fits_and_know_cocos_classes_by_name(tmp_path, monkeypatch):
    """They are put in torch's cache, so that nothing is downloaded."""
    saved = models.get_model(LITE, weights_backbone=None).state_dict()
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(
        saved, tmp_path / "hub/checkpoints" / models.get_model_weights(LITE).DEFAULT.url.rpartition("/")[2]
    )
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda *_, **__: pytest.fail("downloaded"))
    model, shape = Model(torchvision=LITE, pretrained=True), (3, 64, 64)
    own = build_detector(model, shape=shape, classes=2).network.state_dict()
    assert {key.split(".")[1] for key in own if not torch.equal(own[key], saved[key])} == {
        "classification_head"
    }
    classes = load_detector(model, shape=shape, names=["Dog", "person"]).classes
    assert (classes[18], classes[1], (classes >= 0).sum()) == (0, 1, 2)
    with pytest.raises(InputError, match="no class 'platelet'"):
        load_detector(model, shape=shape, names=["platelet"])
