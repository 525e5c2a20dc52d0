"""Signs that a classifier does not fit the data: in the order of its classes, its pixels or its stride."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import bdtrc
from torch import nn

from raysearch.data import Dataset, Split
from raysearch.data.index import some
from raysearch.errors import InputError
from raysearch.models.classifier import Classifier, Normalize, Shape
from raysearch.spec.recipe import Model
from raysearch.tasks.classification.scoring import predict
from raysearch.tasks.runtime import Doubts, task_runtime

Classes = NDArray[np.int64]

FEWEST_IMAGES = 256
IMAGES_PER_CLASS = 16
MOST_IMAGES = 2000
NORMALISATION_IMAGES = 96
SIGNIFICANCE = 0.005
LEAST_BGR_GAIN = 0.15
"""In accuracy. A model that merely leans on one channel can gain a little when another takes its place."""

USUAL_NORMALISATIONS = (
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet's
    ((0.5,), (0.5,)),
    ((0.0,), (1.0,)),
    ((0.0,), (1 / 255,)),
)
CAFFE_NORMALISATION = ((123.68 / 255, 116.779 / 255, 103.939 / 255), (1 / 255,))
"""Of Keras's `caffe` mode, which takes blue first."""
SEEN_ENOUGH = 0.98
"""Convolutions without padding often lose an image's last row, which is no cause for a warning."""


def check_inputs(name: str, module: nn.Module, split: Split, data: Dataset, doubts: Doubts) -> None:
    """Try a given model on some images. Raises `InputError` if it is clearly fed wrongly."""
    count = min(max(IMAGES_PER_CLASS * len(data.classes), FEWEST_IMAGES), MOST_IMAGES)
    if not doubts.order:
        count = NORMALISATION_IMAGES
    labels = split.labels[:count]
    try:
        answers = _answers(module, split, data, count)
    except Exception:  # The rehearsal says what is wrong with it.
        return
    few = slice(NORMALISATION_IMAGES)
    # Swapped colours can look like swapped classes, so both are named where both fit.
    findings = [
        _other_order(name, data.classes, labels, answers) if doubts.order else None,
        _other_colours(name, module, split, data, doubts, labels[few], answers[few]),
    ]
    if any(findings):
        raise InputError(" Or else: ".join(filter(None, findings)))


def _other_order(name: str, classes: tuple[str, ...], labels: Classes, answers: Classes) -> str | None:
    count = len(classes)
    alphabetical = np.array(sorted(range(count), key=classes.__getitem__))
    # An order that is fitted to the images must prove itself on others: each half on the other.
    half = np.zeros(len(labels), bool)
    half[np.argsort(labels, kind="stable")[::2]] = True
    fitted = [_best_order(labels[part], answers[part], count)[answers] for part in (~half, half)]
    if _is_clearly_better(alphabetical[answers], answers, labels, count):
        order = alphabetical
        setting = "alphabetical"
    elif _is_clearly_better(np.where(half, *fitted), answers, labels, count):
        order = _best_order(labels, answers, count)
        setting = f"[{some([repr(classes[at]) for at in order], 100)}]"
    else:
        return None
    return (
        f"The outputs of `{name}` fit the classes in another order: {some([classes[at] for at in order])}. "
        f"Of {len(labels):,} images, {np.mean(order[answers] == labels):.0%} are then right, against "
        f"{np.mean(answers == labels):.0%}. If that is its order, set data.classes: {setting}. If not, list "
        "its own there."
    )


def _best_order(labels: Classes, answers: Classes, count: int) -> Classes:
    """The class of each output. Where the images cannot tell, it stays as it is."""
    from scipy.optimize import linear_sum_assignment  # Slow to import, and every worker loads this file.

    agreement = np.eye(count) / 2
    np.add.at(agreement, (answers, labels), 1)
    order: Classes = linear_sum_assignment(agreement, maximize=True)[1]
    return order


