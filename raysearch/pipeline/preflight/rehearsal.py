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
from raysearch.spec.recipe import HEAD_IMAGES
from raysearch.store.folder import Folder
from raysearch.tasks.runtime import task_runtime
from raysearch.training.checkpoint import to_bytes
from raysearch.training.trainer import Trainer, make_augmenter
from raysearch.training.trial import VALIDATION_BATCH

CPU = torch.device("cpu")
STEP_PIXELS = 2**20
"""A rehearsed training step has at most this many: 1,024 images at 32 px, or 16 at 224 px."""
CHECKPOINTS_AT_ONCE = 16


SCORE_BYTES = 32 * 1024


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
    spec, data, source = context.spec, context.data, examples[0].model
    weight_bytes = 0
    for number, (configuration, batch) in enumerate(_kinds_of_training(examples, data)):
        model = _try_training(configuration, data, batch)
        with _failing(f"The weights of model {source} cannot be saved and loaded again"):
            weight_bytes = max(weight_bytes, sum(each.nbytes for each in model.state_dict().values()))
            if source.name or number:
                continue
            model = context.task.load_trained(configuration, context.facts, [to_bytes(model.state_dict())])
        sizes = scoring_sizes(spec, data)
        if not source.function:  # Only the user's own code can depend on the size of a batch.
            sizes = [min(sizes[0], 2)]
        model = context.task.place(model, source, data.shape, CPU)
        _try_scoring(model, f"model {source}", data, sizes)
        if needs_gradients(spec):
            _try_gradient(model, f"model {source}", data)
    return weight_bytes


def _rehearse_references(context: RunContext) -> None:
    """Those that are the user's own code. A library's were tried as they were loaded."""
    spec, data = context.spec, context.data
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
    examples = {_outside_steps(each): each for each in reversed(spec.examples) if _outside_steps(each)}
    for example in examples.values():
        with _failing(f"{example.settings['augment']} fails on two images"):
            make_augmenter(example, data)(images, torch.Generator())


def try_own_corruptions(spec: Spec, data: Dataset) -> None:
    advice = "It is called as function(images, severity=..., generator=...)."
    for name in own_functions(spec.corruption_names):
        with _failing(f"`{name}` fails on two images", advice):
            next(corrupted(data.train.batches(2, CPU, stop=2), name, 1, task_runtime(spec.task)))


def scoring_sizes(spec: Spec, data: Dataset) -> list[int]:
    """The sizes of the batches that a model will score, in order. 1 and 3 stand for those of attacks."""
    selection, final, chunk = spec.selection, spec.final, task_runtime(data.task).chunk_size(data.shape)
    chosen, test = len(data.split(selection.split)), len(data.test)
    counts = [chosen, test]
    if selection.scored_corruptions:
        counts.append(min(selection.scored_corruptions.images, chosen))
    if final.corruptions:
        counts.append(min(final.corruptions.images or test, test))
    for own in data.shifted.values():
        tested = len(own.images) - own.validation if selection.metric == "shifted" else len(own.images)
        counts += [own.validation, tested]
    passes = [(count, chunk) for count in counts]
    if spec.search.early_stopping:
        passes.append((len(data.validation), VALIDATION_BATCH))
    fitted = (each.train for each in spec.examples if each.train.head == "fitted")
    passes += [(min(len(data.train), HEAD_IMAGES), train.pass_size) for train in fitted]
    sizes = {size for count, batch in passes for size in (min(count, batch), count % batch)}
    if final.attacks or final.analyses or selection.metric == "pgd":  # An attack drops each image it breaks.
        sizes |= {1, 3}
    if any(stage and stage.spread for stage in (selection.corruptions, final.corruptions)):
        sizes |= {1, 3}  # A cell's images may come in two runs.
    return sorted(sizes - {0})


def needs_gradients(spec: Spec) -> bool:
    analyses = spec.final.analyses.names if spec.final.analyses else ()
    return bool(spec.final.attacks) or spec.selection.metric == "pgd" or "gradient_spectrum" in analyses


def _kinds_of_training(examples: list[Configuration], data: Dataset) -> Iterator[tuple[Configuration, int]]:
    """One configuration, with its batch size, for each way in which the network will be driven."""
    seen = set()
    for example in examples:
        train = example.train
        batch, passes = min(train.batch_size, len(data.train)) // train.devices, train.accumulate
        most = max(STEP_PIXELS // (data.shape[1] * data.shape[2]), 2) if example.model.function else 2
        if batch > most:  # A power of two suits networks that divide their batch.
            batch, passes = min(max(batch // passes, 2), 2 ** (most.bit_length() - 1)), 1
        has_views = bool(split_at_loss(example.augment, train.consistency)[2])
        adversarial = train.adversarial and train.adversarial.model_copy(update={"steps": 1})
        network = (
            train.dropblock < 1,
            train.balance and train.balance.threat_model,
            train.head,
            train.loss,
            train.freeze,
            train.feature_loss > 0,
        )
        loss = (adversarial and adversarial.objective, has_views, train.optimizer, train.precision)
        if (kind := network if _is_all_built_in(example) else (*network, *loss, batch, passes)) not in seen:
            seen.add(kind)
            yield (
                example.with_train(adversarial=adversarial, accumulate=passes, augment_from=0, devices=1),
                batch,
            )


def _is_all_built_in(configuration: Configuration) -> bool:
    """raysearch's own networks suit all its losses and optimisers. Only the images are new to them."""
    return bool(configuration.model.name) and not configuration.train.own_loss


def _try_training(configuration: Configuration, data: Dataset, batch: int) -> nn.Module:
    """One optimiser step, on a batch of copies of two augmented images."""
    source, train = configuration.model, configuration.train
    hardware = Hardware(CPU, torch.get_num_threads())
    name, advice = f"model {source}", ""
    if train.own_loss:
        name, advice = f"{name} with `{train.own_loss}`", "The loss is called as function(logits, labels)."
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
    task, (images, _) = task_runtime(data.task), next(data.train.batches(2, CPU, stop=2))
    for size in sizes:
        batch, advice = f"a batch of {size:,}, which the run will score", ""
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
    return [batch[row] for row in rows] if isinstance(batch, list) else batch[rows]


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


def disk_needed(trials: int, weight_bytes: int) -> int:
    """Every trial's weights, and checkpoints in flight: weights, up to two optimiser states, and a draft."""
    return trials * (weight_bytes + SCORE_BYTES) + min(trials, CHECKPOINTS_AT_ONCE) * 4 * weight_bytes


def check_room(folder: Folder, needed: int) -> None:
    free = folder.make_room(needed)
    if free is not None and free < needed:
        raise InputError(
            f"The run needs about {needed / 1e9:.2f} GB and {folder} has {free / 1e9:.2f} GB free. "
            "Make room, or choose another `--out`."
        )
