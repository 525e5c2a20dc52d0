"""The operators that one batch dispatches on a GPU, where each costs a kernel launch.

Without a GPU they are counted under the tests' simulation of one, which takes the same branches.
"""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from raysearch.cluster.doctor.exercises import example_steps, made_up_data
from raysearch.hardware import Hardware
from raysearch.spec import Configuration
from raysearch.spec.augment import Augmentation
from raysearch.spec.recipe import Model, Train
from raysearch.training.trainer import BATCHES_AT_ONCE, Trainer

BATCH = 128
FREE = ("empty", "_unsafe_view", "lift_fresh", "profiler")


class Counter(TorchDispatchMode):
    """Views and allocations launch nothing."""

    count = 0

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        self.count += not (operator.is_view or any(word in str(operator) for word in FREE))
        return operator(*arguments, **keywords or {})


def launches(work: Callable[[], object]) -> int:
    with Counter() as counter:
        work()
    return counter.count


def trainer_with(*steps: Augmentation, batch: int = BATCH) -> Trainer:
    configuration = Configuration(augment=steps, train=Train(batch_size=batch, precision="float32"))
    data, hardware = made_up_data(2 * BATCHES_AT_ONCE * batch), Hardware(torch.device("cuda"), 1)
    return Trainer(configuration.replaced(model=Model(name="resnet18")), 0, data, hardware)


def for_a_step(batch: int = BATCH) -> int:
    trainer = trainer_with(batch=batch)
    views, labels = next(trainer.batches())
    trainer.step(views, labels, 0.0)
    return launches(lambda: trainer.step(views, labels, 0.0))


def for_a_batch(step: Augmentation, batch: int = BATCH) -> float:
    """With the flip, the crop and fetching the images. The first batches fill the caches."""
    batches = trainer_with(step, batch=batch).batches()
    list(itertools.islice(batches, BATCHES_AT_ONCE))
    return launches(lambda: list(batches)) / BATCHES_AT_ONCE


def measure() -> dict[str, float]:
    from tests.hardware.simulation import simulated_gpu

    with contextlib.nullcontext() if torch.cuda.is_available() else simulated_gpu():
        steps = {kind: step for kind, step in example_steps().items() if kind != "transform"}
        counts = {f"a batch of {kind} (operators)": for_a_batch(step) for kind, step in steps.items()}
        return {"ResNet-18's step (operators)": for_a_step()} | counts
