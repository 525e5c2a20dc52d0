"""From the `model` and `train` settings to a classifier that is ready to train."""

from collections.abc import Callable
from functools import partial

from torch import nn

from raysearch.errors import InputError
from raysearch.models.bottleneck import bottleneck_resnet, densenet
from raysearch.models.classifier import Classifier, PerChannel, Shape, check_fit
from raysearch.models.dropblock import add_dropblock
from raysearch.models.external import from_function, from_library
from raysearch.models.fast import fast
from raysearch.models.residual import resnet18, small, wide_resnet
from raysearch.models.shake import shake_shake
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
) -> Classifier:
    """A classifier in training mode, initialised from torch's global random generator.

    `mean` and `std` are the training set's, on the [0, 1] scale; a pretrained model uses its own instead.
    `download=False` builds the same modules without pretrained weights, for loading saved ones.
    """
    if model.file:
        raise InputError(f"{model.file} is an exported model and cannot be trained; list it under references")
    if model.name:
        network = _built_in(model.name, shape, classes)
    elif model.function:
        network = from_function(model.function, classes)
    else:
        network, statistics = from_library(model, shape, classes, download)
        repeats = 3 if shape[0] == 1 else 1
        mean, std = statistics or ([float(m) for m in mean] * repeats, [float(s) for s in std] * repeats)

    if train.dropblock < 1:
        add_dropblock(network, train.dropblock, str(model))
    classifier = Classifier(network, mean, std, train.balance.tau if train.balance else None)
    if not model.name:
        check_fit(classifier.body, str(model), shape, classes)
    return classifier.train()


def _built_in(name: str, shape: Shape, classes: int) -> nn.Module:
    if wide := WIDE_RESNET.fullmatch(name):
        return wide_resnet(shape, classes, depth=int(wide[1]), factor=int(wide[2]))
    return NETWORKS[name](shape, classes)
