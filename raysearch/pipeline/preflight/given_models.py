"""The models that a run is given: what identifies them, and what to warn of."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import PurePath

import torch

from raysearch.data import Dataset
from raysearch.data.classes import plain
from raysearch.data.decode import Framing
from raysearch.data.framing import IMAGENET_CROP
from raysearch.data.given import Given
from raysearch.data.index import some
from raysearch.errors import InputError
from raysearch.measure.context import RunContext
from raysearch.models import weights_digest
from raysearch.models.reference import own_preprocessing
from raysearch.models.weights import loading_notes, read_weights_file
from raysearch.pipeline.execution import own_code
from raysearch.spec import ORIGINAL, Spec
from raysearch.spec.identity import digest
from raysearch.spec.recipe import Model
from raysearch.spec.trial import for_id
from raysearch.store.description import Description, leading, private_file, read_seen_images
from raysearch.store.folder import split_options
from raysearch.store.manifest import Manifest
from raysearch.store.records import checksum
from raysearch.tasks.runtime import task_runtime


def check_weights_files(spec: Spec) -> None:
    """Before the data is read, which can take minutes."""
    for model in spec.finished_models.values():
        if model.weights:
            read_weights_file(model.weights)


def check_normalisation(spec: Spec) -> None:
    """Refuse a given model whose `mean` and `std` cannot be known."""
    for name, model in spec.finished_models.items():
        if _lacks_normalisation(spec, model) and spec.defaults > 1:
            raise InputError(
                f"How `{name}` wants its pixels normalised is unknown. Give the `mean` and `std` that it was "
                "trained with, or --mean and --std: 0 and 1 if it takes pixels from 0 to 1."
            )


def _lacks_normalisation(spec: Spec, model: Model) -> bool:
    """A library's models have a customary normalisation, and some tasks' models bring their own."""
    has_custom = model.is_from_library or spec.task_spec.models_preprocess
    return bool(model.weights and not model.mean and not has_custom)


def given_by(spec: Spec, descriptions: Mapping[str, Description]) -> Given:
    """The framing that the given models ask for, and the images that they have trained on."""
    lead = leading(spec, descriptions)
    return Given.of(spec, _framing(lead) if lead else None, read_seen_images(spec, descriptions))


def _framing(description: Description) -> Framing:
    own = description.preprocessing
    usual = Framing(*own.shape, IMAGENET_CROP, bit_depth=own.bit_depth)
    side = min(own.shape[1:])
    return (
        usual
        if own.resize == usual.shorter_side
        else replace(usual, crop_fraction=side / (own.resize or side))
    )


def check_original(spec: Spec, data: Dataset, descriptions: Mapping[str, Description]) -> None:
    """Training goes on in the original's own outputs, so the data's classes cannot be in another order."""
    own = descriptions.get(ORIGINAL) if spec.has_original else None
    if own and list(map(plain, own.classes)) != list(map(plain, data.classes)):
        raise InputError(
            f"{spec.model.weights} has the classes {some(own.classes, 20)}, in that order. Remove "
            "data.classes, which gives others."
        )


def own_framings(spec: Spec, data: Dataset, descriptions: Mapping[str, Description]) -> dict[str, Dataset]:
    """For `RunContext.framings`. Models that are framed alike share one `Dataset`."""
    given, reframed = given_by(spec, descriptions), cache(data.reframed)

    @cache
    def read_at(framing: Framing) -> Dataset:
        return task_runtime(spec.task).prepare(spec.data, audit=True, given=replace(given, framing=framing))

    cropped = {name: reframed(*own) for name, own in _own_crops(spec, data, descriptions).items()}
    return cropped | {name: read_at(own) for name, own in _own_sizes(spec, data, descriptions).items()}


def _own_sizes(spec: Spec, data: Dataset, descriptions: Mapping[str, Description]) -> dict[str, Framing]:
    """An audit reads the images anew for an export of another size, unless `data.image_size` is set."""
    if not spec.is_audit or spec.data.image_size:
        return {}
    return {
        name: _framing(own) for name, own in descriptions.items() if own.preprocessing.shape != data.shape
    }


def _own_crops(
    spec: Spec, data: Dataset, descriptions: Mapping[str, Description]
) -> dict[str, tuple[float, str]]:
    """The crop fraction and interpolation of each model that has others than the data's."""
    found = {name: own_preprocessing(model) for name, model in spec.references.items()}
    framings = {name: (own.crop_fraction, own.interpolation) for name, own in found.items() if own}
    framings |= {name: (_framing(own).crop_fraction, "bilinear") for name, own in descriptions.items()}
    is_cropped, usual = data.crop_fraction < 1, (data.crop_fraction, "bilinear")
    return {name: framing for name, framing in framings.items() if is_cropped and framing != usual}


