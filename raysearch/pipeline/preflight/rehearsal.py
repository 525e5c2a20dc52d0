"""Each kind of work that a run will do, once and on the CPU, so that what fails does so before training."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from raysearch.attacks.modes import attack_mode
from raysearch.data import Dataset
from raysearch.data.split import to_float
from raysearch.errors import InputError
from raysearch.hardware import Hardware, describe_error
from raysearch.measure.context import RunContext
from raysearch.measure.damaged_batches import corrupted
from raysearch.spec import Configuration, Spec, code
from raysearch.spec.augment import Corrupt, Custom, Transform, leaves
from raysearch.spec.consistency import split_at_loss
from raysearch.spec.corruptions import own_functions
from raysearch.spec.recipe import HEAD_IMAGES, Train
from raysearch.tasks.runtime import task_runtime
from raysearch.training.checkpoint import to_bytes
from raysearch.training.trainer import Trainer, make_augmenter
from raysearch.training.trial import VALIDATION_BATCH

CPU = torch.device("cpu")
STEP_PIXELS = 2**20
"""A rehearsed training step has at most this many: 1,024 images at 32 px, or 16 at 224 px."""


@code.no_exit()
def rehearse(context: RunContext) -> int:
    """Raises `InputError` on what fails. Returns the bytes of the largest model's weights."""
    with torch.random.fork_rng(devices=[]):
        try_augmentations(context.spec, context.data)
        examples = context.spec.examples
        sizes = [
            _rehearse_model(context, [example for example in examples if example.model == model])
            for model in context.spec.trained_models
        ]
        _rehearse_references(context)
    return max(sizes, default=0)


def _rehearse_model(context: RunContext, examples: list[Configuration]) -> int:
    """Train, save, load and score the model of these configurations. Returns the bytes of its weights."""
    data = context.data
    source = examples[0].model
    weight_bytes = 0
    for number, (configuration, batch_size) in enumerate(_kinds_of_training(examples, data)):
        model = _try_training(configuration, data, batch_size)
        is_built_in = bool(source.name)
        with _failing(f"The weights of model {source} cannot be saved and loaded again"):
            weights = model.state_dict()
            weight_bytes = max(weight_bytes, sum(tensor.nbytes for tensor in weights.values()))
            if is_built_in or number > 0:
                continue
            model = context.task.load_trained(configuration, context.facts, [to_bytes(weights)])
        sizes = scoring_sizes(context.spec, data)
        if not source.function:  # Only the user's own code can depend on the size of a batch.
            sizes = [min(sizes[0], 2)]
        model = context.task.place(model, source, data.shape, CPU)
        _try_scoring(model, f"model {source}", data, sizes)
        if needs_gradients(context.spec):
            _try_gradient(model, f"model {source}", data)
    return weight_bytes


def _rehearse_references(context: RunContext) -> None:
    """Those that are the user's own code. A library's were tried as they were loaded."""
    spec = context.spec
    data = context.data
    for name, source in spec.references.items():
        if source.function or source.file:
            reference = context.task.place_reference(context.reference(name), source, CPU)
            sizes = scoring_sizes(spec, data)
            _try_scoring(reference, f"reference {name}", data, [sizes[0], sizes[-1]])
            if spec.final.attacks and not source.is_onnx:
                _try_gradient(reference, f"reference {name}", data)


def try_augmentations(spec: Spec, data: Dataset) -> None:
    """Put two images through each step that is not raysearch's own."""
    images, _ = next(data.train.batches(2, CPU, stop=2))
    examples_by_steps = {_outside_steps(example): example for example in reversed(spec.examples)}
    examples_by_steps.pop((), None)
    for example in examples_by_steps.values():
        with _failing(f"{example.settings['augment']} fails on two images"):
            make_augmenter(example, data)(images, torch.Generator())


