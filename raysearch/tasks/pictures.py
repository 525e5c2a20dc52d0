"""Images as PNG files in base64, which is how records hold the report's pictures."""

import base64
import io

from PIL import Image
from torch import Tensor


def as_png(image: Tensor, longest_side: int | None = None) -> str:
    """From uint8 C×H×W. An image that is larger than `longest_side` is scaled down."""
    picture = Image.fromarray(image.expand(3, -1, -1).permute(1, 2, 0).contiguous().cpu().numpy())
    if longest_side:
        picture.thumbnail((longest_side, longest_side))
    picture.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()
