"""The image operations of AutoAugment and its relatives, batched, under torchvision's names.

Each takes float N×C×H×W in [0, 1] and an `amount` per image, N×1×1×1.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from raysearch.errors import InputError

Operation = Callable[[Tensor, Tensor], Tensor]


def _levels(images: Tensor) -> Tensor:
    return (images * 255).round_().clamp_(0, 255)


def _grey(images: Tensor) -> Tensor:
    if images.shape[1] != 3:
        return images.mean(1, keepdim=True)
    red, green, blue = images.split(1, dim=1)
    grey: Tensor = 0.299 * red + 0.587 * green + 0.114 * blue  # ITU-R BT.601
    return grey


def _smooth(images: Tensor) -> Tensor:
    """Pillow's SMOOTH filter: 3×3 ones with 5 in the middle. The border stays as it is."""
    rows = images[..., :-2, :] + images[..., 1:-1, :] + images[..., 2:, :]
    smooth = images.clone()
    box = rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]
    smooth[..., 1:-1, 1:-1] = (box + 4 * images[..., 1:-1, 1:-1]) / 13
    return smooth


def _enhance(plain: Callable[[Tensor], Tensor], images: Tensor, amount: Tensor) -> Tensor:
    """Extrapolate away from `plain(images)`. An amount of 0 changes nothing, and −1 gives the plain image."""
    return torch.addcmul(images, images - plain(images), amount).clamp_(0, 1)


def _posterize(images: Tensor, bits: Tensor) -> Tensor:
    step = 2 ** (8 - bits.round())
    return (_levels(images) / step).floor_() * step / 255


def _autocontrast(images: Tensor, _: Tensor) -> Tensor:
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    varied = high > low
    return (images - torch.where(varied, low, 0.0)) / torch.where(varied, high - low, 1.0)


def _equalize(images: Tensor, _: Tensor) -> Tensor:
    """Pillow's histogram equalisation of each channel."""
    levels = _levels(images).long().flatten(2)
    counts = levels.new_zeros(*levels.shape[:2], 256)
    counts.scatter_add_(2, levels, levels.new_ones(()).expand_as(levels))
    below = counts.cumsum(2) - counts
    step = below.gather(2, levels.amax(2, keepdim=True)) // 255
    table = ((below + step // 2) // step.clamp(min=1)).clamp_(max=255)
    table = torch.where(step > 0, table, torch.arange(256, device=images.device))
    return (table.to(images.dtype) / 255).gather(2, levels).view(images.shape)


COLOUR: dict[str, Operation] = {
    "Brightness": partial(_enhance, torch.zeros_like),
    "Color": partial(_enhance, _grey),
    "Contrast": partial(_enhance, lambda images: _grey(images).mean((2, 3), keepdim=True)),
    "Sharpness": partial(_enhance, _smooth),
    "Posterize": _posterize,
    "Solarize": lambda images, threshold: torch.where(images >= threshold, 1 - images, images),
    "AutoContrast": _autocontrast,
    "Equalize": _equalize,
    "Invert": lambda images, _: 1 - images,
}


def _rotate(x: Tensor, y: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    middle_x, middle_y = x.numel() / 2, y.numel() / 2
    x, y = x - middle_x, y - middle_y
    return (middle_x + cos * x) - sin * y, (middle_y + sin * x) + cos * y


GEOMETRY: dict[str, Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]] = {
    "ShearX": lambda x, y, slope: (x + slope * y, y),
    "ShearY": lambda x, y, slope: (x, y + slope * x),
    "TranslateX": lambda x, y, share: (x - (share * x.numel()).trunc(), y),
    "TranslateY": lambda x, y, share: (x, y - (share * y.numel()).trunc()),
    "Rotate": _rotate,
}
"""Where each pixel comes from, in pixels from the top left corner."""


def _warp(name: str, mode: str, fill: float, images: Tensor, amount: Tensor) -> Tensor:
    count, _, height, width = images.shape
    x = torch.arange(width, device=images.device)[:, None] + 0.5
    y = torch.arange(height, device=images.device)[:, None, None] + 0.5
    x, y = GEOMETRY[name](x, y, amount)
    shape = (count, height, width, 1)
    grid = torch.cat([(x * (2 / width) - 1).expand(shape), (y * (2 / height) - 1).expand(shape)], 3)
    warped = functional.grid_sample(images - fill, grid.to(images.dtype), mode, align_corners=False)
    return warped.add_(fill).clamp_(0, 1)


def operations(names: Sequence[str], *, mode: str, fill: float, strength: float = 1.0) -> list[Operation]:
    """Return the named operations. Geometric ones interpolate by `mode` and pad with `fill`, in [0, 1].

    A `strength` below 1 scales the geometric operations' amounts, and blends the others' results with the
    image.
    """
    if not 0 <= strength <= 1:
        raise InputError(f"strength is {strength}; it should be from 0 to 1")

    def weakened(name: str, images: Tensor, amount: Tensor) -> Tensor:
        if name in GEOMETRY:
            return _warp(name, mode, fill, images, amount * strength)
        changed = COLOUR[name](images, amount)
        return changed if strength == 1 else images.lerp(changed, strength)

    return [partial(weakened, name) for name in names]


def apply_each(
    images: Tensor, choices: list[Operation], chosen: Tensor, amount: Tensor, *, overwrite: bool = False
) -> Tensor:
    """Give image i the operation `choices[chosen[i]]` at `amount[i]`; −1 leaves it as it is.

    `overwrite` allows `images` to be used for the result, which saves a copy.
    """
    amount = amount.view(-1, 1, 1, 1).to(images.dtype)
    if images.is_cpu:
        return apply_to_chosen(images if overwrite else images.clone(), choices, chosen, amount)
    return apply_to_all(images, choices, chosen, amount)


def apply_to_chosen(images: Tensor, choices: list[Operation], chosen: Tensor, amount: Tensor) -> Tensor:
    """Run each operation on its own images only, in place. This is the fastest way on a CPU."""
    for index, operation in enumerate(choices):
        if len(rows := (chosen == index).nonzero()[:, 0]):
            images.index_copy_(0, rows, operation(images.index_select(0, rows), amount[rows]))
    return images


def apply_to_all(images: Tensor, choices: list[Operation], chosen: Tensor, amount: Tensor) -> Tensor:
    """Run each operation on all images and select the results, so the host need not wait for a GPU."""
    result = images
    for index, operation in enumerate(choices):
        result = torch.where(chosen.view(-1, 1, 1, 1) == index, operation(images, amount), result)
    return result
