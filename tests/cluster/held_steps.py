"""A user's module that lets a test count the work, and hold it at a chosen step."""

import os
import resource
import time
import traceback
from pathlib import Path

import ray
import torch

CONTROL = Path(os.environ["CONTROL_FOLDER"])
BATCH, CELL_IMAGES = 32, 17


def _pass(name):
    """Log a step. A file `hold-NAME` holds every step past the count in it."""
    if not ray.is_initialized():  # Asking Ray anything would start one, with its own defaults.
        return
    log, hold = CONTROL / f"steps-{name}", CONTROL / f"hold-{name}"
    with log.open("a") as file:
        print(os.getpid(), ray.get_runtime_context().get_node_id(), file=file)
    with (CONTROL / "gpus").open("a") as file:
        print(os.getpid(), ray.get_gpu_ids(), file=file)
    if (CONTROL / f"full-{name}").exists():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    try:
        while len(log.read_text().splitlines()) > int(hold.read_text()):
            time.sleep(0.1)
    except FileNotFoundError:
        return


def dim(images, generator, level):
    if len(images) == BATCH:  # Not the driver's rehearsal, nor the report's sample images.
        _pass(level)
    return images * (1 - level / 10 * torch.rand(len(images), 1, 1, 1, generator=generator))


class Reference(torch.nn.Module):
    def forward(self, images):
        is_for_pictures = any(frame.name == "damaged_images" for frame in traceback.extract_stack())
        if len(images) == CELL_IMAGES and not is_for_pictures:
            _pass("final")
        return images.flatten(1)[:, 20:30]


def reference(num_classes):
    return Reference()
