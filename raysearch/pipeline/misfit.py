"""Signs that a classifier without a description wants other pixels, or another order of classes."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.stats import binomtest
from torch import nn

from raysearch.data import Dataset, Split
from raysearch.data.index import some
from raysearch.errors import InputError
from raysearch.evaluation.context import RunContext
from raysearch.evaluation.scoring import chunk_size
from raysearch.models.classifier import Classifier
from raysearch.pipeline.descriptions import leading
from raysearch.spec.data import BUILT_IN_DATA
from raysearch.training.classification import predict

Answers = NDArray[np.int64]

FEWEST_IMAGES, IMAGES_PER_CLASS, MOST_IMAGES = 256, 16, 2000
NORMALISATION_IMAGES = 96
SIGNIFICANCE = 0.005

USUAL_NORMALISATIONS = (
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet's
    ((0.5,), (0.5,)),
    ((0.0,), (1.0,)),
    ((0.0,), (1 / 255,)),
)


def check_fit(context: RunContext, name: str) -> None:
    """Try one of the `finished_models` on some images. Raises `InputError` if it is clearly fed wrongly."""
    spec, data, model = context.spec, context.data, context.spec.finished_models[name]
    is_published = model.pretrained and not model.weights
    if name in context.descriptions or (is_published and spec.data.source in BUILT_IN_DATA):
        return
    has_order = spec.data.classes is not None and not leading(spec, context.descriptions)
    has_normalisation = bool(model.mean) or is_published
    if has_order and has_normalisation:
        return
    split = data.test if spec.is_audit else data.train
    count = min(max(IMAGES_PER_CLASS * len(data.classes), FEWEST_IMAGES), MOST_IMAGES)
    module, labels = context.reference(name), split.labels[:count]
    try:
        answers = _answers(module, split, data, count)
    except Exception:  # The rehearsal says what is wrong with it.
        return
    if not has_order:
        _check_order(name, data.classes, labels, answers)
    if not has_normalisation:
        few = slice(NORMALISATION_IMAGES)
        _check_normalisation(name, module, split, data, labels[few], answers[few])


def _check_order(name: str, classes: tuple[str, ...], labels: Answers, answers: Answers) -> None:
    count = len(classes)
    alphabetical = np.array(sorted(range(count), key=classes.__getitem__))
    # An order that is fitted to the images must prove itself on others: each half on the other.
    half = np.zeros(len(labels), bool)
    half[np.argsort(labels, kind="stable")[::2]] = True
    fitted = [_best_order(labels[part], answers[part], count)[answers] for part in (~half, half)]
    if _is_clearly_better(alphabetical[answers], answers, labels, count):
        order, setting = alphabetical, "alphabetical"
    elif _is_clearly_better(np.where(half, *fitted), answers, labels, count):
        order = _best_order(labels, answers, count)
        setting = f"[{some([repr(classes[at]) for at in order], 100)}]"
    else:
        return
    raise InputError(
        f"The outputs of `{name}` fit the classes in another order: {some([classes[at] for at in order])}. "
        f"Of {len(labels):,} images, {np.mean(order[answers] == labels):.0%} are then right, against "
        f"{np.mean(answers == labels):.0%}. If that is its order, set data.classes: {setting}. If not, list "
        "its own there."
    )


def _best_order(labels: Answers, answers: Answers, count: int) -> Answers:
    """The class of each output. Where the images cannot tell, it stays as it is."""
    agreement = np.eye(count) / 2
    np.add.at(agreement, (answers, labels), 1)
    order: Answers = linear_sum_assignment(agreement, maximize=True)[1]
    return order


def _check_normalisation(
    name: str, module: nn.Module, split: Split, data: Dataset, labels: Answers, answers: Answers
) -> None:
    if not _is_clearly_better(labels, answers, labels, len(data.classes)):  # Nothing could be.
        return
    tried = _under_each_normalisation(module, split, data, len(labels))
    mean, std, best = max(tried, key=lambda each: np.sum(each[2] == labels), default=((), (), answers))
    if _is_clearly_better(best, answers, labels, len(data.classes)):
        means, deviations = (",".join(f"{value:.4g}" for value in own) for own in (mean, std))
        raise InputError(
            f"`{name}` seems to want another normalisation. Of {len(labels):,} images it gets "
            f"{np.mean(answers == labels):.0%} right, and {np.mean(best == labels):.0%} with the mean "
            f"{means} and the std {deviations}. Give the `mean` and `std` that it was trained with, or "
            "--mean and --std."
        )


def _under_each_normalisation(
    module: nn.Module, split: Split, data: Dataset, count: int
) -> Iterator[tuple[tuple[float, ...], tuple[float, ...], Answers]]:
    network = module.network if isinstance(module, Classifier) else module
    for mean, std in (*USUAL_NORMALISATIONS, (data.mean, data.std)):
        for channels in dict.fromkeys([len(mean), 3]):
            with suppress(RuntimeError, AssertionError):  # The network takes another number of channels.
                means = mean * (channels // len(mean))
                yield mean, std, _answers(Classifier(network, means, std), split, data, count)
                break


def _is_clearly_better(other: Answers, answers: Answers, labels: Answers, classes: int) -> bool:
    """Whether `other` is at least halfway from guessing to perfect, and mends far more than it breaks."""
    right, was_right = other == labels, answers == labels
    mended, broken = int(np.sum(right & ~was_right)), int(np.sum(was_right & ~right))
    if right.mean() < (1 + 1 / classes) / 2 or mended - broken < max(np.sum(~was_right) / 4, 1):
        return False
    return bool(binomtest(mended, mended + broken, alternative="greater").pvalue < SIGNIFICANCE)


@torch.no_grad()
def _answers(module: nn.Module, split: Split, data: Dataset, count: int) -> Answers:
    """On the CPU, since the driver must leave the GPUs to the workers."""
    batches = split.batches(chunk_size(data.shape), "cpu", stop=count)
    found = [predict(module.eval(), (images / 255).contiguous()) for images, _ in batches]
    return torch.cat(found).clamp_min(0).numpy()
