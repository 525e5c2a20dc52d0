"""Shake-Shake (Gastaldi, 2017): 26 layers, two branches, shaken per image in both passes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raysearch.models.classifier import Shape
from raysearch.models.residual import assemble, conv, conv_norm, groups, head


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
