"""How much of a GPU one trial needs."""

import itertools

import torch

from raysearch.data import Dataset
from raysearch.evaluation.kinds.attack import AttackEvaluation
from raysearch.hardware import Hardware
from raysearch.spec import Configuration
from raysearch.spec.tasks import task_spec
from raysearch.training.trainer import Trainer

ATTACK_BATCH = 256
CONTEXT_BYTES = 2**30
"""An allowance for each process's CUDA context, which torch's allocator does not count."""


def memory_share(configuration: Configuration, data: Dataset, hardware: Hardware) -> float:
    """The peak over a few real steps, as a share of the device's memory. 1 if it cannot be measured."""
    if hardware.device.type != "cuda":
        return 1.0
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    try:
        trainer = Trainer(configuration.throughout(), 0, data, hardware)
        for views, labels in itertools.islice(trainer.batches(), 3):
            trainer.step(views, labels, lr=0.0)
        if AttackEvaluation.suits(task_spec(data.task)):
            # Attacks and analyses run in the same share, on larger batches and in float32.
            images = torch.rand(ATTACK_BATCH, *data.shape, device=hardware.device, requires_grad=True)
            torch.autograd.grad(trainer.model.eval()(images).sum(), images)
    except torch.OutOfMemoryError:
        return 1.0
    total: int = torch.cuda.get_device_properties(hardware.device).total_memory
    return (torch.cuda.max_memory_reserved() + CONTEXT_BYTES) / total