def try_own_corruptions(spec: Spec, data: Dataset) -> None:
    advice = "It is called as function(images, severity=..., generator=...)."
    for name in own_functions(spec.corruption_names):
        with _failing(f"`{name}` fails on two images", advice):
            next(corrupted(data.train.batches(2, CPU, stop=2), name, 1, task_runtime(spec.task)))


def scoring_sizes(spec: Spec, data: Dataset) -> list[int]:
    """The sizes of the batches that a model will score, in order. 1 and 3 stand for those of attacks."""
    selection = spec.selection
    final = spec.final
    chunk_size = task_runtime(data.task).chunk_size(data.shape)
    sizes: set[int] = set()

    def add_pass(images: int, batch_size: int) -> None:
        sizes.add(min(images, batch_size))
        sizes.add(images % batch_size)

    for images in _scored_counts(spec, data):
        add_pass(images, chunk_size)
    if spec.search.early_stopping:
        add_pass(len(data.validation), VALIDATION_BATCH)
    for example in spec.examples:
        if example.train.head == "fitted":
            add_pass(min(len(data.train), HEAD_IMAGES), example.train.pass_size)
    if final.attacks or final.analyses or selection.metric == "pgd":  # An attack drops each image it breaks.
        sizes |= {1, 3}
    if any(stage and stage.spread for stage in (selection.corruptions, final.corruptions)):
        sizes |= {1, 3}  # A cell's images may come in two runs.
    return sorted(sizes - {0})


def _scored_counts(spec: Spec, data: Dataset) -> list[int]:
    """How many images each set has that a model will be scored on."""
    selection_images = len(data.split(spec.selection.split))
    test_images = len(data.test)
    counts = [selection_images, test_images]
    if spec.selection.scored_corruptions:
        counts.append(min(spec.selection.scored_corruptions.images, selection_images))
    if spec.final.corruptions:
        counts.append(min(spec.final.corruptions.images or test_images, test_images))
    for shifted in data.shifted.values():
        tested = len(shifted.images)
        if spec.selection.metric == "shifted":
            tested -= shifted.validation
        counts += [shifted.validation, tested]
    return counts


def needs_gradients(spec: Spec) -> bool:
    analyses = spec.final.analyses.names if spec.final.analyses else ()
    return bool(spec.final.attacks) or spec.selection.metric == "pgd" or "gradient_spectrum" in analyses


def _kinds_of_training(examples: list[Configuration], data: Dataset) -> Iterator[tuple[Configuration, int]]:
    """One configuration, with its batch size, for each way in which the network will be driven."""
    seen = set()
    for example in examples:
        batch_size, passes = _rehearsed_batch(example, data)
        kind = _network_settings(example.train)
        if not _is_all_built_in(example):
            kind += (*_loss_settings(example), batch_size, passes)
        if kind in seen:
            continue
        seen.add(kind)
        adversarial = example.train.adversarial
        if adversarial:
            adversarial = adversarial.model_copy(update={"steps": 1})
        shortened = example.with_train(adversarial=adversarial, accumulate=passes, augment_from=0, devices=1)
        yield shortened, batch_size


