"""Mixed precision moves no anchor, proposal or regression target."""

import copy
from collections import defaultdict

import pytest
import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import _utils
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.ops import MultiScaleRoIAlign

from raysearch.models.classifier import UNCHANGED
from raysearch.spec.recipe import Model
from raysearch.tasks.detection.detector import Detector, build_detector
from tests.tasks.detection.made_up import MODEL

SIZE = (32, 640)
BOX = torch.tensor([[517.3, 3.1, 555.7, 29.9]])
RESIZE = {"min_size": 640, "max_size": 640}
HALVES = [torch.bfloat16, torch.float16]


def backbone():
    return nn.Conv2d(3, 32, 32, stride=32)


def anchors(aspects=(0.5, 1.0)):
    return AnchorGenerator(((37,),), (aspects,))


class OwnAnchors(AnchorGenerator):
    def num_anchors_per_location(self):
        return [1]

    def forward(self, images, maps):
        left = torch.arange(maps[0].shape[3]).to(maps[0]) * 32 + 1.3
        return [torch.stack([left, left * 0, left + 37, left * 0 + 31], 1)] * len(maps[0])


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, images, targets=None):
        return self.inner(images, targets)


def faster_rcnn():
    pool = MultiScaleRoIAlign(["0"], 2, 2)
    return detection.FasterRCNN(backbone(), 2, rpn_anchor_generator=anchors(), box_roi_pool=pool, **RESIZE)


def ssd():
    layer = nn.Sequential(backbone())
    layer.out_channels = [32]
    return detection.ssd.SSD(layer, DefaultBoxGenerator([[2]], scales=[0.5, 0.9]), SIZE[::-1], 2)


OWN = {
    "retinanet": lambda: detection.RetinaNet(backbone(), 2, anchor_generator=anchors(), **RESIZE),
    "fcos": lambda: detection.FCOS(backbone(), 2, anchor_generator=anchors((1.0,)), **RESIZE),
    "ssd": ssd,
    "faster_rcnn": faster_rcnn,
    "wrapped": lambda: Wrapper(faster_rcnn()),
    "own anchors": lambda: detection.RetinaNet(backbone(), 2, anchor_generator=OwnAnchors(), **RESIZE),
}


def wrapped(network):
    return Detector(network, range(-1, 1), *UNCHANGED).train()


def one_pass(detector, dtype):
    """The anchors, what goes into and out of the box coders, and the convolutions' outputs."""
    seen = defaultdict(list)

    def noting(method):
        def call(coder, *boxes):
            result = method(coder, *boxes)
            seen["coded"] += [*boxes, result]
            return result

        return call

    detector = copy.deepcopy(detector)
    for name, module in detector.named_modules():
        if name.endswith("anchor_generator"):
            module.register_forward_hook(lambda _, __, output: seen["anchors"].extend(output))
        elif isinstance(module, nn.Conv2d):
            module.register_forward_hook(lambda _, __, output: seen["maps"].append(output))
    with pytest.MonkeyPatch.context() as patch, torch.autocast("cpu", dtype, enabled=dtype in HALVES):
        for coder, suffix in ((_utils.BoxCoder, "_single"), (_utils.BoxLinearCoder, "")):
            for name in (f"encode{suffix}", f"decode{suffix}"):
                patch.setattr(coder, name, noting(getattr(coder, name)))
        images = torch.rand(2, 3, *SIZE, generator=torch.Generator().manual_seed(0))
        loss = detector.loss(images, [SIZE] * 2, [BOX] * 2, [torch.zeros(1).long()] * 2)
    assert loss.isfinite() and loss.requires_grad
    return seen


def assert_same_geometry(detector, dtype):
    mixed, exact = one_pass(detector, dtype), one_pass(detector, torch.float32)
    assert mixed["anchors"] and all(map(torch.equal, mixed["anchors"], exact["anchors"]))
    assert {boxes.dtype for boxes in mixed["anchors"] + mixed["coded"]} == {torch.float32}
    assert {own.dtype for own in mixed["maps"]} == {dtype}
    true_boxes = [boxes for boxes in mixed["coded"] if len(boxes) and (boxes - BOX).abs().max() < 4]
    assert all((boxes == BOX).all() for boxes in true_boxes)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("name", OWN)
def test_a_users_detector_keeps_its_geometry(name, dtype):
    torch.manual_seed(0)
    assert_same_geometry(wrapped(OWN[name]()), dtype)


@pytest.mark.slow
@pytest.mark.parametrize("model", [MODEL, {"torchvision": "fasterrcnn_mobilenet_v3_large_320_fpn"}], ids=str)
def test_so_does_a_librarys(model):
    torch.manual_seed(0)
    detector = build_detector(Model.model_validate(model), shape=(3, *SIZE), classes=1)
    assert_same_geometry(detector, torch.bfloat16)


@pytest.mark.parametrize("name", OWN)
def test_the_state_dict_keeps_its_keys(name):
    assert list(wrapped(OWN[name]()).network.state_dict()) == list(OWN[name]().state_dict())
