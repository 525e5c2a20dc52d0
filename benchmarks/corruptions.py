"""The corruption generator against imagecorruptions-imaug: the same images and constants, one core each.

The peer has the 224 px constants only, so both sides use those at both sizes. Install it with
`pip install imagecorruptions-imaug`; docs/corruptions.md has a way for machines without a display.
"""

import time
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from sklearn.datasets import load_sample_images
from threadpoolctl import threadpool_limits

from raysearch.corruptions.constants import arguments
from raysearch.corruptions.generate import apply, corrupt
from raysearch.spec.corruptions import BENCHMARK, CORRUPTIONS, SEVERITIES


def crops(count: int, size: int) -> np.ndarray:
    """uint8 N×H×W×3, from the two photographs that scikit-learn ships."""
    photos = load_sample_images().images
    corners = np.random.default_rng(0).integers(0, 200, (count, 2))
    return np.stack([photos[i % 2][y : y + size, x : x + size] for i, (y, x) in enumerate(corners)])


def ours(images: torch.Tensor, name: str, severity: int) -> None:
    generator = torch.Generator().manual_seed(0)
    if images.shape[3] == 224:
        corrupt(images, name, severity, generator)
    else:
        apply(images, name, arguments(name, severity, 224), generator)


def peer(pixels: np.ndarray, name: str, severity: int) -> None:
    import imagecorruptions

    for image in pixels:
        imagecorruptions.corrupt(image, severity, name)


def cpu_seconds(work: Callable[..., None], images: np.ndarray | torch.Tensor, name: str) -> float:
    """The sum over the severities of the best of three, as the first pays for imports and tables."""
    cells = (partial(work, images, name, severity) for severity in SEVERITIES)
    return sum(min(timeit.repeat(cell, timer=time.process_time, repeat=3, number=1)) for cell in cells)


def compare(size: int, count: int) -> dict[str, float]:
    pixels = crops(count, size)
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255
    our_seconds, peer_seconds = np.array(
        [(cpu_seconds(ours, images, name), cpu_seconds(peer, pixels, name)) for name in CORRUPTIONS]
    ).T
    made, first = count * len(CORRUPTIONS) * len(SEVERITIES), slice(len(BENCHMARK))
    return {
        f"{size} px, raysearch (images/s)": made / our_seconds.sum(),
        f"{size} px, imagecorruptions-imaug (images/s)": made / peer_seconds.sum(),
        f"{size} px, speed-up over all 19 (×)": peer_seconds.sum() / our_seconds.sum(),
        f"{size} px, speed-up over the 15 (×)": peer_seconds[first].sum() / our_seconds[first].sum(),
        f"{size} px, lowest speed-up of one corruption (×)": (peer_seconds / our_seconds).min(),
    }


def measure() -> dict[str, float]:
    import cv2

    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        return compare(32, 150) | compare(224, 8)
