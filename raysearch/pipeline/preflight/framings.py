"""The size and the crop at which a run reads its images, and at which each given model gets them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

from raysearch.corruptions.generate import MIN_SIDE
from raysearch.data import Dataset
from raysearch.data.decode import Framing
from raysearch.data.framing import IMAGENET_CROP, ImageSizes
from raysearch.data.split import Split, StreamedSplit
from raysearch.measure.context import Views
from raysearch.models.sources import interface_of, source_of
from raysearch.spec import ORIGINAL, Spec
from raysearch.store.description import Description
from raysearch.store.interface import Fit, Interface, ModelInput

Interfaces = Mapping[str, Interface]
Descriptions = Mapping[str, Description]


def run_framing(
    spec: Spec,
    interfaces: Interfaces,
    descriptions: Descriptions,
    sizes: ImageSizes,
    *,
    download: bool = True,
) -> Framing:
    """The one at which images are trained on, damaged and attacked."""
    if spec.is_audit:
        return _audit_framing(spec, interfaces, descriptions, sizes)
    return _search_framing(spec, descriptions, sizes, download)


def _audit_framing(
    spec: Spec, interfaces: Interfaces, descriptions: Descriptions, sizes: ImageSizes
) -> Framing:
    """The largest that any of the models wants, unless the size is set."""
    exports = [_export_framing(description.interface.input, sizes) for description in descriptions.values()]
    if spec.data.image_size:
        return _at_set_size(spec, exports, sizes)
    others = [
        _damage_framing(spec, interface.input, sizes)
        for name, interface in interfaces.items()
        if name not in descriptions
    ]
    return max([*exports, *others], key=lambda framing: framing.height * framing.width)


def _search_framing(spec: Spec, descriptions: Descriptions, sizes: ImageSizes, download: bool) -> Framing:
    if spec.has_original and ORIGINAL in descriptions:
        original = _export_framing(descriptions[ORIGINAL].interface.input, sizes)
        if spec.data.image_size:
            return _at_set_size(spec, [original], sizes)
        return original
    model = spec.model
    usual = sizes.usual
    if not spec.conventions.crops_as_model or spec.task_spec.models_preprocess:
        return usual
    if not model.pretrained or (model.is_on_hub and not download):
        return usual
    taken = interface_of(model).input
    follows_model = source_of(model).frames_a_search or taken.size == usual.shape[1:]
    if not follows_model or sizes.are_whole(usual):
        return usual
    return replace(own_framing(taken, sizes), channels=usual.channels, height=usual.height, width=usual.width)


def _at_set_size(spec: Spec, exports: list[Framing], sizes: ImageSizes) -> Framing:
    """The first export's, if `data.image_size` is its size."""
    if not exports:
        return sizes.usual
    first = exports[0]
    if first.height == first.width == spec.data.image_size:
        return first
    return replace(sizes.usual, bit_depth=first.bit_depth)


def _damage_framing(spec: Spec, taken: ModelInput, sizes: ImageSizes) -> Framing:
    """Another tool's model gets its own, except that no image is enlarged just to be damaged."""
    if is_size_set(spec, sizes):
        return sizes.usual
    wanted = own_framing(taken, sizes)
    if min(wanted.height, wanted.width) <= max(sizes.median_side, sizes.usual.height):
        return wanted
    if sizes.are_whole(sizes.usual):
        return sizes.usual
    return _scaled(wanted, max(sizes.median_side, sizes.usual.shorter_side))


def is_size_set(spec: Spec, sizes: ImageSizes) -> bool:
    """By `data.image_size`, by a built-in data set, or by files of corrupted images."""
    corruptions = spec.final.corruptions
    return sizes.is_set or bool(corruptions and corruptions.source not in ("auto", "generated"))


def own_framing(taken: ModelInput, sizes: ImageSizes) -> Framing:
    """How a model wants these images. What it does not tell is as usual for them."""
    usual = sizes.usual
    if taken.size is None:
        return usual
    height, width = taken.size
    channels = min(taken.channels or usual.channels, usual.channels)
    if taken.fit is not None:
        return _stated_framing(taken, taken.fit, channels, height, width)
    if taken.size == sizes.common:
        return Framing(channels, height, width, crop_fraction=1.0)
    if taken.size == usual.shape[1:]:
        return Framing(channels, height, width, usual.crop_fraction)
    if sizes.are_whole(usual):
        keeps_proportions = height * usual.width == width * usual.height
        return Framing(channels, height, width, fit="crop" if keeps_proportions else "squash")
    if height == width:
        return Framing(channels, height, width, usual.crop_fraction)
    return Framing(channels, height, width, crop_fraction=1.0)


