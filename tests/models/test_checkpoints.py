"""Checkpoints as trainers save them."""

import argparse
import collections
import enum
import io
import pathlib
import re
import zipfile
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from torch import nn
from torchvision import models

import raysearch
from raysearch.errors import InputError
from raysearch.models import build_model
from raysearch.models.weights import load_weights, loading_notes, read_weights_file
from raysearch.spec.recipe import Model
from raysearch.tasks.detection.detector import build_detector

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def network():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(4, 3))


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def assert_loads(file, state, into=None):
    into = into or network()
    load_weights(into, read_weights_file(str(file)), str(file))
    torch.testing.assert_close(dict(into.state_dict()), dict(state), rtol=0, atol=0)


class CfgNode(dict):
    def __init__(self, **keys):
        super().__init__(keys)
        self.__dict__.update(keys, frozen=False)


class History(list):
    class Entry:
        pass


class Mode(enum.Enum):
    MAX = 1


@pytest.mark.parametrize("is_archive", [True, False], ids=["today's format", "old format"])
def test_whatever_lies_beside_the_weights_is_passed_over(tmp_path, is_archive):
    state = network().state_dict()
    beside = {
        "config": CfgNode(MODEL=CfgNode(NAME="tiny"), DATA=CfgNode()),
        "args": argparse.Namespace(folder=pathlib.Path("runs"), betas=(0.9, 0.99)),
        "losses": [
            collections.deque([1.0, 0.5], 5),
            History([1, History.Entry()]),
            collections.defaultdict(list, a=[1]),
        ],
        "best": {Mode.MAX: np.float64(0.9), "matrix": np.eye(2), "seen": {1, 2}, "span": range(3)},
        "criterion": nn.CrossEntropyLoss() if is_archive else None,
    }
    torch.save({"model": state, **beside}, tmp_path / "a.pth", _use_new_zipfile_serialization=is_archive)
    assert_loads(tmp_path / "a.pth", state)


@pytest.mark.parametrize("is_archive", [True, False])
def test_a_function_that_a_checkpoint_names_is_not_called(tmp_path, is_archive):
    class Touches:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "made",)

    state = network().state_dict()
    torch.save(
        {"model": state, "x": Touches()}, tmp_path / "a.pth", _use_new_zipfile_serialization=is_archive
    )
    assert_loads(tmp_path / "a.pth", state)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(("plain", "average"), [("state_dict", "state_dict_ema"), ("model", "model_ema")])
def test_the_average_is_taken_where_timm_takes_it_and_a_note_says_so(tmp_path, plain, average):
    first, second, timms = (timm.create_model("test_resnet", num_classes=3) for _ in range(3))
    torch.save(
        {plain: first.state_dict(), average: under("module.", second.state_dict())},
        file := tmp_path / "a.pth",
    )
    timm.models.load_checkpoint(timms, str(file))
    assert_loads(file, timms.state_dict(), first)
    assert torch.equal(first.fc.weight, second.fc.weight)
    (note,) = loading_notes(Model(timm="test_resnet", weights=str(file)))
    assert re.search(f"EMA.* `{average}`.* are used", note)


@pytest.mark.parametrize("key", ["ema", "model_ema"])
def test_an_average_that_is_passed_over_is_named(tmp_path, key):
    state, other = network().state_dict(), network()
    average = other.state_dict() if key == "ema" else dict(other.named_parameters())
    torch.save({"model": state, key: average}, file := tmp_path / "a.pth")
    assert_loads(file, state)
    (note,) = loading_notes(Model(function="nets:make", weights=str(file)))
    assert f"also has weights under `{key}`" in note


@pytest.mark.parametrize(
    "key",
    ["total_ops", "1.total_params", "criterion.pos_weight", "loss_fn.weight", "val_acc.tp", "n_averaged"],
)
def test_the_keys_of_profilers_and_losses_are_passed_over(tmp_path, key):
    state = network().state_dict()
    torch.save(state | {key: torch.zeros(1)}, tmp_path / "a.pth")
    assert_loads(tmp_path / "a.pth", state)


