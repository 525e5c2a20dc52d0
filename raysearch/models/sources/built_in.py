"""raysearch's own networks."""

from collections.abc import Callable, Collection
from functools import partial

from torch import nn

from raysearch.models.classifier import Shape
from raysearch.models.fast import fast
from raysearch.models.residual import bottleneck_resnet, densenet, resnet18, shake_shake, small, wide_resnet
from raysearch.models.sources.base import ModelSource, Request
from raysearch.spec.recipe import WIDE_RESNET, Model
from raysearch.store.interface import Interface, ModelOutput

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


class BuiltIn(ModelSource):
    def interface(self, model: Model, saved: Collection[str] = (), content: bytes | None = None) -> Interface:
        return Interface(output=ModelOutput("logits"))

    def build(self, model: Model, request: Request) -> nn.Module:
        assert request.classes
        channels, height, width = request.shape
        shape = max(channels, len(model.mean or ())), height, width
        if wide := WIDE_RESNET.fullmatch(str(model)):
            return wide_resnet(shape, request.classes, depth=int(wide[1]), factor=int(wide[2]))
        return NETWORKS[str(model)](shape, request.classes)
