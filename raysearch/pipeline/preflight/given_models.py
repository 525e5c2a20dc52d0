"""The models that a run is given: what identifies them, and what to warn of."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import nn

from raysearch.data import Dataset
from raysearch.data.classes import plain
from raysearch.data.decode import Framing
from raysearch.data.given import Given
from raysearch.data.index import some
from raysearch.data.reader import Reader
from raysearch.data.split import StreamedSplit
from raysearch.errors import InputError
from raysearch.measure.context import RunContext, Views
from raysearch.models import weights_digest
from raysearch.models.reference import read_reference, scores_of
from raysearch.models.sources import source_of
from raysearch.models.weights import loading_notes, read_weights_file
from raysearch.pipeline.execution import own_code
from raysearch.pipeline.preflight.framings import choose_views, run_framing
from raysearch.pipeline.preflight.interfaces import (
    check_preprocessing,
    covering_classes,
    interface_lines,
    read_interfaces,
)
from raysearch.spec import ORIGINAL, Spec
from raysearch.spec.data import Data
from raysearch.spec.identity import digest
from raysearch.spec.recipe import Model
from raysearch.spec.trial import for_id
from raysearch.store.description import Description, leading, private_file, read_seen_images
from raysearch.store.folder import split_options
from raysearch.store.manifest import Manifest
from raysearch.store.records import checksum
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


def given_by(spec: Spec, descriptions: Mapping[str, Description], *, download: bool = True) -> Given:
    """The framing that the given models ask for, and the images that they have trained on."""
    interfaces = read_interfaces(spec, descriptions, download=download)
    given = Given.of(spec, _largest_export(spec, descriptions), read_seen_images(spec, descriptions))
    return replace(
        given, choose_framing=partial(run_framing, spec, interfaces, descriptions, download=download)
    )


def _largest_export(spec: Spec, descriptions: Mapping[str, Description]) -> Framing | None:
    """For a task whose images keep their proportions. In a search only the original counts."""
    exports = list(descriptions.values())
    if not spec.is_audit:
        original = leading(spec, descriptions)
        exports = [original] if original else []
    inputs = [export.preprocessing for export in exports]
    framings = [Framing(*saved.shape, bit_depth=saved.bit_depth) for saved in inputs]
    return max(framings, key=lambda framing: max(framing.shape), default=None)


def data_settings(spec: Spec, descriptions: Mapping[str, Description], data: Dataset) -> Data:
    """With a model's own classes where it has more than the images show, since it can answer any of them."""
    classes = covering_classes(spec, read_interfaces(spec, descriptions), data)
    if len(classes) > len(data.classes) or classes == data.classes:
        return spec.data.model_copy(update={"classes": classes})
    return spec.data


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


def with_given_models(context: RunContext) -> RunContext:
    """With their files, what they take and give, and the images as each gets them."""
    spec = context.spec
    data = context.data
    descriptions = context.descriptions
    if not spec.finished_models:
        return context
    interfaces = read_interfaces(spec, descriptions)
    settings = data_settings(spec, descriptions, data)
    given = replace(given_by(spec, descriptions), recorded=data.recorded)

    def read_at(framing: Framing, settings: Data = settings) -> Dataset:
        framed = replace(given, framing=framing, choose_framing=lambda _: framing)
        again = context.task.prepare(settings, audit=spec.is_audit, given=framed)
        if again.paths != data.paths or not np.array_equal(again.test.origin, data.test.origin):
            raise InputError(f"{spec.data.source} changed as the run began. Run the command again.")
        return again

    @cache
    def reader() -> Reader:
        """Only images that stream keep their files at hand."""
        assert data.framing
        test = data.test
        if test.resident:
            test = read_at(data.framing, settings.model_copy(update={"stream": True})).test
        assert isinstance(test, StreamedSplit)
        return test.reader

    for name, model in spec.references.items():
        if source_of(model).has_preprocessing and interfaces[name].input.fit and name not in descriptions:
            check_preprocessing(name, spec, data, reader)
    return replace(
        context,
        exported={name: read_reference(model) for name, model in spec.references.items() if model.file},
        views=choose_views(spec, data, interfaces, descriptions, read_at),
        interfaces=interfaces,
    )


def add_references(context: RunContext, manifest: Manifest) -> None:
    """Load each given model, and note what its scores are filed under and what every model takes."""
    interfaces = {}
    for name, interface in context.interfaces.items():
        module = context.reference(name)
        manifest.references[name] = _reference_key(context, manifest, name, module)
        interfaces[name] = replace(interface, output=replace(interface.output, scores=scores_of(module)))
    manifest.interfaces = interface_lines(context.spec, context.data, interfaces)


def _reference_key(context: RunContext, manifest: Manifest, name: str, module: nn.Module) -> str:
    """Equal weights do not make equal models: the architecture, the code or the pixels may differ."""
    model = context.spec.finished_models[name]
    if model.file:
        origin = checksum(context.exported[name])
    else:
        network = str(model.without_paths(None))
        origin = manifest.code.get(network, network)
    # Only what is unusual is listed, so that the keys of saved runs stay.
    unusual: list[Any] = []
    views = context.views.get(name)
    if views:
        unusual += [_view_key(views.clean), _view_key(views.damaged)]
    if context.interfaces[name].input.bgr:
        unusual.append("bgr")
    if scores_of(module) == "probabilities":
        unusual.append("probabilities")
    unusual += context.task.identity_beyond_weights(module, model)
    return digest([weights_digest(module), origin, *unusual])


def _view_key(view: Dataset | None) -> Any:
    """None stands for the run's own images."""
    if view is None:
        return None
    if view.framing:
        return view.framing.key
    return view.shape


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
    if spec.task_spec.models_preprocess:
        return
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


def starting_weight_digests(context: RunContext, manifest: Manifest) -> dict[str, str]:
    """For `Manifest.starting_weights`. Each key holds what trial ids hold of the model."""
    data = manifest.data.fingerprints["train"]
    digests = {}
    for model, weights in own_code.starting_weights(context).items():
        key = digest([for_id(manifest.without_paths(model)), manifest.code.get(str(model)), data])
        digests[key] = weights
    return digests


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