@pytest.mark.parametrize("key", ["4.weight", "normalize.mean", "3.scale", "gloss.weight"])
def test_a_key_that_may_change_the_answers_is_refused(key):
    with pytest.raises(InputError, match=f"Not in the network: {key}"):
        load_weights(network(), network().state_dict() | {key: torch.zeros(1)}, "a.pth")


def test_a_tensor_with_two_names_needs_only_one(tmp_path):
    def tied():
        layer = nn.Linear(2, 2)
        return nn.Sequential(layer, layer)

    safetensors.torch.save_model(saved := tied(), str(tmp_path / "a.safetensors"))
    assert_loads(tmp_path / "a.safetensors", saved.state_dict(), tied())


def saved(thing, **options):
    torch.save(thing, stream := io.BytesIO(), **options)
    return stream.getvalue()


def zipped(name):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(name, "")
    return stream.getvalue()


OLD = {"_use_new_zipfile_serialization": False}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "It is empty"),
        (lambda: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS's pointer"),
        (lambda: b"\n<!DOCTYPE html>", "web page"),
        (lambda: zipped("photos/1.txt"), "Unpack it"),
        (lambda: zipped("model/constants.pkl"), "TorchScript"),
        (lambda: saved(network().state_dict(), **OLD)[:-20], "cut short"),
        (lambda: saved(network().state_dict(), **OLD)[:400], "cut short"),
        (lambda: safetensors.torch.save(network().state_dict())[:-20], "cut short"),
        (lambda: saved(network().state_dict(), pickle_protocol=4), "pickle protocol 4"),
        (lambda: saved(network(), **OLD), "It is a whole model"),
        (lambda: saved({"model": network(), "optimizer": {"step": torch.ones(1)}}), "It is a whole model"),
        (lambda: saved({"model": network().state_dict(), "loss": nn.MSELoss()}, **OLD), "such as a loss"),
        (lambda: saved({"epoch": 3}), "holds no state dict"),
    ],
)
def test_a_refusal_names_the_true_cause(tmp_path, content, cause):
    (tmp_path / "a.pth").write_bytes(content())
    with pytest.raises(InputError, match=cause) as refusal:
        read_weights_file(str(tmp_path / "a.pth"))
    assert ("cut short" in str(refusal.value)) == (cause in ("cut short", "It is empty"))


def built(model):
    return build_model(model, shape=(3, 32, 32), classes=3, mean=[0.5] * 3, std=[0.25] * 3).eval()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "transforms"), [({}, True), (IMAGENET, True), ({"mean": [0.3] * 3, "std": [0.2] * 3}, False)]
)
def test_googlenet_transforms_its_input_if_it_has_imagenets_normalisation(tmp_path, given, transforms):
    own = models.googlenet(num_classes=3, aux_logits=False, transform_input=transforms, init_weights=False)
    torch.save(own.state_dict(), tmp_path / "a.pth")
    model = Model(torchvision="googlenet", weights=str(tmp_path / "a.pth"), **given)
    with mock.patch("torch.nn.init.trunc_normal_"):  # It is slow, and the weights replace what it draws.
        assert built(model).network.transform_input == transforms
    assert any("transform_input" in note for note in loading_notes(model)) == transforms


@pytest.mark.slow
def test_a_network_that_asks_for_its_keys_version_loads(tmp_path):
    state = models.mnasnet0_5(num_classes=3).state_dict()
    safetensors.torch.save_file(state, tmp_path / "a.safetensors")
    assert_loads(tmp_path / "a.safetensors", state, models.mnasnet0_5(num_classes=3))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fasterrcnn_mobilenet_v3_large_320_fpn", "retinanet_resnet50_fpn"])