class _Colours(NamedTuple):
    """One way to feed a network. Without a `mean`, it keeps the normalisation that it has."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool


def _other_colours(
    name: str,
    module: nn.Module,
    split: Split,
    data: Dataset,
    doubts: Doubts,
    labels: Classes,
    answers: Classes,
) -> str | None:
    classes = len(data.classes)
    if not _is_clearly_better(labels, answers, labels, classes):  # Nothing could be.
        return None
    tried = {}
    for colours in _plausible_colours(data, doubts):
        # A network may take another number of channels.
        with suppress(RuntimeError, AssertionError), _fed(module, colours) as fed:
            tried[colours] = _answers(fed, split, data, len(labels))
    if not tried:
        return None
    best = max(tried, key=lambda colours: np.sum(tried[colours] == labels))
    if not _is_clearly_better(tried[best], answers, labels, classes):
        return None
    if not best.mean and np.mean(tried[best] == labels) - np.mean(answers == labels) < LEAST_BGR_GAIN:
        return None

    wants = []
    settings = []
    advice = []
    if best.mean:
        mean, std = (",".join(f"{value:.4g}" for value in values) for values in (best.mean, best.std))
        wants.append("another normalisation")
        settings.append(f"the mean {mean} and the std {std}")
        advice.append("Give the `mean` and `std` that it was trained with, or --mean and --std.")
    if best.bgr:
        wants.append("blue first")
        settings.append("its channels in the order BGR")
        advice.append("Set `bgr: true` on the model, or pass --bgr.")
    return (
        f"`{name}` seems to want {' and '.join(wants)}. Of {len(labels):,} images it gets "
        f"{np.mean(answers == labels):.0%} right, and {np.mean(tried[best] == labels):.0%} with "
        f"{', and '.join(settings)}. {' '.join(advice)}"
    )


def _plausible_colours(data: Dataset, doubts: Doubts) -> Iterator[_Colours]:
    """The smallest changes first, since of several that fit equally the first is named."""
    tries_bgr = doubts.channels and data.shape[0] == 3
    if tries_bgr:
        yield _Colours((), (), bgr=True)
    if doubts.normalisation:
        for mean, std in (*USUAL_NORMALISATIONS, (data.mean, data.std)):
            yield _Colours(mean, std, bgr=False)
        for mean, std in (*USUAL_NORMALISATIONS, CAFFE_NORMALISATION) if tries_bgr else ():
            yield _Colours(mean, std, bgr=True)


@contextmanager
def _fed(module: nn.Module, colours: _Colours) -> Iterator[nn.Module]:
    """The model with these in place of its own, for a while."""
    inner = next((part for part in module.modules() if isinstance(part, Classifier)), None)
    if inner is None:
        yield Classifier(module, colours.mean or (0.0,), colours.std or (1.0,), bgr=colours.bgr)
        return
    former = inner.normalize
    mean = colours.mean or former.mean.flatten().tolist()
    std = colours.std or former.std.flatten().tolist()
    repeats = max(len(former.mean) // len(mean), 1)  # Three means repeat a grey image's channel.
    inner.body.normalize = Normalize([*mean] * repeats, std, colours.bgr or former.bgr)
    try:
        yield module
    finally:
        inner.body.normalize = former


def _is_clearly_better(other: Classes, answers: Classes, labels: Classes, classes: int) -> bool:
    """Whether `other` is at least halfway from guessing to perfect, and mends far more than it breaks."""
    right = other == labels
    was_right = answers == labels
    mended = int(np.sum(right & ~was_right))
    broken = int(np.sum(was_right & ~right))
    if right.mean() < (1 + 1 / classes) / 2 or mended - broken < max(np.sum(~was_right) / 4, 1):
        return False
    by_chance = bdtrc(mended - 1, mended + broken, 0.5)  # Of mending at least as many: a sign test.
    return bool(by_chance < SIGNIFICANCE)


@torch.no_grad()
def _answers(module: nn.Module, split: Split, data: Dataset, count: int) -> Classes:
    """On the CPU, since the driver must leave the GPUs to the workers."""
    batches = split.batches(task_runtime(data.task).chunk_size(data.shape), "cpu", stop=count)
    found = [predict(module.eval(), (images / 255).contiguous()) for images, _ in batches]
    return torch.cat(found).clamp_min(0).numpy()


def unseen_pixels(model: Classifier, source: Model, shape: Shape) -> Iterator[str]:
    """A warning if the network drops the last rows or columns of images of this shape."""
    network = model.body.eval()
    height, width = shape[1:]
    rows, columns = (_seen(network, shape, axis) for axis in (1, 2))
    if rows * columns < SEEN_ENOUGH * height * width:
        yield (
            f"Model {source} sees only {rows * columns:,} of each image's {height * width:,} pixels: "
            f"the top left {rows}×{columns} of {height}×{width}. "
            "Set its input_size, or data.image_size, to a multiple of its patch size or stride."
        )


@torch.no_grad()
def _seen(network: nn.Module, shape: Shape, axis: int) -> int:
    """How many rows or columns reach the logits. A NaN gets there even through weights that start at zero."""
    side = shape[axis]

    def ignores_from(start: int) -> bool:
        images = torch.full((2, *shape), 0.5)
        images.narrow(axis + 1, start, side - start).fill_(torch.nan)
        return not network(images).isnan().any()

    with suppress(Exception):  # A network may refuse NaN, or replace it. Then nothing is known.
        if ignores_from(side - 1):
            return bisect_left(range(side), True, key=ignores_from) or side
    return side
