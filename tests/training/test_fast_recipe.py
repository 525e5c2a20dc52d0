"""The `fast` networks, Muon, the linear schedule and the fitted head."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import raysearch
from raysearch.data import prepare
from raysearch.hardware import Hardware
from raysearch.models import build_model
from raysearch.models.fast import Whitening
from raysearch.spec import load_spec
from raysearch.spec.recipe import Model, Train
from raysearch.tasks.classification.head import last_layers
from raysearch.tasks.classification.initialize import initialize
from raysearch.training.optimizers import Muon, learning_rate, orthogonalize
from raysearch.training.trainer import Trainer, make_model
from tests.support import TINY

CPU = Hardware(torch.device("cpu"), 1)


@pytest.fixture(scope="module")
def digits():
    return prepare(load_spec(TINY).data)


@pytest.mark.parametrize("name", ["fast", "fast-wide"])
@pytest.mark.parametrize(("shape", "classes"), [((1, 8, 8), 2), ((3, 17, 41), 7), ((3, 64, 64), 200)])
def test_any_small_shape_and_number_of_classes(name, shape, classes):
    model = build_model(
        Model(name=name), shape=shape, classes=classes, mean=[0.5] * shape[0], std=[1] * shape[0]
    )
    assert model(torch.rand(2, *shape)).shape == (2, classes)


def test_the_wide_network_has_airbenchs_trained_parameters_but_for_the_whitening_bias():
    model = build_model(Model(name="fast-wide"), shape=(3, 32, 32), classes=10, mean=[0] * 3, std=[1] * 3)
    assert sum(weight.numel() for weight in model.parameters() if weight.requires_grad) == 1_971_352 - 24


def test_whitening_decorrelates_patches():
    images = torch.randn(200, 3, 8, 8, generator=torch.Generator().manual_seed(0)).cumsum(1).cumsum(3)
    layer = Whitening(3, stride=2)
    layer.fit(images)
    outputs = (layer(images) - layer.bias[:, None, None]).transpose(0, 1).flatten(1)
    torch.testing.assert_close(
        outputs[:12] @ outputs[:12].T / outputs.shape[1], torch.eye(12), atol=0.01, rtol=0
    )
    torch.testing.assert_close(outputs[12:], -outputs[:12])


@pytest.mark.parametrize("shape", [(2, 3), (3, 2)])
def test_orthogonalising_applies_the_polynomial_to_each_singular_value(shape):
    matrix, values = torch.zeros(shape), np.array([0.6, 0.8])
    matrix[0, 0], matrix[1, 1] = 3, 4
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    assert orthogonalize(matrix).diagonal().tolist() == pytest.approx(values, abs=1e-4)


def test_one_muon_step():
    filters, bias = torch.nn.Parameter(torch.ones(4, 2, 3, 3)), torch.nn.Parameter(torch.zeros(4))
    gradient = torch.randn(filters.shape, generator=torch.Generator().manual_seed(0))
    filters.grad, bias.grad = gradient.clone(), torch.ones(4)
    Muon([filters, bias], Train(lr=0.5), torch.float32).step()
    expected = (4 / 72) ** 0.5 - 0.5 * orthogonalize(gradient.flatten(1)).view(filters.shape)
    torch.testing.assert_close(filters.detach(), expected)
    assert bias.tolist() == pytest.approx([-0.5] * 4)


def test_the_linear_schedule_falls_to_zero():
    train = Train(epochs=2, lr=0.4, schedule="linear")
    assert [learning_rate(train, step, 2) for step in range(5)] == pytest.approx([0.4, 0.3, 0.2, 0.1, 0])


def test_the_recipe_learns_in_two_epochs(digits):
    recipe = "train={epochs: 2, batch_size: 32, optimizer: muon, lr: 0.06, schedule: linear, flip: false}"
    spec = load_spec(TINY, ["model=fast", recipe])
    trainer = Trainer(spec.examples[0], 0, digits, CPU)
    for _ in range(2):
        trainer.history.append(trainer.run_epoch())
    images, labels = digits.validation.on("cpu")
    assert (trainer.model.eval()(images / 255).argmax(1) == labels).float().mean() > 0.8


def test_a_fitted_head_is_the_logistic_regression_of_the_frozen_features(digits):
    spec = load_spec(TINY, ["train.head=fitted"])
    torch.manual_seed(0)
    model = make_model(spec.examples[0], digits)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    initialize(model, spec.train, digits, CPU)
    changed = {name for name, tensor in model.state_dict().items() if not tensor.equal(before[name])}
    assert changed == {"body.network.head.2.weight", "body.network.head.2.bias"}

    seen, (images, labels) = [], digits.train.on("cpu")
    last_layers(model, 10)[-1].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    with torch.no_grad():
        ours = model.eval()(images / 255).softmax(1)
    theirs = LogisticRegression(tol=1e-7, max_iter=1000).fit(seen[0], labels).predict_proba(seen[0])
    np.testing.assert_allclose(ours, theirs, atol=0.01)


def test_a_network_without_a_linear_head_is_refused_before_training(tmp_path):
    net = "from torch import nn\nmake = lambda classes: nn.Sequential(nn.Conv2d(1, classes, 8), nn.Flatten())"
    (tmp_path / "headless.py").write_text(net)
    space = TINY | {"model": "headless:make", "code": str(tmp_path)}
    with pytest.raises(raysearch.InputError, match="linear layer with 10 outputs"):
        raysearch.run(space, out=tmp_path / "run", overrides=["train.head=fitted"], in_process=True)