def test_a_detector_from_before_torchvision_0_13_loads(tmp_path, name):
    state = models.get_model(name, weights_backbone=None, num_classes=3).state_dict()

    def older(key):
        key = re.sub(r"(_blocks\.\d)\.0\.", r"\1.", key).replace("rpn.head.conv.0.0.", "rpn.head.conv.")
        return re.sub(r"_head\.conv\.(\d)\.0\.", lambda found: f"_head.conv.{2 * int(found[1])}.", key)

    frozen = {older(key): value for key, value in state.items() if "num_batches" not in key}
    torch.save({"model": frozen}, tmp_path / "a.pth")
    model = Model(torchvision=name, weights=str(tmp_path / "a.pth"))
    loaded = build_detector(model, shape=(3, 64, 64), classes=2)
    torch.testing.assert_close(loaded.network.state_dict(), state, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("backbone", [None, "DEFAULT"])
def test_ssdlite_is_built_with_the_tail_that_its_weights_have(tmp_path, backbone):
    name, downloaded = "ssdlite320_mobilenet_v3_large", models.mobilenet_v3_large().state_dict()
    with mock.patch.object(models.MobileNet_V3_Large_Weights, "get_state_dict", return_value=downloaded):
        own = models.get_model(name, weights_backbone=backbone, num_classes=3).eval()
    torch.save(own.state_dict(), tmp_path / "a.pth")
    model = Model(torchvision=name, weights=str(tmp_path / "a.pth"))
    loaded, image = build_detector(model, shape=(3, 64, 64), classes=2).eval(), torch.rand(3, 64, 64)
    assert repr(loaded.network.backbone) == repr(own.backbone)
    torch.testing.assert_close(loaded.network([image]), own([image]))
    trial = loaded.state_dict()
    build_detector(model, shape=(3, 64, 64), classes=2, download=False, saved=trial).load_state_dict(trial)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda model: model, nn.Sequential], ids=["alone", "wrapped"])
def test_what_save_pretrained_wrote_loads_into_the_class_that_saved_it(tmp_path, wrap):
    transformers = pytest.importorskip("transformers")

    def vit(classes=3, layers=1):
        sizes = {
            "hidden_size": 8,
            "num_hidden_layers": layers,
            "num_attention_heads": 2,
            "intermediate_size": 8,
        }
        config = transformers.ViTConfig(image_size=16, patch_size=8, num_labels=classes, **sizes)
        return transformers.ViTForImageClassification(config)

    (own := vit(layers=2)).save_pretrained(tmp_path)
    state = safetensors.torch.load_file(file := tmp_path / "model.safetensors")
    safetensors.torch.save_file(under("0." * (wrap is nn.Sequential), state), file)
    assert_loads(file, wrap(own).state_dict(), wrap(vit(layers=2)))
    for other, words in [(vit(5, 2), "same classes"), (vit(3, 1), "Not in the"), (vit(3, 3), "Missing")]:
        with pytest.raises(InputError, match=words):
            load_weights(wrap(other), read_weights_file(str(file)), str(file))
    with pytest.raises(InputError, match="is a folder"):
        read_weights_file(str(tmp_path))


@pytest.mark.slow
def test_an_audit_of_a_transformers_folder_takes_its_size_and_matches_its_classes_by_name(tmp_path, cli):
    transformers = pytest.importorskip("transformers")
    brightness = {"bright": 200, "dark": 20, "middle": 110}
    for name, value in brightness.items():
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(3):
            Image.new("RGB", (24, 24), (value + number, 128, 0)).save(
                tmp_path / f"photos/{name}/{number}.png"
            )
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    labels = dict(enumerate(["Dark", "Middle", "Bright"]))
    config = transformers.ViTConfig(
        image_size=16, patch_size=8, id2label=labels, initializer_range=0.1, **sizes
    )
    own = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    images = [Image.open(tmp_path / f"photos/{name.lower()}/1.png") for name in labels.values()]
    with torch.no_grad():
        features = own.vit(**processor(images, return_tensors="pt")).last_hidden_state[:, 0]
        own.classifier.weight.copy_(torch.linalg.pinv(features).T)
    own.save_pretrained(tmp_path / "best")
    processor.save_pretrained(tmp_path / "best")
    final = "final={corruptions: {names: [contrast], severities: [1]}, attacks: []}"
    arguments = ["--data", tmp_path / "photos", "--out", tmp_path / "run", "--in-process", "--set", final]
    done = cli("audit", tmp_path / "best", *arguments)
    assert done.returncode == 0, done.stderr
    assert "Input of best:** 16×16, squashed" in (tmp_path / "run" / "report.md").read_text()
    assert raysearch.load(tmp_path / "run").summary["test_accuracy"].tolist() == [1]
