"""Each kind of work that a run will do, once and on the CPU, so that what fails does so before training."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from raysearch.attacks.modes import attack_mode
from raysearch.data import Dataset, ResidentSplit
from raysearch.errors import InputError
from raysearch.evaluation.context import RunContext
from raysearch.evaluation.loading import trained_model
from raysearch.evaluation.scoring import chunk_size, corrupted, pixels
from raysearch.spec import Configuration, Spec, code
from raysearch.spec.augment import Custom, Transform, leaves
from raysearch.spec.consistency import split_at_loss
from raysearch.spec.recipe import Model
from raysearch.training.checkpoint import to_bytes
from raysearch.training.hardware import Hardware, describe_error
from raysearch.training.initialize import HEAD_IMAGES
from raysearch.training.layout import place, place_reference
from raysearch.training.tasks import task_named
from raysearch.training.trainer import Trainer, make_augmenter
from raysearch.training.trial import VALIDATION_BATCH

CPU = torch.device("cpu")
STEP_PIXELS = 2**20
"""A rehearsed training step has at most this many: 1,024 images at 32 px, or 16 at 224 px."""


@code.no_exit()
def rehearse(context: RunContext) -> int:
    """Raises `InputError` on what fails. Returns the bytes of one set of weights."""
    with torch.random.fork_rng(devices=[]):
        return (_rehearse_detector if context.spec.task == "detection" else _rehearse_classifier)(context)


def _rehearse_detector(context: RunContext) -> int:
    """References were tried as they were loaded."""
    spec, data = context.spec, context.data
    if spec.is_audit:
        return 0
    try_augmentations(spec, data)
    with _failing(f"model {spec.model} fails in a training step on 2 images"):
        trainer = Trainer(spec.model, spec.examples[0], 0, data, Hardware(CPU, torch.get_num_threads()))
        images, targets = next(data.train.batches(2, CPU, stop=2))
        trainer.step([pixels(images)], targets, lr=0.0)
    with _failing(f"The weights of model {spec.model} cannot be saved and loaded again"):
        trained_model(spec.model, spec.train, context.facts, weights := to_bytes(trainer.model.state_dict()))
    return len(weights)


def _rehearse_classifier(context: RunContext) -> int:
    spec, data = context.spec, context.data
    images, labels = next(data.train.batches(2, CPU, stop=2))
    two = replace(data, train=ResidentSplit.of(images.numpy(), labels.numpy()))
    sizes, weight_bytes = scoring_sizes(spec, data), 0
    is_attacked = bool(spec.final.attacks)
    try_augmentations(spec, two)
    for number, (configuration, batch) in enumerate(_kinds_of_training(spec, data)):
        model = _try_training(spec.model, configuration, two, batch)
        with _failing(f"The weights of model {spec.model} cannot be saved and loaded again"):
            weight_bytes = max(weight_bytes, sum(each.nbytes for each in model.state_dict().values()))
            if spec.model.name or number:
                continue
            model = trained_model(
                spec.model, configuration.train, context.facts, to_bytes(model.state_dict())
            )
        # Only the user's own code can depend on the size of a batch.
        own_sizes = sizes if spec.model.function else [min(sizes[0], 2)]
        model = place(model, spec.model, data.shape, CPU)
        _try_scoring(model, f"model {spec.model}", images, len(data.classes), own_sizes)
        if _needs_gradients(spec):
            _try_gradient(model, f"model {spec.model}", images)
    for name, source in spec.references.items():
        if source.function or source.file:
            reference = place_reference(context.reference(name), source, CPU)
            _try_scoring(reference, f"reference {name}", images, len(data.classes), [sizes[0], sizes[-1]])
            if is_attacked:
                _try_gradient(reference, f"reference {name}", images)
    return weight_bytes


def try_augmentations(spec: Spec, data: Dataset) -> None:
    """Put two images through each step that is not raysearch's own."""
    images, _ = next(data.train.batches(2, CPU, stop=2))
    examples = {_outside_steps(each): each for each in reversed(spec.examples) if _outside_steps(each)}
    for example in examples.values():
        with _failing(f"{example.settings['augment']} fails on two images"):
            make_augmenter(example, data)(images, torch.Generator())


def try_own_corruptions(spec: Spec, data: Dataset) -> None:
    advice = "It is called as function(images, severity=..., generator=...)."
    for name in set(spec.corruption_names) & set(spec.functions):
        with _failing(f"`{name}` fails on two images", advice):
            next(corrupted(data.train.batches(2, CPU, stop=2), name, 1, task_named(spec.task)))


