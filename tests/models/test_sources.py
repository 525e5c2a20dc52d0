"""What differs between sources of models, and what saved trials keep."""

import json

import pytest
import torch

from raysearch import InputError
from raysearch.models import build_model
from raysearch.models.hub import SAVED_AS
from raysearch.spec.recipe import Model
from raysearch.tasks.classification.named_outputs import kept_outputs
from tests.models import published

DATA = {"shape": (3, 32, 32), "classes": 2, "mean": [0.5], "std": [0.25]}


@pytest.mark.parametrize(
    ("classes", "outputs"),
    [
        (["tench", "goldfish"], []),
        (["Goldfish", "tench"], [1, 0]),
        (["goldfish", "zebra"], [1, 0]),
        (["a", "b"], []),
        (["goldfish", "tench", "zebra"], []),
    ],
)
def test_a_kept_head_follows_the_names_that_it_has(tmp_path, classes, outputs):
    assert kept_outputs(Model(**published.from_timm(tmp_path).settings), classes) == outputs


def test_a_trial_of_format_3_keeps_red_first_though_its_processor_puts_blue_first(tmp_path):
    model = Model.model_validate(
        published.from_transformers("MobileViTForImageClassification", tmp_path).settings
    )
    today = build_model(model, **DATA).eval()
    saved = today.state_dict()
    config = json.loads(saved[SAVED_AS].numpy().tobytes())["config"]
    written = {
        "config": config,
        "mean": [0.0],
        "std": [1.0],
        "size": 32,
        "crop_fraction": 0.9,
        "interpolation": "bilinear",
    }
    saved[SAVED_AS] = torch.tensor(list(json.dumps(written).encode()), dtype=torch.uint8)

    earlier = build_model(model, **DATA, download=False, saved=saved).eval()
    earlier.load_state_dict(saved)

    images = torch.rand(2, 3, 32, 32)
    assert torch.equal(earlier.network_input(images), images)
    assert torch.equal(today.network_input(images), images.flip(1))
    torch.testing.assert_close(earlier(images.flip(1)), today(images))


@pytest.mark.slow
def test_weights_that_fit_one_size_name_the_input_size_that_mends_it(tmp_path):
    import timm
    from timm.models._hub import save_for_hf

    save_for_hf(timm.create_model("levit_128s", num_classes=2), tmp_path, safe_serialization=True)
    settings = {"timm": f"local-dir:{tmp_path}", "pretrained": True}

    with pytest.raises(InputError, match="`input_size: 224`"):
        build_model(Model(**settings), **DATA)
    assert build_model(Model(**settings, input_size=224), **DATA).resized_to == (224, 224)


def test_a_network_that_ends_in_a_softmax_is_trained_and_scored_on_its_logits(own_models):
    model = build_model(Model(function="own_models:with_softmax"), **DATA | {"shape": (3, 8, 8)})
    images = torch.rand(4, 3, 8, 8)
    torch.testing.assert_close(model(images).softmax(1), model.network(model.network_input(images)))


@pytest.mark.parametrize("name", ["one_logit", "one_probability"])
def test_one_untrained_logit_between_0_and_1_is_no_probability(own_models, name):
    model = build_model(Model(function=f"own_models:{name}"), **DATA | {"shape": (3, 8, 8)})
    second = model(torch.rand(4, 3, 8, 8)).softmax(1)[:, 1]
    torch.testing.assert_close(second, torch.full((4,), 0.25).sigmoid())
