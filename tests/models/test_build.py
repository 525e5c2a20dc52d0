import subprocess
import sys

import pytest
import safetensors.torch
import torch

from raysearch.augment import bass
from raysearch.errors import InputError
from raysearch.models import build_model
from raysearch.models.residual import bottleneck_resnet, shake, shake_shake
from raysearch.models.sources.built_in import NETWORKS
from raysearch.spec.recipe import BUILT_IN_MODELS, Balance, Model, Train

CIFAR, IMAGENET = (3, 32, 32), (3, 224, 224)


def build(model, shape=CIFAR, classes=10, **options):
    mean, std = [0.5] * shape[0], [0.25] * shape[0]
    return build_model(
        Model.model_validate(model), shape=shape, classes=classes, mean=mean, std=std, **options
    )


def weights(module):
    return sum(weight.numel() for weight in module.parameters())


@pytest.mark.parametrize(
    ("name", "shape", "classes", "millions"),
    [
        ("resnet18", CIFAR, 10, "11.17"),
        ("resnet18", IMAGENET, 1000, "11.689512"),
        ("resnet50", IMAGENET, 1000, "25.557032"),
        ("resnet200", IMAGENET, 1000, "64.7"),
        ("wrn-28-10", CIFAR, 10, "36.5"),
        ("wrn-34-10", CIFAR, 10, "46.2"),
        ("wrn-40-2", CIFAR, 10, "2.2"),
        ("densenet", CIFAR, 10, "0.8"),
    ],
)
def test_has_the_published_number_of_weights(name, shape, classes, millions):
    with torch.device("meta"):
        count = weights(build(name, shape, classes))
    assert round(count / 1e6, len(millions.partition(".")[2])) == float(millions)


def test_shake_shake_and_resnext_match_their_papers_at_the_widths_tabulated_there():
    with torch.device("meta"):
        networks = (
            shake_shake(CIFAR, 10, 32),
            shake_shake(CIFAR, 10, 96),
            bottleneck_resnet(CIFAR, 10, (3, 3, 3), 8, 64),
        )
    assert [round(weights(network) / 1e6, 1) for network in networks] == [2.9, 26.2, 34.4]


def test_every_built_in_name_has_a_network():
    assert set(NETWORKS) == set(BUILT_IN_MODELS)


@pytest.mark.parametrize(
    "name", ["resnet18", "resnet50", "densenet", "resnext29", "shake-shake-112", "wrn-10-1"]
)
def test_built_in_models_take_odd_grey_images(name):
    assert build(name, (1, 13, 9), 4)(torch.rand(2, 1, 13, 9)).shape == (2, 4)


@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 28, 28), CIFAR, (3, 50, 75), IMAGENET])
def test_small_trains_channels_last_at_any_size(shape):
    model = build("small", shape).to(memory_format=torch.channels_last)
    model(torch.rand(2, *shape).contiguous(memory_format=torch.channels_last))[:, 0].sum().backward()
    assert all(weight.grad.any() for weight in model.parameters())


def test_resnet18_computes_what_torchvisions_does():
    from torchvision.models import resnet18

    ours, theirs = build("resnet18", (3, 65, 65)).body.network.eval(), resnet18(num_classes=10).eval()
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    images = torch.rand(2, 3, 65, 65)
    torch.testing.assert_close(ours(images), theirs(images))


