"""The models that a run is given: what identifies them, and what to warn of."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from raysearch.data import Dataset
from raysearch.data.classes import plain
from raysearch.data.dataset import IMAGENET_CROP
from raysearch.data.decode import Framing
from raysearch.data.given import NOTHING_GIVEN, Given
from raysearch.data.index import some
from raysearch.errors import InputError
from raysearch.evaluation.context import RunContext
from raysearch.execution import own_code
from raysearch.models import weights_digest
from raysearch.models.detector import Detector
from raysearch.models.reference import own_preprocessing
from raysearch.models.weights import read_weights_file
from raysearch.pipeline.descriptions import leading
from raysearch.spec import ORIGINAL, Spec
from raysearch.spec.identity import digest
from raysearch.spec.recipe import Model
from raysearch.spec.trial import for_id
from raysearch.store.description import Description, unpack_identities
from raysearch.store.folder import Folder
from raysearch.store.manifest import Manifest
from raysearch.store.records import checksum


def check_weights_files(spec: Spec) -> None:
    """Before the data is read, which can take minutes."""
    for model in spec.finished_models.values():
        if model.weights:
            read_weights_file(model.weights)


def check_normalisation(spec: Spec) -> None:
    for name, model in spec.finished_models.items():
        if _lacks_normalisation(spec, model) and spec.defaults > 1:
            raise InputError(
                f"How `{name}` wants its pixels normalised is unknown. Give the `mean` and `std` that it was "
                "trained with, or --mean and --std: 0 and 1 if it takes pixels from 0 to 1."
            )


def _lacks_normalisation(spec: Spec, model: Model) -> bool:
    """A library has a custom, and so have detectors, which normalise for themselves."""
    has_custom = model.timm or model.torchvision or spec.task == "detection"
    return bool(model.weights and not model.mean and not has_custom)


def given_by(spec: Spec, descriptions: Mapping[str, Description]) -> Given:
    trained_on = {name: unpack_identities(own.training_images) for name, own in descriptions.items()}
    nothing, lead = NOTHING_GIVEN.trained_on, leading(spec, descriptions)
    return Given(
        _framing(lead) if lead else None,
        trained_on.get(ORIGINAL, nothing) if spec.has_original else nothing,
        np.concatenate([nothing, *trained_on.values()]),
    )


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


def own_framings(
    spec: Spec, data: Dataset, descriptions: Mapping[str, Description]
) -> dict[str, tuple[float, str]]:
    """For `RunContext.framings`."""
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
    framing = [context.framings[name]] if name in context.framings else []
    module = context.reference(name)
    # No state dict holds a detector's anchors, or the class that each of its labels stands for.
    boxes = [model.retinanet.smallest_anchor, module.classes.tolist()] if isinstance(module, Detector) else []
    return digest([weights_digest(module), origin, *framing, *boxes])


def model_warnings(spec: Spec, data: Dataset, descriptions: Mapping[str, Description]) -> Iterator[str]:
    """None for detectors, which normalise and resize for themselves."""
    for name, model in spec.finished_models.items() if spec.task == "classification" else ():
        if _lacks_normalisation(spec, model):  # Only a run under the first defaults gets this far.
            given = "pixels from 0 to 1, unchanged" if model.function else "images normalised by this data's"
            yield f"`{name}` has no `mean` and `std`, so it gets {given}. Set them if that is wrong."
        own, description = own_preprocessing(model), descriptions.get(name)
        size = own.size if own else description.preprocessing.shape[1:] if description else data.shape[1:]
        if size != data.shape[1:]:
            yield (
                f"`{name}` was trained at {size[0]} px, so it gets the data's {data.shape[1]} px images "
                "resized to that. For its published figures, make `data.image_size` the same."
            )


def starting_weights(context: RunContext, manifest: Manifest) -> dict[str, str]:
    """For `Manifest.starting_weights`. The key holds what trial ids hold of the model."""
    if (found := own_code.starting_weights(context)) is None:
        return {}
    model = for_id(context.spec.model.without_paths(manifest.files.get(ORIGINAL)))
    code = manifest.code.get(str(context.spec.model))
    return {digest([model, code, manifest.data.fingerprints["train"]]): found}


def check_starting_weights(spec: Spec, folder: Folder, earlier: Manifest, manifest: Manifest) -> None:
    has_changed = any(
        earlier.starting_weights.get(key, own) != own for key, own in manifest.starting_weights.items()
    )
    if has_changed and (folder.sizes("trials") or folder.sizes("starts")):
        raise InputError(
            f"{spec.model} now starts from other weights than the trials in {folder} did, so a file that it "
            "reads has changed. Put the earlier file back, or choose another --out. A file that is given as "
            "`weights` may change: its trials get ids of their own."
        )
