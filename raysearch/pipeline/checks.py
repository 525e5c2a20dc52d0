"""Settings that are valid in themselves, but do not suit the images."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import torch
from torch import nn

from raysearch.corruptions.generate import MIN_SIDE
from raysearch.data import Dataset
from raysearch.errors import InputError
from raysearch.models.classifier import Classifier, Shape
from raysearch.spec import Spec
from raysearch.spec.augment import Patch, leaves
from raysearch.spec.widths import pixels
from raysearch.training.trainer import make_model

SEEN_ENOUGH = 0.98
"""Convolutions without padding often lose an image's last row, which is no cause for a warning."""


def checked(spec: Spec, data: Dataset, *, build: bool = True) -> Dataset:
    """The data with the warnings that the spec adds. `build` tries the model too, without its weights."""
    _check_corruptions(spec, data.shape)
    _check_devices(spec, data)
    warnings = [*_wide_patches(spec, data.shape), *(_unseen_pixels(spec, data) if build else ())]
    return replace(data, warnings=(*data.warnings, *warnings))


def _check_corruptions(spec: Spec, shape: Shape) -> None:
    final = spec.final.corruptions
    is_generated = final and final.source in ("auto", "generated")
    stages = {"selection": spec.selection.scored_corruptions, "final": final if is_generated else None}
    for stage, settings in stages.items():
        if settings and min(shape[1:]) < MIN_SIDE and any(":" not in name for name in settings.names):
            remedy = "set final.corruptions: null" if stage == "final" else "select without them"
            raise InputError(
                f"{stage}.corruptions need images of at least {MIN_SIDE} px a side, and these are "
                f"{shape[1]}×{shape[2]}. Set data.image_size: {MIN_SIDE}, or {remedy}."
            )


def _check_devices(spec: Spec, data: Dataset) -> None:
    if spec.most_devices > 1 and len(data.train) < 2 * spec.most_devices:
        raise InputError(
            f"train.devices is {spec.most_devices}, and {len(data.train)} training images are too few."
        )


def _wide_patches(spec: Spec, shape: Shape) -> Iterator[str]:
    """A patch's centre lies in the image, so one of twice its side covers it wherever it falls."""
    for family, space in spec.spaces.items():
        examples = space.examples()
        widths = [
            step.values["width"]
            for each in examples
            for step in leaves(each.augment)
            if isinstance(step, Patch)
        ]
        widths += [each.train.adversarial.width for each in examples if each.train.adversarial]
        in_pixels = {pixels(width, min(shape[1:])) for width in widths if width}
        if wide := sorted(width for width in in_pixels if width >= 2 * max(shape[1:])):
            named = f"{wide[0]} to {wide[-1]}" if len(wide) > 1 else wide[0]
            yield (
                f"In {family}, a patch of width {named} covers the whole {shape[1]}×{shape[2]} image "
                "wherever it falls. A width can also be a share of the image, such as 50%."
            )


def _unseen_pixels(spec: Spec, data: Dataset) -> Iterator[str]:
    if spec.model.name or spec.is_audit:
        return
    with torch.random.fork_rng(devices=[]):
        model = make_model(spec.model, spec.examples[0], data, download=False)
        if not isinstance(model, Classifier):
            return
        network, (height, width) = model.body.eval(), data.shape[1:]
        rows, columns = (_seen(network, data.shape, axis) for axis in (1, 2))
    if rows * columns < SEEN_ENOUGH * height * width:
        yield (
            f"Model {spec.model} sees only {rows * columns:,} of each image's {height * width:,} pixels: "
            f"the top left {rows}×{columns} of {height}×{width}. "
            "Set data.image_size to a multiple of its patch size or stride."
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
