"""Images as PNG files in base64, which is how records hold the report's pictures."""

import base64
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor


class Damaged(NamedTuple):
    """A uint8 batch, clean and under each corruption."""

    clean: Tensor
    labels: Any
    corrupted: dict[str, Tensor]
    classes: Sequence[str]


def side_by_side(images: Sequence[Tensor]) -> Tensor:
    """Uint8 C×H×W images of one height in a row, with a thin white line between them."""
    line = torch.full_like(images[0][:, :, : max(images[0].shape[2] // 48, 1)], 255)
    return torch.cat([part for image in images for part in (line, image)][1:], dim=2)


def as_png(image: Tensor, longest_side: int | None = None) -> str:
    """From uint8 C×H×W. An image that is larger than `longest_side` is scaled down."""
    picture = Image.fromarray(image.expand(3, -1, -1).permute(1, 2, 0).contiguous().cpu().numpy())
    if longest_side:
        picture.thumbnail((longest_side, longest_side))
    picture.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()