def reference_key(context: RunContext, manifest: Manifest, name: str) -> str:
    """Equal weights do not make equal models: the architecture, the code or the resize may differ."""
    model = context.spec.finished_models[name]
    origin = str(model.without_paths(None))
    origin = checksum(context.exported[name]) if model.file else manifest.code.get(origin, origin)
    framed = (context.spec, context.data, context.descriptions)
    shapes = {each: own.shape for each, own in _own_sizes(*framed).items()}
    framing = [own[name] for own in (_own_crops(*framed), shapes) if name in own]
    module = context.reference(name)
    others = context.task.identity_beyond_weights(module, model)
    return digest([weights_digest(module), origin, *framing, *others])


def model_warnings(spec: Spec, data: Dataset, descriptions: Mapping[str, Description]) -> Iterator[str]:
    """Where a given model gets other pixels than it may have been trained on, or than the others get."""
    for name in sorted(descriptions.keys() - read_seen_images(spec, descriptions).keys()):
        file = PurePath(split_options(private_file(str(spec.finished_models[name].path)))[0]).name
        yield (
            f"The private file of `{name}`, {file}, is not beside it. So it is unknown which images that "
            "model has seen, and any of them here would flatter it."
        )
    own_sizes = _own_sizes(spec, data, descriptions)
    for name, model in spec.references.items():
        if model.is_onnx and spec.final.attacks:
            yield f"`{name}` is not attacked: attacks need a gradient, which an ONNX file does not give."
        if name in own_sizes and (side := max(own_sizes[name].shape[1:])) != max(data.shape[1:]):
            yield (
                f"`{name}` gets the images at its own {side} px, and not at {max(data.shape[1:])} px. "
                "Noise and corruptions come after that resize. For one size, set `data.image_size`."
            )
    for model in spec.finished_models.values():
        yield from loading_notes(model)
    if spec.task_spec.models_preprocess:
        return
    for name, model in spec.finished_models.items():
        if _lacks_normalisation(spec, model):  # Only a run under the first defaults gets this far.
            given = "pixels from 0 to 1, unchanged" if model.function else "images normalised by this data's"
            yield f"`{name}` has no `mean` and `std`, so it gets {given}. Set them if that is wrong."
        own, description = own_preprocessing(model), descriptions.get(name)
        size = own.size if own else description.preprocessing.shape[1:] if description else data.shape[1:]
        if size != data.shape[1:] and name not in own_sizes:
            yield (
                f"`{name}` was trained at {size[0]} px, so it gets the data's {data.shape[1]} px images "
                "resized to that. For its published figures, make `data.image_size` the same."
            )


def starting_weight_digests(context: RunContext, manifest: Manifest) -> dict[str, str]:
    """For `Manifest.starting_weights`. Each key holds what trial ids hold of the model."""
    data = manifest.data.fingerprints["train"]
    return {
        digest([for_id(manifest.without_paths(model)), manifest.code.get(str(model)), data]): found
        for model, found in own_code.starting_weights(context).items()
    }


def check_new_models(context: RunContext, manifest: Manifest, earlier: Manifest | None) -> None:
    """Try how each given model is fed, unless an earlier run here has done so on the same data."""
    if context.spec.defaults == 1:
        return
    known: Collection[str] = ()
    if earlier and (earlier.defaults, earlier.data.fingerprints) == (
        manifest.defaults,
        manifest.data.fingerprints,
    ):
        known = earlier.references.values()
    for name, key in manifest.references.items():
        if key not in known:
            with torch.random.fork_rng(devices=[]):
                _check_inputs(context, name)


def _check_inputs(context: RunContext, name: str) -> None:
    """Only what neither a description nor a setting has told is in doubt."""
    spec, data, model = context.spec, context.data, context.spec.finished_models[name]
    is_published = model.pretrained and not model.weights
    if name in context.descriptions or (is_published and spec.data.source in spec.task_spec.built_in_data):
        return
    order = spec.data.classes is None or leading(spec, context.descriptions) is not None
    normalisation = not (model.mean or is_published)
    if order or normalisation:
        split = data.split(spec.used_splits[0])
        load = partial(context.reference, name)
        context.task.check_inputs(name, load, split, data, order=order, normalisation=normalisation)
