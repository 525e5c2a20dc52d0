"""Changes of brightness, contrast and saturation.

At a fixed hue, each channel's distance below the HSV value is proportional to value × saturation. So these
scale that distance, and need no conversion to HSV and back.
"""

from torch import Tensor

from raysearch.corruptions.draws import Draws
from raysearch.corruptions.levels import WHITE


def contrast(x: Tensor, _: Draws, factor: float) -> Tensor:
    return x.lerp_(x.mean((2, 3), keepdim=True), 1 - factor)


def brightness(x: Tensor, _: Draws, added: float) -> Tensor:
    value = x.amax(1, keepdim=True)
    brighter = (value + added * WHITE).clamp_(max=WHITE)
    return x.sub_(value).mul_(brighter / value.clamp(min=1)).add_(brighter)


def saturate(x: Tensor, _: Draws, factor: float, added: float) -> Tensor:
    if x.shape[1] == 1:
        return x
    value = x.amax(1, keepdim=True)
    chroma = value - x.amin(1, keepdim=True)
    wanted = (chroma * factor).add_(value, alpha=added).clamp_(max=value)
    x -= value
    x[:, 1:] -= 1 - chroma.sign()  # A grey pixel has hue 0, so it turns red, as in the original.
    return x.mul_(wanted / chroma.clamp_(min=1)).add_(value)
