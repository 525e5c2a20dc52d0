"""A user's module for the lab, which logs where each training step runs and can hold it there."""

import os
import socket
import time
from pathlib import Path

import torch

CONTROL, BATCH = Path("/srv/control"), 16


def dim(images, generator, level):
    """A file `hold-N` holds each trial at its Nth step."""
    if len(images) == BATCH and "RAY_RAYLET_PID" in os.environ:
        log = CONTROL / f"steps-{level}"
        with log.open("a") as file:
            print(socket.gethostname(), os.getpid(), file=file)
        while (CONTROL / f"hold-{len(log.read_text().splitlines())}").exists():
            time.sleep(0.1)
    return images * (1 - level / 10 * torch.rand(len(images), 1, 1, 1, generator=generator))