@pytest.mark.slow
def test_the_common_models_import_no_model_library():
    code = (
        "import sys, torch; from raysearch.models.sources.built_in import NETWORKS\n"
        "for name in ('small', 'resnet18'): NETWORKS[name]((3, 32, 32), 10)\n"
        "assert not {'torchvision', 'timm'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_saved_weights_carry_the_normalisation(tmp_path):
    model = build("small").eval()
    safetensors.torch.save_file(model.state_dict(), tmp_path / "weights")
    loaded = build_model(Model(name="small"), shape=CIFAR, classes=10, mean=[0] * 3, std=[1] * 3).eval()
    loaded.load_state_dict(safetensors.torch.load_file(tmp_path / "weights"))
    images = torch.rand(2, *CIFAR)
    assert torch.equal(loaded(images), model(images))


def test_shake_draws_one_weight_per_image_and_another_for_the_gradient():
    first, second = torch.ones(8, 2, 1, 1, requires_grad=True), torch.zeros(8, 2, 1, 1, requires_grad=True)
    mixed = shake(first, second)
    mixed.sum().backward()
    assert torch.equal(mixed[:, 0], mixed[:, 1])
    assert len(mixed.unique()) == 8
    assert not torch.allclose(mixed, first.grad)
    torch.testing.assert_close(first.grad + second.grad, torch.ones(8, 2, 1, 1))


def test_the_balance_layer_is_bass_in_float32_and_passes_gradients():
    model = build("small", train=Train(balance=Balance(tau=20))).eval()
    images = torch.rand(2, *CIFAR, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(model.balance(images), bass(images, 20))
    assert torch.equal(model(images), model.body(bass(images, 20)))
    assert torch.autograd.grad(model(images).sum(), images)[0].any()


@pytest.mark.parametrize("name", ["small", "wrn-10-1", {"timm": "resnet10t"}])
def test_dropblock_acts_in_training_only(name):
    plain, dropping = build(name, (3, 64, 64)), build(name, (3, 64, 64), train=Train(dropblock=0.7))
    for weight in plain.parameters():
        weight.data.normal_(std=0.1)
    dropping.load_state_dict(plain.state_dict())
    images = torch.rand(4, 3, 64, 64)
    assert torch.equal(plain.eval()(images), dropping.eval()(images))
    assert not torch.allclose(plain.train()(images), dropping.train()(images))


@pytest.mark.parametrize(
    "model",
    [{"timm": "test_vit"}, {"timm": "resnet10t", "pretrained": True}, {"torchvision": "googlenet"}],
    ids=str,
)
def test_library_models_take_grey_images_of_the_datas_size(model):
    assert build(model, (1, 32, 48), 4, download=False)(torch.rand(2, 1, 32, 48)).shape == (2, 4)


def test_torchvisions_vit_gets_the_image_size():
    with torch.device("meta"):
        assert build({"torchvision": "vit_b_16"}).body.network.image_size == 32


def test_a_pretrained_model_keeps_its_features_and_normalisation_and_gets_a_new_head(cached_squeezenet):
    model = build({"torchvision": "squeezenet1_1", "pretrained": True}, (1, 32, 32), 4)
    assert torch.equal(model.body.network.features[0].weight, cached_squeezenet.features[0].weight)
    assert model.body.normalize.mean.flatten().tolist() == pytest.approx([0.485, 0.456, 0.406])
    assert model(torch.rand(2, 1, 32, 32)).shape == (2, 4)


def test_own_function_gets_the_classes_and_normalised_images(own_models):
    model, images = build("own_models:linear", (3, 8, 8), 4), torch.rand(2, 3, 8, 8)
    assert model.training
    assert torch.equal(model(images), model.body.network((images - 0.5) / 0.25))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({"timm": "resnet81"}, {}, "timm has no model `resnet81`; did you mean"),
        ({"timm": "resnet18.no_such_tag"}, {}, "no_such_tag"),
        ({"torchvision": "fcn_resnet50"}, {}, "torchvision has no model"),
        ("densenet", {"train": Train(dropblock=0.9)}, "train.dropblock needs"),
        ("model.pt2", {}, "cannot be trained"),
        ("own_models:linear", {}, "cannot take 3×32×32 images"),
        ("own_models:seven_classes", {"shape": (3, 8, 8)}, r"\(2, 7\).*10 classes"),
        ("own_models:not_a_module", {}, "returned a str"),
        ("own_models:broken", {}, "KeyError: 'weights'"),
    ],
)
def test_refuses_by_name(own_models, model, options, message):
    with pytest.raises(InputError, match=message):
        build(model, **options)


@pytest.mark.slow
def test_a_googlenet_trial_loads_with_the_input_transform_that_it_was_trained_with():
    model = Model(torchvision="googlenet", weights="gone.pth")
    arguments = {"shape": (3, 32, 32), "classes": 2, "mean": [0.5], "std": [0.5], "download": False}
    saved = build_model(model, **arguments).state_dict()
    assert build_model(model, **arguments, saved=saved).network.transform_input
    del saved["transform_input"]  # As format 2 saved it.
    earlier = build_model(model, **arguments, saved=saved)
    earlier.load_state_dict(saved)
    assert not earlier.network.transform_input
