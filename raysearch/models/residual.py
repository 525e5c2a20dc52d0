"""The built-in residual networks, and DenseNet."""

from collections import OrderedDict
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raysearch.models.classifier import Shape
from raysearch.spec.data import is_large


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    """A padded convolution without bias, initialised as in He et al. (2015)."""
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def conv_norm(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    return [conv(inputs, outputs, size, stride), nn.BatchNorm2d(outputs)]


def stem(shape: Shape, width: int) -> nn.Sequential:
    """One 3×3 convolution for small images; for large ones, 7×7 and pooling, to a quarter of the side."""
    if not is_large(*shape[1:]):
        return nn.Sequential(*conv_norm(shape[0], width), nn.ReLU(inplace=True))
    return nn.Sequential(*conv_norm(shape[0], width, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))


def head(width: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)]


def groups(
    block: Callable[[int, int, int], nn.Module], inputs: int, widths: Sequence[int], depth: int
) -> list[nn.Module]:
    """`depth` times `block(inputs, outputs, stride)` per width. Each group but the first halves the side."""
    built: list[nn.Module] = []
    stride = 1
    for width in widths:
        first = block(inputs, width, stride)
        others = [block(width, width, 1) for _ in range(depth - 1)]
        built.append(nn.Sequential(first, *others))
        inputs = width
        stride = 2
    return built


def assemble(first: nn.Module, middle: Sequence[nn.Module], last: Sequence[nn.Module]) -> nn.Sequential:
    """Name the groups `layer1`, `layer2`, … as torchvision and timm do, which is how DropBlock finds them."""
    layers = {f"layer{number}": group for number, group in enumerate(middle, start=1)}
    return nn.Sequential(OrderedDict(stem=first, **layers, head=nn.Sequential(*last)))


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *conv_norm(inputs, outputs, 3, stride), nn.ReLU(inplace=True), *conv_norm(outputs, outputs)
        )
        same = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if same else nn.Sequential(*conv_norm(inputs, outputs, 1, stride))

    def forward(self, features: Tensor) -> Tensor:
        total: Tensor = self.branch(features) + self.shortcut(features)
        return total.relu_()


class WideBlock(nn.Module):
    """The pre-activation block of Zagoruyko and Komodakis (2016), without dropout."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        self.branch = nn.Sequential(
            *conv_norm(inputs, outputs, 3, stride), nn.ReLU(inplace=True), conv(outputs, outputs)
        )
        self.project = None if inputs == outputs and stride == 1 else conv(inputs, outputs, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        active = self.activate(features)
        total: Tensor = self.branch(active) + (features if self.project is None else self.project(active))
        return total


def small(shape: Shape, classes: int) -> nn.Module:
    """A net for CPUs, where BatchNorm and pooling at full resolution cost more than the convolutions.

    Strided convolutions bring the image down to about 16 px a side before anything else happens.
    """

    def step(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
        return [*conv_norm(inputs, outputs, 3, stride), nn.ReLU(inplace=True)]

    side = max(shape[1:])
    first = step(shape[0], 32, 2 if side > 16 else 1)
    while (side := side // 2) > 24:
        first += step(32, 32, 2)
    middle = [
        nn.Sequential(*step(32, 48, 2), BasicBlock(48, 48)),
        nn.Sequential(*step(48, 80, 2), BasicBlock(80, 80)),
    ]
    return assemble(nn.Sequential(*first), middle, head(80, classes))


def resnet18(shape: Shape, classes: int) -> nn.Module:
    """torchvision's ResNet-18, layer for layer, without the seconds that importing it costs each worker."""
    return assemble(stem(shape, 64), groups(BasicBlock, 64, (64, 128, 256, 512), 2), head(512, classes))


def wide_resnet(shape: Shape, classes: int, depth: int, factor: int) -> nn.Module:
    widths = (16 * factor, 32 * factor, 64 * factor)
    last = [nn.BatchNorm2d(widths[-1]), nn.ReLU(inplace=True), *head(widths[-1], classes)]
    return assemble(conv(shape[0], 16), groups(WideBlock, 16, widths, (depth - 4) // 6), last)


def bottleneck_resnet(
    shape: Shape, classes: int, depths: tuple[int, ...], cardinality: int = 1, width: int = 64
) -> nn.Module:
    """A ResNet or, with `cardinality` paths of `width` channels, a ResNeXt, of three or four groups."""
    from torchvision.models.resnet import Bottleneck, ResNet

    whole = ResNet(Bottleneck, [*depths, 1][:4], groups=cardinality, width_per_group=width)
    middle = [whole.layer1, whole.layer2, whole.layer3, whole.layer4][: len(depths)]
    return assemble(stem(shape, 64), middle, head(128 * 2 ** len(depths), classes))


def densenet(shape: Shape, classes: int) -> nn.Module:
    """DenseNet-BC with 100 layers and growth rate 12 (Huang et al., 2017), as in the AugMix paper."""
    from torchvision.models import DenseNet

    network = DenseNet(growth_rate=12, block_config=(16, 16, 16), num_init_features=24, num_classes=classes)
    if not is_large(*shape[1:]):
        network.features.conv0 = conv(shape[0], 24)
        del network.features.norm0, network.features.relu0, network.features.pool0
    else:
        network.features.conv0 = conv(shape[0], 24, 7, 2)
    assert isinstance(network, nn.Module)
    return network


def shake(first: Tensor, second: Tensor) -> Tensor:
    """Mix two branches with one random weight per image going forward, and another going backward."""
    forward, backward = torch.rand(2, len(first), 1, 1, 1, device=first.device).to(first.dtype)
    difference = first - second
    mixed: Tensor = second + backward * difference + ((forward - backward) * difference).detach()
    return mixed


class ShiftedShortcut(nn.Module):
    """Two 1×1 convolutions on pixel grids one step apart, each giving half of the channels."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.even = conv(inputs, outputs // 2, 1, stride)
        self.odd = conv(inputs, outputs // 2, 1, stride)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        active = features.relu()
        shifted = F.pad(active[:, :, 1:, 1:], (0, 1, 0, 1))
        joined: Tensor = self.norm(torch.cat([self.even(active), self.odd(shifted)], dim=1))
        return joined


class ShakeBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(
                *conv_norm(inputs, outputs, 3, stride), nn.ReLU(inplace=True), *conv_norm(outputs, outputs)
            )
            for _ in range(2)
        )
        self.shortcut = nn.Identity() if inputs == outputs else ShiftedShortcut(inputs, outputs, stride)

    def forward(self, features: Tensor) -> Tensor:
        active = features.relu()
        first, second = (branch(active) for branch in self.branches)
        mixed = shake(first, second) if self.training else (first + second) / 2
        total: Tensor = self.shortcut(features) + mixed
        return total


def shake_shake(shape: Shape, classes: int, width: int) -> nn.Module:
    """Shake-Shake-26 2×`width`d."""
    middle = groups(ShakeBlock, 16, (width, 2 * width, 4 * width), 4)
    return assemble(nn.Sequential(*conv_norm(shape[0], 16)), middle, [nn.ReLU(), *head(4 * width, classes)])
