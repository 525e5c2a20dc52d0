"""From the `model` and `train` settings to a classifier that is ready to train."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import torch
from torch import nn

from raysearch.errors import InputError
from raysearch.models.classifier import (
    UNCHANGED,
    Classifier,
    InputResize,
    PerChannel,
    Shape,
    check_fit,
    recognise_scores,
)
from raysearch.models.dropblock import add_dropblock
from raysearch.models.external import blaming
from raysearch.models.hub import former_weights
from raysearch.models.sources import interface_of, source_of
from raysearch.models.sources.base import Request
from raysearch.models.weights import load_weights, read_weights_file
from raysearch.spec.recipe import Model, Train
from raysearch.store.interface import Interface, ModelInput, ModelOutput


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
    kept_outputs: Sequence[int] = (),
    is_former: bool = False,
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
        kept_outputs: For each class, the output of the published head that it starts from.
        is_former: Build it as the searches of earlier versions did, to go on with one of those.

    Returns:
        A module in training mode, from float N×C×H×W images in [0, 1] to logits.

    Example:
        >>> model = build_model(spec.model, shape=data.shape, classes=10, mean=data.mean, std=data.std)
    """
    if model.file:
        raise InputError(f"{model.file} is an exported model and cannot be trained; list it under references")
    weights = {}
    if model.weights and download:
        weights = read_weights_file(model.weights)
    former = former_weights(model) if is_former and not saved else {}
    saved = saved or former
    source = source_of(model)
    interface = training_interface(model, saved)
    request = Request(
        shape=network_shape(model, shape, saved),
        classes=classes,
        pretrained=model.pretrained and download and not model.weights,
        saved=(former | weights) or saved,
    )
    with blaming(str(model)):
        if request.pretrained and kept_outputs:
            network = _with_kept_outputs(model, request, kept_outputs, len(interface.output.classes))
        else:
            network = source.build(model, request)
    if model.weights and download:
        load_weights(network, weights, model.weights)
    if train.dropblock < 1:
        add_dropblock(network, train.dropblock, str(model))

    mean, std = interface.input.normalisation or (mean, std)
    if model.is_from_library and len(mean) < (interface.input.channels or 3):
        mean = [float(mean[0])] * 3  # Three means repeat a grey image's channel.
    resize = None
    if request.shape != tuple(shape):
        resize = InputResize(shape[1:], request.shape[1:])
    tau = train.balance.tau if train.balance else None
    classifier = Classifier(network, mean, std, tau, resize, bgr=bool(interface.input.bgr))
    source.add_buffers(classifier, model, saved)
    if interface.output.scores != "logits" and not is_former:
        recognise_scores(classifier, shape, classes, interface.output.scores)
    if not model.name:
        check_fit(classifier.body, str(model), shape, classes)
    return classifier.train()


def training_interface(model: Model, saved: Collection[str] = ()) -> Interface:
    """That of a model as a search starts from it. Without a normalisation it gets the data's."""
    interface = interface_of(model, saved)
    if model.function and model.weights and not model.mean:
        return replace(interface, input=replace(interface.input, mean=UNCHANGED[0], std=UNCHANGED[1]))
    if model.is_trained or model.transformers:
        return interface
    return Interface(ModelInput(), ModelOutput(interface.output.scores)).with_settings(model)


def network_shape(model: Model, shape: Shape, saved: Collection[str] = ()) -> Shape:
    """That of the images which the network gets, where the data's have this `shape`."""
    channels, height, width = shape
    if isinstance(model.input_size, int):
        scale = model.input_size / min(height, width)
        return channels, round(height * scale), round(width * scale)
    patch = source_of(model).patch_size(model, saved)
    return channels, patch * math.ceil(height / patch), patch * math.ceil(width / patch)


def _with_kept_outputs(model: Model, request: Request, outputs: Sequence[int], published: int) -> nn.Module:
    """The pretrained network with these of its `published` outputs, in this order."""
    source = source_of(model)
    state = source.build(model, replace(request, classes=published)).state_dict()
    # The head's tensors are those that grow with the number of classes.
    wider = source.build(model, replace(request, classes=published + 1, pretrained=False)).state_dict()
    for key, tensor in state.items():
        if tensor.shape != wider[key].shape:
            state[key] = tensor[torch.tensor(outputs)]
    network = source.build(model, replace(request, pretrained=False))
    network.load_state_dict(state)
    return network