def _rehearsed_batch(configuration: Configuration, data: Dataset) -> tuple[int, int]:
    """The images of a step, and the passes that it takes. Only the user's own network needs more than two."""
    train = configuration.train
    batch_size = min(train.batch_size, len(data.train)) // train.devices
    largest = 2
    if configuration.model.function:
        largest = max(STEP_PIXELS // (data.shape[1] * data.shape[2]), 2)
    if batch_size <= largest:
        return batch_size, train.accumulate
    pass_size = max(batch_size // train.accumulate, 2)
    power_of_two = 2 ** (largest.bit_length() - 1)  # It suits networks that divide their batch.
    return min(pass_size, power_of_two), 1


def _network_settings(train: Train) -> tuple[Any, ...]:
    """Those that change a network's layers, or which of them learn."""
    threat_model = train.balance.threat_model if train.balance else None
    return train.dropblock < 1, threat_model, train.head, train.loss, train.freeze, train.feature_loss > 0


def _loss_settings(configuration: Configuration) -> tuple[Any, ...]:
    """Those that change how a step calls the network and updates it."""
    train = configuration.train
    objective = train.adversarial.objective if train.adversarial else None
    _, _, consistency_weight = split_at_loss(configuration.augment, train.consistency)
    return objective, consistency_weight > 0, train.optimizer, train.precision


def _is_all_built_in(configuration: Configuration) -> bool:
    """raysearch's own networks suit all its losses and optimisers. Only the images are new to them."""
    return bool(configuration.model.name) and not configuration.train.own_loss


def _try_training(configuration: Configuration, data: Dataset, batch: int) -> nn.Module:
    """One optimiser step, on a batch of copies of two augmented images."""
    source = configuration.model
    train = configuration.train
    hardware = Hardware(CPU, torch.get_num_threads())
    name = f"model {source}"
    advice = ""
    if train.own_loss:
        name += f" with `{train.own_loss}`"
        advice = "The loss is called as function(logits, labels)."
    elif hardware.dtype(train.precision) != torch.float32 and not source.name:
        advice = "If mixed precision is the cause, set `train.precision: float32`."
    with _failing(f"{name} fails in a training step on {batch} images", advice):
        few = data.train.first(2)
        trainer = Trainer(configuration, 0, replace(data, train=few, validation=few), hardware)
        if not configuration.adaptation.has_epochs:
            trainer.procedure.run_epoch(trainer)
            frozen: nn.Module = trainer.model
            return frozen
        views, labels = next(trainer.batches())
        views = [_copies(view, batch).contiguous(memory_format=torch.channels_last) for view in views]
        if _is_all_built_in(configuration):
            trainer.model(views[0]).sum().backward()
        else:
            trainer.step(views, _copies(labels, batch), lr=0.0)
    model: nn.Module = trainer.model
    return model


@torch.no_grad()
def _try_scoring(model: nn.Module, name: str, data: Dataset, sizes: list[int]) -> None:
    task = task_runtime(data.task)
    images, _ = next(data.train.batches(2, CPU, stop=2))
    for size in sizes:
        batch = f"a batch of {size:,}, which the run will score"
        advice = ""
        if size == 1:
            advice = "`.squeeze()` without a dimension also drops a batch of one; use `.flatten(1)`."
        with _failing(f"{name} fails on {batch}", advice):
            fault = task.output_fault(model, to_float(_copies(images, size)), len(data.classes))
        if fault:
            raise InputError(f"{name} gives {fault} for {batch}. {advice}".strip())


def _try_gradient(model: nn.Module, name: str, data: Dataset) -> None:
    images, _ = next(data.train.batches(2, CPU, stop=2))
    advice = (
        "Remove any `no_grad` or `detach` between the images and the logits (`requires_grad_(False)` freezes "
        "weights), or leave out what needs it, as with `final.attacks: []`."
    )
    with (
        _failing(f"{name} gives no gradient for its images, which attacks need", advice),
        attack_mode(model, CPU),
        torch.enable_grad(),
    ):
        leaf = (images / 255).requires_grad_()
        torch.autograd.grad(model(leaf).sum(), leaf)


def _copies(batch: Any, size: int) -> Any:
    """Repeat a tensor's rows, or a list's items, up to `size`."""
    rows = [row % len(batch) for row in range(size)]
    if isinstance(batch, list):
        return [batch[row] for row in rows]
    return batch[rows]


def _outside_steps(configuration: Configuration) -> tuple[str, ...]:
    """What tells apart the steps that may run code which is not raysearch's own, and so may fail."""
    steps = leaves(configuration.augment)
    return tuple(repr(step) for step in steps if isinstance(step, Custom | Transform | Corrupt))


@contextmanager
def _failing(what: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{what}: {describe_error(error).rstrip('.')}. {advice}".strip()) from error
