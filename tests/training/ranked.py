"""A user's module for trials on several devices. Its network has no BatchNorm and draws nothing."""

import os
import signal
from pathlib import Path

import torch
from torch import distributed, nn


def network(num_classes):
    return nn.Sequential(nn.Conv2d(1, 8, 3), nn.Tanh(), nn.Flatten(), nn.Linear(288, num_classes))


def same(images, generator):
    return images


def noisy(images, generator):
    """Logs each rank's steps. A file `kill-RANK` or `fail-RANK` ends that rank at the step in it, once."""
    if distributed.is_initialized():
        folder, rank = Path(os.environ["CONTROL_FOLDER"]), distributed.get_rank()
        with (log := folder / f"steps-rank{rank}").open("a") as file:
            print(os.getpid(), os.getppid(), file=file)
        for order in [*folder.glob(f"kill-{rank}"), *folder.glob(f"fail-{rank}")]:
            if int(order.read_text()) == len(log.read_text().splitlines()):
                order.unlink()
                if order.name.startswith("fail"):
                    raise ValueError(f"rank {rank} dislikes this batch")
                os.kill(os.getpid(), signal.SIGKILL)
    return (images + 0.2 * torch.rand(images.shape, generator=generator)).clamp(0, 1)
