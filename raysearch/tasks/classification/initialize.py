"""The weights that start from the training images: a whitening layer's, and a fitted head's."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from raysearch.attacks.modes import exact_convolutions
from raysearch.data import Dataset
from raysearch.hardware import Hardware
from raysearch.models import Classifier
from raysearch.models.fast import Whitening
from raysearch.spec.recipe import HEAD_IMAGES, Train
from raysearch.tasks.classification.head import last_layers
from raysearch.tasks.classification.probe import fit_to_images

WHITENING_PIXELS = 5000 * 32 * 32  # as in airbench


def initialize(
    model: Classifier, train: Train, data: Dataset, hardware: Hardware, *, is_trained: bool = False
) -> None:
    """A model that `is_trained` keeps its whitening, which its other weights depend on."""
    for layer in model.modules():
        if isinstance(layer, Whitening) and not is_trained:
            count = max(WHITENING_PIXELS // (data.shape[1] * data.shape[2]), 1)
            images, _ = next(data.train.batches(count, hardware.device, stop=count, workers=hardware.loaders))
            layer.fit(model.network_input(images / 255))
    if train.head == "fitted" and train.starts_from_probe:
        with exact_convolutions():  # As for the probe, whose features it then finds in the cache.
            fit_to_images(model, train, data, hardware)
    elif train.head == "fitted":
        head = last_layers(model, len(data.classes))[-1]
        _fit_logistic_regression(head, *_features(model, head, train, data, hardware))


@torch.no_grad()
def _features(
    model: Classifier, head: nn.Linear, train: Train, data: Dataset, hardware: Hardware
) -> tuple[Tensor, Tensor]:
    """What the head receives for each training image, N×D, and the labels."""
    features: list[Tensor] = []
    labels = []
    dtype = hardware.dtype(train.precision)
    batches = data.train.batches(train.pass_size, hardware.device, stop=HEAD_IMAGES, workers=hardware.loaders)
    with (
        head.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0].float().flatten(1))),
        torch.autocast(hardware.device.type, dtype, enabled=dtype != torch.float32),
    ):
        for images, batch_labels in batches:
            model.eval()(images.contiguous(memory_format=torch.channels_last) / 255)
            labels.append(batch_labels)
    return torch.cat(features), torch.cat(labels)


def _fit_logistic_regression(head: nn.Linear, features: Tensor, labels: Tensor) -> None:
    """The summed cross-entropy plus half the squared weights: scikit-learn's default, but on the device."""
    weights = [nn.init.zeros_(weight) for weight in head.parameters()]
    optimizer = torch.optim.LBFGS(weights, max_iter=200, history_size=10, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(head(features), labels) + head.weight.square().sum() / (
            2 * len(labels)
        )
        loss.backward()
        return loss

    optimizer.step(objective)
    optimizer.zero_grad()
