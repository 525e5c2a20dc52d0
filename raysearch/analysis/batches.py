"""Batches that keep an analysis's memory bounded, whatever the size and number of the images."""

from collections.abc import Iterator

from torch import Tensor

BATCH_PIXELS = 2**19
MAX_BATCH = 128
GPU_FACTOR = 4


def batch_size(images: Tensor) -> int:
    """On a CPU, 128 images up to 64 px and 10 at 224 px."""
    size = min(MAX_BATCH, max(1, BATCH_PIXELS // (images.shape[2] * images.shape[3])))
    return size if images.is_cpu else size * GPU_FACTOR


def batches(images: Tensor, *per_image: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Matching slices of `images`, N×C×H×W, and of other tensors of length N."""
    return zip(*(tensor.split(batch_size(images)) for tensor in (images, *per_image)), strict=True)
