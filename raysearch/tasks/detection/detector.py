"""From the `model` settings to a detector: timm's backbones, torchvision's detectors, or the user's own."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchvision import models

from raysearch.errors import InputError, first_line
from raysearch.models.classifier import UNCHANGED, Normalize, PerChannel, Shape, WrappedNetwork
from raysearch.models.external import blaming, check_has_weights, from_function, unknown_model
from raysearch.models.weights import load_weights, read_weights_file
from raysearch.spec.recipe import Model
from raysearch.tasks.detection import ssdlite
from raysearch.tasks.detection.precision import keep_boxes_in_float32
from raysearch.tasks.detection.retinanet import retinanet

OUTPUTS = ("boxes", "scores", "labels")
CONVENTION = "It should take a list of images and return a dict of boxes, scores and labels for each"


class Detector(WrappedNetwork):
    """N×3×H×W pixels in [0, 1] to each image's `boxes` (corners, in pixels), `scores` and `labels` (from 0).

    `network` follows torchvision: label 0 is the background. `classes` has the class of each of its labels,
    or −1.
    """

    classes: Tensor

    def __init__(self, network: nn.Module, classes: Sequence[int], mean: PerChannel, std: PerChannel) -> None:

        super().__init__()
        keep_boxes_in_float32(network)
        self.normalize = Normalize(mean, std)
        self.network = network
        self.register_buffer("classes", torch.tensor(classes), persistent=False)

    def forward(
        self, images: Tensor, sizes: Sequence[tuple[int, int]] | None = None
    ) -> list[dict[str, Tensor]]:
        """With `sizes`, only so many rows and columns of each image are shown, and the rest is padding."""
        with torch.autocast(images.device.type, enabled=False):  # Half precision is too coarse for corners.
            return list(map(self._with_classes, self.network(self._unpadded(images, sizes))))

    def unwrapped(self) -> tuple[nn.Module, nn.Module]:
        return self.network, self.normalize

    def loss(
        self,
        images: Tensor,
        sizes: Sequence[tuple[int, int]],
        boxes: Sequence[Tensor],
        labels: Sequence[Tensor],
    ) -> Tensor:
        """In training mode: the sum of the network's losses."""
        targets = [
            {"boxes": corners, "labels": image_labels + 1}
            for corners, image_labels in zip(boxes, labels, strict=True)
        ]
        losses = self.network(self._unpadded(images, sizes), targets)
        return torch.stack([loss.float() for loss in losses.values()]).sum()

    def _unpadded(self, images: Tensor, sizes: Sequence[tuple[int, int]] | None) -> list[Tensor]:
        shown = zip(
            self.normalize(images), sizes or [(images.shape[2], images.shape[3])] * len(images), strict=True
        )
        return [image[:, :height, :width].contiguous() for image, (height, width) in shown]

    def _with_classes(self, found: Mapping[str, Tensor]) -> dict[str, Tensor]:
        boxes, scores, labels = (found[name] for name in OUTPUTS)
        if len(labels) and not 0 <= labels.min() <= labels.max() < len(self.classes):
            raise InputError(
                f"The detector gives labels from {labels.min()} to {labels.max()}. The data's classes are "
                f"1 to {len(self.classes) - 1}, and 0 is the background."
            )
        kept = (self.classes[labels] >= 0) & boxes.isfinite().all(1) & scores.isfinite()
        return {"boxes": boxes[kept], "scores": scores[kept], "labels": self.classes[labels[kept]]}


def build_detector(
    model: Model, *, shape: Shape, classes: int, download: bool = True, saved: Collection[str] = ()
) -> Detector:
    """In training mode. Without `download` no weights are read, and `saved` are those that will be loaded."""
    side = max(shape[1:])
    labels = classes + 1
    weights = read_weights_file(model.weights) if model.weights and download else {}
    if model.function:
        network = from_function(model.function, labels)
    else:
        with blaming(str(model)):
            network = (_from_timm if model.timm else _from_torchvision)(
                model, side, labels, download and not model.weights
            )
    if model.torchvision == ssdlite.NAME and ssdlite.has_full_tail(weights or saved):
        ssdlite.give_full_tail(network, labels)
    if model.weights and download:
        load_weights(network, weights, model.weights)
    return _wrapped(network, model, shape, range(-1, classes)).train()


def load_detector(model: Model, *, shape: Shape, names: Sequence[str]) -> Detector:
    """A trained one in eval mode. torchvision's weights know COCO's classes, which are matched by name."""
    if model.weights or not model.torchvision:
        return build_detector(model, shape=shape, classes=len(names)).eval()

    check_detector_name(model)
    weights = models.get_model_weights(model.torchvision).DEFAULT
    known = weights.meta["categories"]
    wanted = [name.casefold() for name in names]
    if unknown := [name for name in names if name.casefold() not in known]:
        raise InputError(
            f"{model} was trained on COCO, which has no class {unknown[0]!r}. Give it `weights`."
        )
    with blaming(str(model)):
        network = models.get_model(model.torchvision, weights=weights, progress=False)
    classes = [wanted.index(name) if name in wanted else -1 for name in known]
    return _wrapped(network, model, shape, classes).eval()


def check_detector_name(model: Model) -> None:
    """Of a library's model. It builds and downloads nothing."""

    names = [
        name for name in models.list_models(models.detection) if not name.startswith(("mask", "keypoint"))
    ]
    if model.torchvision and model.torchvision not in names:
        raise unknown_model("torchvision", model.torchvision, names, "detector")
    if model.timm:
        check_has_weights(model)


def _from_timm(model: Model, side: int, labels: int, download: bool) -> nn.Module:

    check_detector_name(model)
    return retinanet(model, side, labels, download)


def _from_torchvision(model: Model, side: int, labels: int, download: bool) -> nn.Module:

    check_detector_name(model)
    with warnings.catch_warnings(action="ignore"):  # That all layers are trained.
        network: nn.Module = models.get_model(str(model), weights_backbone=None, num_classes=labels)
    if model.pretrained and download:  # torchvision loads them only into COCO's head, so copy what fits.
        saved = models.get_model(str(model), weights="DEFAULT", progress=False).state_dict()
        current = network.state_dict()
        network.load_state_dict(
            current | {key: value for key, value in saved.items() if value.shape == current[key].shape}
        )
    return network


def _wrapped(network: Any, model: Model, shape: Shape, classes: Sequence[int]) -> Detector:
    """A library's network is kept from resizing again, which would smooth the noise. SSD still does."""
    if not model.function:
        network.transform.min_size = (max(shape[1:]),)
        network.transform.max_size = max(shape[1:])
        if model.mean:
            network.transform.image_mean, network.transform.image_std = UNCHANGED
    detector = Detector(network, classes, model.mean or UNCHANGED[0], model.std or UNCHANGED[1])
    try:
        with torch.no_grad():
            detector.eval()(torch.full((1, *shape), 0.5))
    except InputError:
        raise
    except Exception as error:
        advice = CONVENTION if model.function else "Change data.image_size or the model"
        size = "×".join(map(str, shape))
        raise InputError(f"model {model} fails on a {size} image ({first_line(error)}). {advice}.") from error
    return detector
