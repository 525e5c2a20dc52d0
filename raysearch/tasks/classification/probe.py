"""A probe: a last layer that is fitted to the features of a frozen backbone."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

from raysearch.data import Dataset
from raysearch.data.batch_keys import with_derived_key
from raysearch.data.split import Batches, Split, to_float
from raysearch.errors import InputError
from raysearch.hardware import Hardware
from raysearch.models import Classifier
from raysearch.spec import Configuration
from raysearch.spec.augment import Corrupt, Custom, Transform, leaves
from raysearch.spec.corruptions import own_functions
from raysearch.spec.identity import stream_seed
from raysearch.spec.recipe import Train
from raysearch.tasks.classification.features import SharedBackbone
from raysearch.tasks.classification.head import Head
from raysearch.tasks.classification.losses import Criterion, criterion_for
from raysearch.tasks.runtime import task_runtime

PENALTIES = tuple(10 ** (-step / 2) for step in range(2, 15))
"""The weights of the L2 penalty to try, strongest first, on features whose mean square norm is 1."""
USUAL_PENALTY = 1e-4
"""Where there are no validation images to choose one."""
PATIENCE = 2
"""Weaker penalties are not tried after this many that did no better."""
ROWS_AT_ONCE = 2**15
TIMED_ROWS = 4096
USUAL_EVALUATIONS = 400
"""About how often a fit computes its loss, over all the penalties that it tries."""

Examples = tuple[Tensor, Tensor]
"""N×D features, and their labels: N classes, or N×K shares if a step mixes them."""


def fit_to_images(
    model: Classifier,
    train: Train,
    data: Dataset,
    hardware: Hardware,
    augmented: Configuration | None = None,
    seed: int = 0,
) -> float:
    """Fit the head to the training images as they are tested, and return the loss.

    With `augmented`, it is also fitted to `train.views` copies of each under that configuration's steps.
    """
    backbone = SharedBackbone(model, data.shape, len(data.classes))
    parts = [_clean(backbone, data, data.train, hardware)]
    if augmented:
        parts += [_augmented(backbone, data, hardware, augmented, seed, view) for view in range(train.views)]
    training = _gathered(itertools.chain(*parts), len(parts) * len(data.train), backbone.head)
    validation = features_of(backbone, data, data.validation, hardware) if len(data.validation) else None
    return fit_probe(backbone.head, training, validation, train)


def features_of(backbone: SharedBackbone, data: Dataset, split: Split, hardware: Hardware) -> Examples:
    return _gathered(_clean(backbone, data, split, hardware), len(split), backbone.head)


def _batches(data: Dataset, split: Split, hardware: Hardware) -> Batches:
    """Those of scoring, since features are cached batch by batch."""
    size = task_runtime(data.task).chunk_size(data.shape)
    return split.batches(size, hardware.device, workers=hardware.loaders)


def _clean(backbone: SharedBackbone, data: Dataset, split: Split, hardware: Hardware) -> Iterator[Examples]:
    for images, labels in _batches(data, split, hardware):
        yield backbone.features(to_float(images)), labels


def _augmented(
    backbone: SharedBackbone,
    data: Dataset,
    hardware: Hardware,
    configuration: Configuration,
    seed: int,
    copy_number: int,
) -> Iterator[Examples]:
    """The features and labels of one augmented copy of each training image, batch by batch."""
    augmenter = task_runtime(data.task).augmenter(configuration, data)
    settings = _settings_for_cache_key(configuration, data)
    copy_seed = stream_seed("view", seed, copy_number)
    generator = torch.Generator(backbone.head.device).manual_seed(copy_seed)
    augmenter.reseed(copy_seed)
    torch.manual_seed(copy_seed)
    for images, labels in _batches(data, data.train, hardware):
        views, labels = augmenter.labelled(images, labels, generator)
        augmented = views[0]
        if settings is not None:
            # The key lets the features be cached. It holds the whole split's fingerprint, since a batch's
            # draws follow from those of the batches before it.
            key_parts = (settings, data.train.fingerprint, copy_seed, hardware.name)
            augmented = with_derived_key(augmented, images, *key_parts)
        yield backbone.features(augmented), labels


def _settings_for_cache_key(configuration: Configuration, data: Dataset) -> str | None:
    """All the settings of its augmenter. None if a step is outside code, which may have changed."""
    for step in leaves(configuration.augment):
        if isinstance(step, Custom | Transform):
            return None
        if isinstance(step, Corrupt) and own_functions(step.names):
            return None
    train = configuration.train
    return repr((configuration.augment, train.flip, train.crop, train.consistency, data.mean))


def _gathered(batches: Iterable[Examples], rows: int, head: Head) -> Examples:
    """Into one tensor that is made first, since joining them at the end would take twice the memory."""
    features = torch.empty(rows, head.width, device=head.device)
    labels = []
    done = 0
    for batch_features, batch_labels in batches:
        features[done : done + len(batch_labels)] = batch_features
        labels.append(batch_labels)
        done += len(batch_labels)
    if any(part.ndim > 1 for part in labels):
        labels = [_as_shares(part, head.classes) for part in labels]
    return features, torch.cat(labels)


def fit_probe(head: Head, training: Examples, validation: Examples | None, train: Train) -> float:
    """Fit `head` under the penalty that gives the lowest cross-entropy on `validation`. Returns its loss.

    The training features are standardised in place.
    """
    features, labels = training
    mean = features.mean(0)
    if not mean.isfinite().all():
        raise InputError("The backbone, or the augmentation before it, returned NaN or infinity.")
    centre = mean if head.has_bias else torch.zeros_like(mean)
    scale = features.sub_(centre).norm().div(math.sqrt(len(features))).clamp_min(1e-12)
    fits = _path(features.div_(scale), labels, head.classes, head.has_bias, criterion_for(train))
    best_score = math.inf
    best_loss = math.nan
    fits_since_best = 0
    for penalty, weight, bias, loss in fits:
        weight = weight / scale
        bias = bias - weight @ centre
        if validation is None:
            score = abs(math.log(penalty / USUAL_PENALTY))
        else:
            validation_features, validation_labels = validation
            logits = functional.linear(validation_features, weight, bias)
            score = float(functional.cross_entropy(logits, validation_labels))

        if score < best_score:
            best_score = score
            best_loss = loss
            fits_since_best = 0
            head.set(weight, bias)
        else:
            fits_since_best += 1
            if fits_since_best == PATIENCE:
                break
    return best_loss


def _path(
    features: Tensor, labels: Tensor, classes: int, has_bias: bool, criterion: Criterion
) -> Iterator[tuple[float, Tensor, Tensor, float]]:
    """The weight, bias and loss under each penalty. Each fit starts from the one before."""
    weight = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=has_bias)
    chunks = list(zip(features.split(ROWS_AT_ONCE), labels.split(ROWS_AT_ONCE), strict=True))

    def losses() -> Iterator[Tensor]:
        for rows, row_labels in chunks:
            yield criterion(functional.linear(rows, weight, bias), row_labels) * (
                len(row_labels) / len(labels)
            )

    for penalty in PENALTIES:
        learnt = [weight, bias] if has_bias else [weight]
        optimizer = torch.optim.LBFGS(learnt, max_iter=200, history_size=10, line_search_fn="strong_wolfe")

        def objective(optimizer: torch.optim.LBFGS = optimizer, penalty: float = penalty) -> float:
            optimizer.zero_grad()
            total = 0.0
            for term in itertools.chain(losses(), [weight.square().sum() * (penalty / 2)]):
                term.backward()
                total += term.item()
            return total

        optimizer.step(objective)
        yield penalty, weight.detach(), bias.detach(), sum(term.item() for term in losses())


def _as_shares(labels: Tensor, classes: int) -> Tensor:
    return labels if labels.ndim > 1 else functional.one_hot(labels, classes).float()


def fit_seconds(head: Head, rows: int) -> float:
    """From the time of one loss and its gradient, on made-up features."""
    timed_rows = min(rows, TIMED_ROWS)
    features = torch.randn(timed_rows, head.width, device=head.device)
    labels = torch.arange(timed_rows, device=head.device) % head.classes
    weight = features.new_zeros(head.classes, head.width, requires_grad=True)
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        functional.cross_entropy(functional.linear(features, weight), labels).backward()
        weight.sum().item()  # Waits for a GPU.
        seconds.append(time.perf_counter() - started)
    return USUAL_EVALUATIONS * min(seconds) * rows / timed_rows
