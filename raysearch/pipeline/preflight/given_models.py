"""What the models that a run is given ask of its data, and the images as each of them gets them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np

from raysearch.data import Dataset
from raysearch.data.decode import Framing
from raysearch.data.given import Given
from raysearch.data.reader import Reader
from raysearch.data.split import StreamedSplit
from raysearch.errors import InputError
from raysearch.measure.context import RunContext
from raysearch.models.reference import read_reference
from raysearch.models.sources import source_of
from raysearch.pipeline.preflight.framings import choose_views, run_framing
from raysearch.pipeline.preflight.interfaces import (
    check_preprocessing,
    covering_classes,
    read_interfaces,
)
from raysearch.spec import Spec
from raysearch.spec.data import Data
from raysearch.store.description import Description, leading_descriptions, read_seen_images


def given_by(spec: Spec, descriptions: Mapping[str, Description], *, download: bool = True) -> Given:
    """The framing that the given models ask for, and the images that they have trained on."""
    interfaces = read_interfaces(spec, descriptions, download=download)
    given = Given.of(spec, _largest_export(spec, descriptions), read_seen_images(spec, descriptions))
    choose_framing = partial(run_framing, spec, interfaces, descriptions, download=download)
    return replace(given, choose_framing=choose_framing)


def _largest_export(spec: Spec, descriptions: Mapping[str, Description]) -> Framing | None:
    """For a task whose images keep their proportions. In a search only the original counts."""
    inputs = [export.preprocessing for export in leading_descriptions(spec, descriptions)]
    framings = [Framing(*saved.shape, bit_depth=saved.bit_depth) for saved in inputs]
    return max(framings, key=lambda framing: max(framing.shape), default=None)


def data_settings(spec: Spec, descriptions: Mapping[str, Description], data: Dataset) -> Data:
    """With a model's own classes where it has more than the images show, since it can answer any of them."""
    classes = covering_classes(spec, read_interfaces(spec, descriptions), data)
    if len(classes) > len(data.classes) or classes == data.classes:
        return spec.data.model_copy(update={"classes": classes})
    return spec.data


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