def scoring_sizes(spec: Spec, data: Dataset) -> list[int]:
    """The sizes of the batches that a model will score, in order. 1 and 3 stand for those of attacks."""
    selection, final, chunk = spec.selection, spec.final, chunk_size(data.shape)
    chosen, test = len(data.split(selection.split)), len(data.test)
    counts = [chosen, test]
    if selection.scored_corruptions:
        counts.append(min(selection.scored_corruptions.images, chosen))
    if final.corruptions:
        counts.append(min(final.corruptions.images or test, test))
    for own in data.shifted.values():
        counts += [own.validation, len(own.images) - own.validation * (selection.metric == "shifted")]
    passes = [(count, chunk) for count in counts]
    if spec.search.early_stopping:
        passes.append((len(data.validation), VALIDATION_BATCH))
    fitted = (each.train for each in spec.examples if each.train.head == "fitted")
    passes += [(min(len(data.train), HEAD_IMAGES), train.pass_size) for train in fitted]
    sizes = {size for count, batch in passes for size in (min(count, batch), count % batch)}
    if final.attacks or final.analyses or selection.metric == "pgd":  # An attack drops each image it breaks.
        sizes |= {1, 3}
    return sorted(sizes - {0})


def _needs_gradients(spec: Spec) -> bool:
    analyses = spec.final.analyses.names if spec.final.analyses else ()
    return bool(spec.final.attacks) or spec.selection.metric == "pgd" or "gradient_spectrum" in analyses


def _kinds_of_training(spec: Spec, data: Dataset) -> Iterator[tuple[Configuration, int]]:
    """One configuration, with its batch size, for each way in which the network will be driven."""
    seen = set()
    for example in spec.examples:
        train = example.train
        batch, passes = min(train.batch_size, len(data.train)) // train.devices, train.accumulate
        most = max(STEP_PIXELS // (data.shape[1] * data.shape[2]), 2) if spec.model.function else 2
        if batch > most:  # A power of two suits networks that divide their batch.
            batch, passes = min(max(batch // passes, 2), 2 ** (most.bit_length() - 1)), 1
        has_views = bool(split_at_loss(example.augment, train.consistency)[2])
        adversarial = train.adversarial and train.adversarial.model_copy(update={"steps": 1})
        network = (train.dropblock < 1, train.balance and train.balance.threat_model, train.head)
        loss = (adversarial and adversarial.objective, has_views, train.optimizer, train.precision)
        if (kind := network if spec.model.name else (*network, *loss, batch, passes)) not in seen:
            seen.add(kind)
            short = train.model_copy(
                update={"adversarial": adversarial, "accumulate": passes, "augment_from": 0, "devices": 1}
            )
            yield Configuration(augment=example.augment, train=short), batch


def _try_training(source: Model, configuration: Configuration, two: Dataset, batch: int) -> nn.Module:
    """One optimiser step, on a batch of copies of two augmented images."""
    hardware = Hardware(CPU, torch.get_num_threads())
    is_mixed = hardware.dtype(configuration.train.precision) != torch.float32 and not source.name
    advice = "If mixed precision is the cause, set `train.precision: float32`." if is_mixed else ""
    with _failing(f"model {source} fails in a training step on {batch} images", advice):
        trainer = Trainer(source, configuration, 0, two, hardware)
        views, labels = next(trainer.batches())
        views = [_copies(view, batch).contiguous(memory_format=torch.channels_last) for view in views]
        if source.name:  # Our own networks suit every loss and optimiser. Only the images are new to them.
            trainer.model(views[0]).sum().backward()
        else:
            trainer.step(views, _copies(labels, batch), lr=0.0)
    model: nn.Module = trainer.model
    return model


@torch.no_grad()
def _try_scoring(model: nn.Module, name: str, images: Tensor, classes: int, sizes: list[int]) -> None:
    for size in sizes:
        batch = f"a batch of {size:,}, which the run will score"
        advice = "`.squeeze()` without a dimension also drops a batch of one; use `.flatten(1)`." * (
            size == 1
        )
        with _failing(f"{name} fails on {batch}", advice):
            shape = tuple(model(pixels(_copies(images, size))).shape)
        if shape != (size, classes):
            raise InputError(f"{name} gives logits of shape {shape} for {batch}. {advice}".strip())


def _try_gradient(model: nn.Module, name: str, images: Tensor) -> None:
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


def _copies(batch: Tensor, size: int) -> Tensor:
    return batch[torch.arange(size) % len(batch)]


def _outside_steps(configuration: Configuration) -> tuple[str, ...]:
    """What tells apart the steps that are not raysearch's own, and so may fail."""
    steps = leaves(configuration.augment)
    return tuple(repr(step) for step in steps if isinstance(step, Custom | Transform))


@contextmanager
def _failing(what: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{what}: {describe_error(error).rstrip('.')}. {advice}".strip()) from error
