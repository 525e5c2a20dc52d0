"""Noisy and corrupted images, which are the same for every model, and are prepared once for all trials."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from raysearch.corruptions.generate import apply_named
from raysearch.data.batch_cache import BatchCache
from raysearch.data.batch_keys import batch_key, with_derived_key, with_key
from raysearch.data.cache import code_version, key_of
from raysearch.data.split import Batches, Labels
from raysearch.spec.corruptions import own_functions
from raysearch.spec.identity import stream_seed
from raysearch.tasks.runtime import TaskRuntime

_PREPARED = BatchCache("damaged")


def noise_pattern(clean: Tensor, index: int) -> Tensor:
    """N(0, 1) for the float images of an evaluation's batch. It is drawn on the CPU, for every device."""

    def draw() -> Tensor:
        generator = torch.Generator().manual_seed(stream_seed("noise", index))
        noise = torch.randn(clean.shape, generator=generator)
        return noise.permute(0, 2, 3, 1).contiguous()  # Channels-last, as the images are.

    # torch has a faster sampler, with other values, on some processors.
    sampler = torch.backends.cpu.get_cpu_capability()
    key = key_of("noise", code_version(), sampler, index, tuple(clean.shape))
    noise = _PREPARED.remembered(key, clean.device, draw).permute(0, 3, 1, 2)
    if noise.stride() == clean.stride():
        return noise
    return torch.empty_like(clean).copy_(noise)  # Grey images keep their strides, which choose kernels.


def noisy(clean: Tensor, pattern: Tensor, index: int, sigma: float) -> Tensor:
    """Float images under the `noise_pattern` of this index, clipped to [0, 1]."""
    images = clean.add(pattern, alpha=sigma).clamp_(0, 1)
    return with_derived_key(images, clean, "noise", index, sigma)


def corrupted(
    batches: Batches, name: str, severity: int, task: TaskRuntime, *, cached: bool = False
) -> Iterator[tuple[Tensor, Labels]]:
    """The uint8 batches under any corruption that a spec can name. Every call draws the same.

    `cached` is for batches that later trials need too. The user's own corruption is never cached, since
    nothing tells what it depends on.
    """
    for index, (images, labels) in enumerate(batches):
        corrupt = partial(_corrupt, images, labels, name, severity, index, task)
        if own_functions([name]):
            yield _keyed_by_pixels(corrupt()), labels
            continue

        step = (name, severity, index, type(task).__qualname__, images.device.type)
        clean_key = batch_key(images)
        key = key_of(clean_key, step) if cached and clean_key else None
        damaged = _PREPARED.remembered(key, images.device, corrupt)
        yield with_derived_key(damaged, images, step), labels


def _corrupt(
    images: Tensor, labels: Labels, name: str, severity: int, index: int, task: TaskRuntime
) -> Tensor:
    generator = torch.Generator().manual_seed(stream_seed("corruption", name, severity, index))
    bound = partial(apply_named, name=name, severity=severity, generator=generator, warp=task.allows_warps)
    return task.on_each_image(bound, images / 255, labels).mul(255).round_().byte()


def _keyed_by_pixels(images: Tensor) -> Tensor:
    """So that probes still share their features. The user's corruption has waited for the device anyway."""
    return with_key(images, images.cpu().numpy())