def _stated_framing(taken: ModelInput, fit: Fit, channels: int, height: int, width: int) -> Framing:
    """For a model whose own files say how it crops or squashes."""
    framing = Framing(
        channels,
        height,
        width,
        crop_fraction=taken.crop_fraction,
        interpolation=taken.interpolation,
        bit_depth=taken.bit_depth,
        fit=fit,
        crop_offset=taken.crop_offset,
    )
    # A description has only the rounded side, where its run's fingerprints have the share.
    customary = replace(framing, crop_fraction=IMAGENET_CROP)
    if taken.crop_fraction < 1 and customary.shorter_side == framing.shorter_side:
        return customary
    return framing


def _export_framing(taken: ModelInput, sizes: ImageSizes) -> Framing:
    """As its run had it, in colour too where these images are grey."""
    return replace(own_framing(taken, sizes), channels=taken.channels or 3)


def _scaled(framing: Framing, shorter_side: int) -> Framing:
    """The same part of each image, once its shorter side is resized to this."""
    scale = shorter_side / framing.shorter_side
    height = max(round(framing.height * scale), MIN_SIDE)
    width = max(round(framing.width * scale), MIN_SIDE)
    return replace(framing, height=height, width=width)


def choose_views(
    spec: Spec,
    data: Dataset,
    interfaces: Interfaces,
    descriptions: Descriptions,
    read_at: Callable[[Framing], Dataset],
) -> dict[str, Views]:
    """For each given model that does not get the run's own images. Those framed alike share one `Dataset`."""

    @cache
    def view(framing: Framing | None) -> Dataset | None:
        if framing is None or framing == data.framing:
            return None
        if data.framing is None or data.test.resident:
            return read_at(framing)
        return _reframed(data, framing)

    views = {}
    for name, interface in interfaces.items():
        clean, damaged = _framings_of(spec, data, interface.input, is_export=name in descriptions)
        found = Views(view(clean), view(damaged))
        if found.clean or found.damaged:
            views[name] = found
    return views


def _framings_of(
    spec: Spec, data: Dataset, taken: ModelInput, *, is_export: bool
) -> tuple[Framing | None, Framing | None]:
    """For a model's clean images and for its damaged ones. None stands for the run's own."""
    shared = data.framing
    sizes = data.image_sizes
    if shared is None or sizes is None:  # Each image keeps its proportions, so only a size can differ.
        return _audited_size(spec, data, taken), None
    if taken.size is None and not spec.is_audit:
        return None, None

    wanted = _export_framing(taken, sizes) if is_export else own_framing(taken, sizes)
    wanted = replace(wanted, bit_depth=shared.bit_depth)
    is_set = is_size_set(spec, sizes)
    if is_export and spec.is_audit:  # Only the user's own setting overrules an audited export.
        is_set = bool(spec.data.image_size)
    if is_set and sizes.are_whole(shared):
        return None, None
    damaged = wanted
    if wanted.shape[1:] != shared.shape[1:]:
        damaged = _scaled(wanted, shared.shorter_side)
    clean = damaged if is_set else wanted
    return clean, damaged


def _audited_size(spec: Spec, data: Dataset, taken: ModelInput) -> Framing | None:
    """An audited model's own size, unless the images have it already or `data.image_size` is set."""
    if not spec.is_audit or spec.data.image_size or taken.size is None:
        return None
    if max(taken.size) == max(data.shape[1:]):
        return None
    return Framing(3, *taken.size, bit_depth=taken.bit_depth)


def _reframed(data: Dataset, framing: Framing) -> Dataset:
    """Images that stream need not be read again."""

    def reframe(split: Split) -> Split:
        assert isinstance(split, StreamedSplit)
        same_depth = replace(framing, bit_depth=split.reader.framing.bit_depth)
        return replace(split, reader=replace(split.reader, framing=same_depth))

    return replace(
        data,
        shape=framing.shape,
        crop_fraction=framing.crop_fraction,
        framing=framing,
        train=reframe(data.train),
        validation=reframe(data.validation),
        test=reframe(data.test),
        shifted={
            name: replace(shifted, images=reframe(shifted.images)) for name, shifted in data.shifted.items()
        },
    )
