"""From the `model` and `train` settings to a classifier that is ready to train."""

from collections.abc import Callable, Collection
from functools import partial

from torch import nn

from raysearch.errors import InputError
from raysearch.models.classifier import UNCHANGED, Classifier, InputResize, PerChannel, Shape, check_fit
from raysearch.models.dropblock import add_dropblock
from raysearch.models.external import from_function, from_library, network_shape
from raysearch.models.fast import fast
from raysearch.models.hub import SAVED_AS, architecture_of
from raysearch.models.residual import bottleneck_resnet, densenet, resnet18, shake_shake, small, wide_resnet
from raysearch.models.weights import load_weights, read_weights_file
from raysearch.spec.recipe import WIDE_RESNET, Model, Train

NETWORKS: dict[str, Callable[[Shape, int], nn.Module]] = {
    "small": small,
    "fast": partial(fast, widths=(64, 128, 128), halve_first=True),
    "fast-wide": partial(fast, widths=(64, 256, 256), halve_first=False),
    "resnet18": resnet18,
    "resnet50": partial(bottleneck_resnet, depths=(3, 4, 6, 3)),
    "resnet200": partial(bottleneck_resnet, depths=(3, 24, 36, 3)),
    "densenet": densenet,
    "resnext29": partial(bottleneck_resnet, depths=(3, 3, 3), cardinality=4, width=32),  # As in AugMix.
    "shake-shake-112": partial(shake_shake, width=112),
}


def build_model(
    model: Model,
    *,
    shape: Shape,
    classes: int,
    mean: PerChannel,
    std: PerChannel,
    train: Train = Train(),  # noqa: B008 (frozen)
    download: bool = True,
    saved: Collection[str] = (),
) -> Classifier:
    """Build a classifier, from `model.weights` or else from torch's global random generator.

    Args:
        model: A spec's `model`.
        shape: The images' channels, height and width.
        classes: How many classes there are.
        mean: The training images' mean in each channel, from 0 to 1. The model's own comes first, and then
            that of a library's weights.
        std: Their standard deviation, in the same way.
        train: The recipe, whose `dropblock` and `balance` add layers.
        download: False builds the same modules without reading any weights, for loading saved ones.
        saved: Those saved weights, or their keys.

    Returns:
        A module in training mode, from float N×C×H×W images in [0, 1] to logits.

    Example:
        >>> model = build_model(spec.model, shape=data.shape, classes=10, mean=data.mean, std=data.std)
    """
    if model.file:
        raise InputError(f"{model.file} is an exported model and cannot be trained; list it under references")
    weights = read_weights_file(model.weights) if model.weights and download else {}
    own_shape = network_shape(model, shape, saved)
    if model.name:
        network = _built_in(model.name, (max(shape[0], len(model.mean or ())), *own_shape[1:]), classes)
    elif model.function:
        network = from_function(model.function, classes)
        mean, std = UNCHANGED if model.weights else (mean, std)
    else:
        network, statistics = from_library(model, own_shape, classes, download, weights or saved)
        mean, std = statistics or (mean, std)
    mean, std = model.mean or mean, model.std or std
    if model.is_from_library and len(mean) == 1:  # Three means repeat a grey image's channel.
        mean = [float(mean[0])] * 3
    if model.weights and download:
        load_weights(network, weights, model.weights)

    if train.dropblock < 1:
        add_dropblock(network, train.dropblock, str(model))
    resize = InputResize(shape[1:], own_shape[1:]) if own_shape != tuple(shape) else None
    classifier = Classifier(network, mean, std, train.balance.tau if train.balance else None, resize)
    if model.transformers:
        classifier.register_buffer(SAVED_AS, architecture_of(model.transformers, saved).as_tensor())
    if not model.name:
        check_fit(classifier.body, str(model), shape, classes)
    return classifier.train()


def _built_in(name: str, shape: Shape, classes: int) -> nn.Module:
    if wide := WIDE_RESNET.fullmatch(name):
        return wide_resnet(shape, classes, depth=int(wide[1]), factor=int(wide[2]))
    return NETWORKS[name](shape, classes)
