"""What each of a run's models takes and gives: read, checked against its own code, and put in a line."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import torch

from raysearch.data import Dataset
from raysearch.data.classes import matched
from raysearch.data.decode import Framing, as_seen, open_image
from raysearch.data.reader import Reader
from raysearch.errors import InputError
from raysearch.models.build import network_shape, training_interface
from raysearch.models.hub import former_weights
from raysearch.models.image_processor import as_levels
from raysearch.models.reference import read_reference
from raysearch.models.sources import interface_of, source_of
from raysearch.pipeline.preflight.framings import is_size_set, own_framing
from raysearch.spec import ORIGINAL, Spec
from raysearch.spec.configuration import describe_model
from raysearch.spec.recipe import Model
from raysearch.store.description import Description
from raysearch.store.interface import Interface, ModelInput, ModelOutput

CHECKED_IMAGES = 4
RESAMPLING_LEVELS = 3
"""The mean difference, in grey levels, that two libraries' filters may leave."""
NOT_READ = "on the Hub; the run, or `plan --estimate`, reads what it takes"


def read_interfaces(
    spec: Spec, descriptions: Mapping[str, Description], *, download: bool = True
) -> dict[str, Interface]:
    """Of each of the `finished_models`. Without `download`, those on the Hub tell nothing."""
    interfaces = {}
    for name, model in spec.finished_models.items():
        if name in descriptions:
            interface = descriptions[name].interface
        elif spec.task_spec.models_preprocess or (model.is_on_hub and not download):
            interface = Interface().with_settings(model)
        elif name == ORIGINAL and spec.has_original:  # It is trained further, on the data's own images.
            saved = former_weights(model) if spec.conventions.has_former_models else {}
            interface = interface_of(model, saved)
            interface = replace(interface, input=interface.input.colours())
        else:
            interface = interface_of(model, content=read_reference(model) if model.file else None)
        interfaces[name] = interface
    return interfaces


def covering_classes(spec: Spec, interfaces: Mapping[str, Interface], data: Dataset) -> tuple[str, ...]:
    """The classes of the first audited model that has a name for each of the data's. Otherwise empty."""
    if isinstance(spec.data.classes, tuple):
        return ()
    audited = [interface for name, interface in interfaces.items() if name in spec.audited_models]
    for interface in audited:
        names = interface.output.classes
        if names == data.classes:
            return names
        matched_outputs = set(matched(data.classes, names).values())
        if len(matched_outputs) == len(data.classes):
            return names
    return ()


def check_preprocessing(name: str, spec: Spec, data: Dataset, open_reader: Callable[[], Reader]) -> None:
    """Refuse a model whose own preprocessing makes other pixels of these images than raysearch does."""
    if data.image_sizes is None or is_size_set(spec, data.image_sizes):
        return
    model = spec.references[name]
    reader = open_reader()
    taken = source_of(model).interface(model).input
    framing = replace(own_framing(taken, data.image_sizes), channels=3, bit_depth=data.bit_depth)
    stride = math.ceil(len(reader.rows) / CHECKED_IMAGES)
    for position in range(0, len(reader.rows), stride):
        content = reader.content(position)
        wanted = source_of(model).preprocess(model, as_seen(open_image(content), "RGB", data.bit_depth))
        given = torch.tensor(framing.render(content))
        difference = _difference(wanted, given, taken)
        if difference:
            raise InputError(
                f"raysearch cannot match the image processor of `{name}`. For "
                f"{reader.images.name(int(reader.rows[position]))}, {difference}. To test it with "
                "raysearch's own resize all the same, set data.image_size."
            )


def _difference(wanted: torch.Tensor, given: torch.Tensor, taken: ModelInput) -> str | None:
    """In words, how a processor's C×H×W output differs from raysearch's grey levels, if it does."""
    if given.shape[1:] != wanted.shape[1:]:
        return f"it gives {_sides(wanted)} pixels, and raysearch {_sides(given)}"
    levels = float((as_levels(wanted, taken) - given).abs().mean())
    if levels > RESAMPLING_LEVELS:
        return f"its pixels differ from raysearch's by {levels:.0f} grey levels on average"
    return None


def _sides(pixels: torch.Tensor) -> str:
    return f"{pixels.shape[1]}×{pixels.shape[2]}"


def interface_lines(
    spec: Spec, data: Dataset, interfaces: Mapping[str, Interface], *, download: bool = True
) -> dict[str, str]:
    """For `plan` and the report: the models that are trained, and then those that are given."""
    if data.framing is None or data.image_sizes is None:  # The task's models frame images for themselves.
        return {}
    lines = {}
    for model in spec.trained_models:
        name = describe_model(model, size=True)
        if model.is_on_hub and not download:
            lines[name] = NOT_READ
        else:
            lines[name] = str(_as_trained(model, data))
    for name, interface in interfaces.items():
        if spec.finished_models[name].is_on_hub and not download:
            lines[name] = NOT_READ
            continue
        taken = interface.input
        if taken.fit is None:
            framing = own_framing(taken, data.image_sizes) if name in spec.audited_models else data.framing
            taken = _framed(taken, framing, taken.size or framing.shape[1:])
        lines[name] = str(replace(interface, input=taken))
    return lines


def _as_trained(model: Model, data: Dataset) -> Interface:
    assert data.framing
    saved = former_weights(model) if data.has_former_models else {}
    interface = training_interface(model, saved)
    taken = _framed(interface.input, data.framing, network_shape(model, data.shape, saved)[1:])
    if taken.normalisation is None:
        taken = replace(taken, mean=data.mean, std=data.std)
    origins = ("the data", *interface.origins)
    return Interface(taken, ModelOutput(interface.output.scores, data.classes), origins)


def _framed(taken: ModelInput, framing: Framing, size: tuple[int, int]) -> ModelInput:
    return replace(
        taken,
        size=size,
        channels=taken.channels or framing.channels,
        fit=framing.fit,
        crop_fraction=framing.crop_fraction,
        interpolation=framing.interpolation,
    )
