"""Settings that are valid in themselves, but name nothing that exists or do not suit the images."""

import os
from collections.abc import Iterator
from dataclasses import replace

import torch

from raysearch.corruptions.catalog import SETS
from raysearch.corruptions.generate import MIN_SIDE
from raysearch.data import Dataset
from raysearch.errors import InputError
from raysearch.models.classifier import Shape
from raysearch.pipeline.preflight.given_checks import check_normalisation, check_weights_files
from raysearch.spec import Configuration, Spec, code
from raysearch.spec.augment import Patch, leaves
from raysearch.spec.corruptions import BUILT_IN_CORRUPTIONS, parts_of
from raysearch.spec.values import pixels
from raysearch.tasks.runtime import task_runtime
from raysearch.training.trainer import make_model


def check_named_things(spec: Spec) -> None:
    """Refuse data, a function, a file or a reference's name that does not exist."""
    task_runtime(spec.task).check_source(spec.data)
    if spec.code:
        code.activate(code.collect(spec.functions, spec.code), spec.code)
    for function in spec.functions:
        code.resolve(function)
        code.code_digest(function, spec.code)
    check_weights_files(spec)
    check_normalisation(spec)
    for name, model in spec.references.items():
        if model.file and not os.path.isfile(model.file):
            raise InputError(f"references.{name}: {model.file} does not exist.")
        task_runtime(spec.task).check_name(model)
    if spec.final.corruptions:
        _check_corruption_source(spec, spec.final.corruptions.source)


def _check_corruption_source(spec: Spec, source: str) -> None:
    if source == "official" and spec.data.source not in SETS:
        raise InputError(
            f"final.corruptions.source: only {', '.join(SETS)} have official corruptions. "
            "Use `generated`, or give a folder."
        )
    if source not in ("auto", "official", "generated") and not os.path.isdir(source):
        raise InputError(f"final.corruptions.source: {source} is not a folder.")


def checked(spec: Spec, data: Dataset, *, download: bool = True) -> Dataset:
    """The data, with the warnings that the spec adds, and marked with how its models are built.

    Each model is tried too, without its weights. One on the Hub is left out unless `download` allows it.
    """
    data = replace(data, has_former_models=spec.conventions.has_former_models)
    _check_size_for_corruptions(spec, data.shape)
    _check_devices(spec, data)
    warnings = list(_wide_patches(spec, data.shape))
    for example in _one_of_each_model(spec):
        is_built_in = bool(example.model.name)
        if is_built_in or (example.model.is_on_hub and not download):
            continue
        with torch.random.fork_rng(devices=[]):
            model = make_model(example, data, download=False)
            warnings += task_runtime(data.task).model_warnings(model, example.model, data.shape)
    return replace(data, warnings=(*data.warnings, *warnings))


def _one_of_each_model(spec: Spec) -> list[Configuration]:
    return list({example.model: example for example in spec.examples}.values())


def _check_size_for_corruptions(spec: Spec, shape: Shape) -> None:
    if min(shape[1:]) >= MIN_SIDE:
        return

    def refuse_built_in(names: tuple[str, ...], stage: str, remedy: str) -> None:
        if set(parts_of(names)) & set(BUILT_IN_CORRUPTIONS):
            raise InputError(
                f"{stage}.corruptions need images of at least {MIN_SIDE} px a side, and these are "
                f"{shape[1]}×{shape[2]}. Set data.image_size: {MIN_SIDE}, or {remedy}."
            )

    if spec.selection.scored_corruptions:
        refuse_built_in(spec.selection.scored_corruptions.names, "selection", "select without them")
    final = spec.final.corruptions
    if final and final.source in ("auto", "generated"):
        refuse_built_in(final.names, "final", "set final.corruptions: null")


def _check_devices(spec: Spec, data: Dataset) -> None:
    if spec.most_devices > 1 and len(data.train) < 2 * spec.most_devices:
        raise InputError(
            f"train.devices is {spec.most_devices}, and {len(data.train)} training images are too few."
        )


def _wide_patches(spec: Spec, shape: Shape) -> Iterator[str]:
    """A patch's centre lies in the image, so one of twice its side covers it wherever it falls."""
    for family, space in spec.spaces.items():
        widths = {
            pixels(width, min(shape[1:])) for example in space.examples() for width in _patch_widths(example)
        }
        too_wide = sorted(width for width in widths if width >= 2 * max(shape[1:]))
        if not too_wide:
            continue
        named = f"{too_wide[0]} to {too_wide[-1]}" if len(too_wide) > 1 else too_wide[0]
        yield (
            f"In {family}, a patch of width {named} covers the whole {shape[1]}×{shape[2]} image "
            "wherever it falls. A width can also be a share of the image, such as 50%."
        )


def _patch_widths(configuration: Configuration) -> list[int | str]:
    """Those of its steps and of Patch PGD, in pixels or as shares."""
    widths = [step.values["width"] for step in leaves(configuration.augment) if isinstance(step, Patch)]
    if configuration.train.adversarial:
        widths.append(configuration.train.adversarial.width)
    return [width for width in widths if width]
