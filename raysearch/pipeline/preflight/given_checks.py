"""What to refuse of the models that a run is given, and what to warn of."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import PurePath

import torch

from raysearch.data import Dataset
from raysearch.data.classes import plain
from raysearch.data.index import some
from raysearch.errors import InputError
from raysearch.measure.context import RunContext, Views
from raysearch.models.weights import loading_notes, read_weights_file
from raysearch.spec import ORIGINAL, Spec
from raysearch.spec.recipe import Model
from raysearch.store.description import Description, leading, private_file, read_seen_images
from raysearch.store.folder import split_options
from raysearch.store.manifest import Manifest
from raysearch.tasks.runtime import Doubts


def check_weights_files(spec: Spec) -> None:
    """Before the data is read, which can take minutes."""
    for model in spec.finished_models.values():
        if model.weights:
            read_weights_file(model.weights)


def check_normalisation(spec: Spec) -> None:
    """Refuse a given model whose `mean` and `std` cannot be known."""
    if not spec.conventions.checks_given_models:
        return
    for name, model in spec.finished_models.items():
        if _lacks_normalisation(spec, model):
            raise InputError(
                f"How `{name}` wants its pixels normalised is unknown. Give the `mean` and `std` that it was "
                "trained with, or --mean and --std: 0 and 1 if it takes pixels from 0 to 1."
            )


def _lacks_normalisation(spec: Spec, model: Model) -> bool:
    """A library's models have a customary normalisation, and some tasks' models bring their own."""
    has_custom = model.is_from_library or spec.task_spec.models_preprocess
    return bool(model.weights and not model.mean and not has_custom)


def check_original(spec: Spec, data: Dataset, descriptions: Mapping[str, Description]) -> None:
    """Training goes on in the original's own outputs, so the data's classes cannot be in another order."""
    if not spec.has_original or ORIGINAL not in descriptions:
        return
    classes = descriptions[ORIGINAL].classes
    if list(map(plain, classes)) != list(map(plain, data.classes)):
        raise InputError(
            f"{spec.model.weights} has the classes {some(classes, 20)}, in that order. Remove "
            "data.classes, which gives others."
        )


def check_new_models(context: RunContext, manifest: Manifest, earlier: Manifest | None) -> None:
    """Try how each given model is fed, unless an earlier run here has done so on the same data."""
    if not context.spec.conventions.checks_given_models:
        return
    known: Collection[str] = ()
    if earlier and _feeds_alike(earlier, manifest):
        known = earlier.references.values()
    for name, key in manifest.references.items():
        if key not in known:
            with torch.random.fork_rng(devices=[]):
                _check_inputs(context, name)


def _feeds_alike(earlier: Manifest, manifest: Manifest) -> bool:
    has_same_data = earlier.data.fingerprints == manifest.data.fingerprints
    return has_same_data and earlier.conventions == manifest.conventions


def _check_inputs(context: RunContext, name: str) -> None:
    """Only what neither the model's files nor a setting has told is in doubt."""
    spec = context.spec
    model = spec.finished_models[name]
    taken = context.interfaces[name].input
    is_published = model.is_from_library and not model.weights
    if name in context.descriptions or (is_published and spec.data.source in spec.task_spec.built_in_data):
        return
    is_order_set = spec.data.classes is not None and leading(spec, context.descriptions) is None
    is_normalisation_known = taken.normalisation is not None
    if model.weights:  # A library's normalisation is only a guess for a user's own weights.
        is_normalisation_known = bool(model.mean)
    doubts = Doubts(
        order=not is_order_set and not context.named_outputs(name),
        normalisation=not is_normalisation_known,
        channels=taken.bgr is None,
    )
    if any(doubts):
        data = context.views.get(name, Views()).clean or context.data
        load = partial(context.reference, name)
        context.task.check_inputs(name, load, data.split(spec.used_splits[0]), data, doubts)


def model_warnings(context: RunContext) -> Iterator[str]:
    """Where a given model may have seen the images, or gets other pixels than it was trained on."""
    spec = context.spec
    descriptions = context.descriptions
    for name in sorted(descriptions.keys() - read_seen_images(spec, descriptions).keys()):
        path, _ = split_options(private_file(str(spec.finished_models[name].path)))
        file = PurePath(path).name
        yield (
            f"The private file of `{name}`, {file}, is not beside it. So it is unknown which images that "
            "model has seen, and any of them here would flatter it."
        )
    for name, model in spec.references.items():
        if model.is_onnx and spec.final.attacks:
            yield f"`{name}` is not attacked: attacks need a gradient, which an ONNX file does not give."
    for model in spec.finished_models.values():
        yield from loading_notes(model)
    if not spec.task_spec.models_preprocess:
        yield from _pixel_warnings(context)


def _pixel_warnings(context: RunContext) -> Iterator[str]:
    spec = context.spec
    for name, model in spec.finished_models.items():
        if _lacks_normalisation(spec, model):  # Only a run that does not check them gets this far.
            given = "pixels from 0 to 1, unchanged" if model.function else "images normalised by this data's"
            yield f"`{name}` has no `mean` and `std`, so it gets {given}. Set them if that is wrong."
        size = context.interfaces[name].input.size
        data = context.views.get(name, Views()).clean or context.data
        if size and min(size) > min(data.shape[1:]):
            yield (
                f"`{name}` was trained at {size[0]} px, so it gets the data's {data.shape[1]} px images "
                "resized to that. For its published figures, make `data.image_size` the same."
            )
