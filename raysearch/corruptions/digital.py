"""Digital corruptions: contrast, brightness, saturation, elastic warps, pixelation and JPEG.

Brightness and saturation need no conversion to HSV and back. At a fixed hue, each channel's distance
below the HSV value is proportional to value × saturation, so they scale that distance.
"""

import io
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from raysearch.corruptions.draws import Draws
from raysearch.corruptions.filters import WHITE, Bands, banded, gaussian, gaussian_by_axis, separable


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


def elastic_transform(x: Tensor, draws: Draws, alpha: float, sigma: float, jitter: float) -> Tensor:
    """A random affine warp, then a smooth random displacement. The constants are in pixels."""
    count, _, height, width = x.shape
    size = x.new_tensor([width, height]).view(2, 1, 1)
    columns, rows = torch.arange(width).to(x), torch.arange(height).to(x)[:, None]

    inverse = _inverse_affine(draws.uniform(-jitter, jitter, count, 3, 2), height, width).to(x)
    by_column, by_row, offset = inverse[..., None, None].unbind(1)
    scale = 2 / (size - 1)
    grid = by_column * columns * scale + ((by_row * rows + offset) * scale - 1)
    x = _sample(x, grid, repeat_edge=False)
    if alpha == 0:
        return x
    field = gaussian(draws.uniform(-alpha, alpha, count, 2, height, width), sigma, 3, "symmetric")
    return _displaced(x, field)


def elastic_without_warp(x: Tensor, draws: Draws, strength: float) -> Tensor:
    """The elastic transform of Michaelis et al.'s imagecorruptions, which leaves objects in their boxes."""
    count, _, height, width = x.shape
    reach = 0.005 * height * strength
    noise = draws.uniform(-reach, reach, count, 2, height, width)
    return _displaced(x, gaussian_by_axis(noise, (0.01 * height, 0.01 * width), 3, "symmetric"))


def _displaced(x: Tensor, field: Tensor) -> Tensor:
    """Read each pixel from as far across and down as the N×2×H×W `field` says. It overwrites the field."""
    height, width = x.shape[2:]
    size = x.new_tensor([width, height]).view(2, 1, 1)
    columns = torch.arange(width).to(x)
    rows = torch.arange(height).to(x)[:, None]
    field += torch.stack(torch.broadcast_tensors(columns, rows)) + 0.5
    return _sample(x, field.mul_(2 / size).sub_(1), repeat_edge=True)


def _inverse_affine(moves: Tensor, height: int, width: int) -> Tensor:
    """The N×3×2 maps from (x, y, 1) back to (x, y) that undo the moves of three points about the centre."""
    corners = torch.tensor([[1, 1], [1, -1], [-1, -1]], dtype=torch.float64)
    points = torch.tensor([width // 2, height // 2]) + min(height, width) // 3 * corners
    moved = F.pad(points + moves.cpu(), (0, 1), value=1)
    inverse: Tensor = torch.linalg.pinv(moved) @ points
    return inverse


def _sample(x: Tensor, grid: Tensor, repeat_edge: bool) -> Tensor:
    """Read x bilinearly at N×2×H×W places in [−1, 1], mirrored with or without the edge pixel repeated."""
    return F.grid_sample(x, grid.movedim(1, 3), padding_mode="reflection", align_corners=not repeat_edge)


def pixelate(x: Tensor, _: Draws, factor: float) -> Tensor:
    """As Pillow's box filter shrinks and enlarges: across and then down, with whole levels after each."""
    (down, rows), (across, columns) = (_blocks(size, int(size * factor), x.device) for size in x.shape[2:])
    coarse = separable(x, down, across, rounded=True)
    wide = coarse.flatten(0, 2).index_select(1, columns).view(*coarse.shape[:3], -1)
    return torch.index_select(wide, 2, rows, out=x)


@lru_cache(maxsize=16)
def _blocks(size: int, blocks: int, device: torch.device) -> tuple[Bands, Tensor]:
    """Along one axis: what averages the pixels of each block, and the block that each pixel then shows."""

    def resizing(before: int, after: int) -> Tensor:
        identity = Image.fromarray(np.eye(before, dtype=np.float32))
        return torch.tensor(np.asarray(identity.resize((before, after), Image.Resampling.BOX)))

    return banded(resizing(size, blocks), device), resizing(blocks, size).argmax(1).to(device)


def jpeg_compression(x: Tensor, _: Draws, quality: int) -> Tensor:
    planes, mode, size = x.cpu().numpy(), "RGB" if x.shape[1] == 3 else "L", (x.shape[3], x.shape[2])
    for image in planes:
        bands = [Image.frombuffer("L", size, plane, "raw", "L", 0, 1) for plane in image.astype(np.uint8)]
        Image.merge(mode, bands).save(file := io.BytesIO(), "JPEG", quality=quality)
        # Not `Image.open`, which takes longer to read the header than a small image takes to decode.
        decoded = Image.frombytes(mode, size, file.getvalue(), "jpeg", mode, "").tobytes()
        image[:] = np.frombuffer(decoded, np.uint8).reshape(*image.shape[1:], -1).transpose(2, 0, 1)
    return x.copy_(torch.from_numpy(planes))
