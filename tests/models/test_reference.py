import pytest
import torch
from torchvision.transforms.functional import normalize

from raysearch.errors import InputError
from raysearch.models import build_model, load_reference, weights_digest
from raysearch.spec.recipe import Model

DATA = {"shape": (3, 8, 8), "classes": 4, "mean": [0.5] * 3, "std": [0.25] * 3}


def test_a_library_reference_keeps_its_weights_head_and_normalisation(cached_squeezenet):
    model, data = Model(torchvision="squeezenet1_1"), DATA | {"shape": (3, 32, 32)}
    reference, images = load_reference(model, **data | {"classes": 1000}), torch.rand(2, 3, 32, 32)
    expected = cached_squeezenet(normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    torch.testing.assert_close(reference(images), expected)
    with pytest.raises(InputError, match=r"\(2, 1000\).*4 classes"):
        load_reference(model, **data)


def test_a_function_reference_gets_the_pixels_themselves(own_models):
    reference, images = load_reference(Model(function="own_models:linear"), **DATA), torch.rand(2, 3, 8, 8)
    assert not reference.training
    assert torch.equal(reference(images), reference[1](images.flatten(1)))


@pytest.mark.parametrize(
    ("model", "message"),
    [("resnet18", "no trained weights"), ("missing.pt2", "cannot read reference missing")],
)
def test_refuses_by_name(model, message):
    with pytest.raises(InputError, match=message):
        load_reference(Model.model_validate(model), **DATA)


def test_the_digest_follows_the_values_and_not_the_layout():
    model = build_model(Model(name="small"), **DATA)
    digest = weights_digest(model)
    assert weights_digest(model.to(memory_format=torch.channels_last)) == digest
    model.body.normalize.mean += 1e-3
    assert weights_digest(model) != digest
