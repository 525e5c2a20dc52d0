"""The models that a run is given: what identifies them, and what to warn of."""

from collections.abc import Iterator

from raysearch.data import Dataset
from raysearch.errors import InputError
from raysearch.evaluation.context import RunContext
from raysearch.execution import own_code
from raysearch.models import weights_digest
from raysearch.models.detector import Detector
from raysearch.models.reference import own_preprocessing
from raysearch.models.weights import read_weights_file
from raysearch.spec import ORIGINAL, Spec
from raysearch.spec.identity import digest
from raysearch.store.folder import Folder
from raysearch.store.manifest import Manifest
from raysearch.store.records import checksum


def check_weights_files(spec: Spec) -> None:
    """Before the data is read, which can take minutes."""
    for model in spec.finished_models.values():
        if model.weights:
            read_weights_file(model.weights)


def own_framings(spec: Spec, data: Dataset) -> dict[str, tuple[float, str]]:
    """For `RunContext.framings`."""
    found = {name: own_preprocessing(model) for name, model in spec.references.items()}
    framings = {name: (own.crop_fraction, own.interpolation) for name, own in found.items() if own}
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


def model_warnings(spec: Spec, data: Dataset) -> Iterator[str]:
    """None for detectors, which by custom normalise for themselves."""
    for name, model in spec.finished_models.items() if spec.task == "classification" else ():
        if model.weights and not model.mean and not (model.timm or model.torchvision):
            given = "pixels from 0 to 1, unchanged" if model.function else "images normalised by this data's"
            yield f"`{name}` has no `mean` and `std`, so it gets {given}. Set them if that is wrong."
        if name != ORIGINAL and (own := own_preprocessing(model)) and own.size != data.shape[1:]:
            yield (
                f"`{name}` was trained at {own.size[0]} px, so it gets the data's {data.shape[1]} px images "
                "resized to that. For its published figures, make `data.image_size` the same."
            )


def starting_weights(context: RunContext, manifest: Manifest) -> dict[str, str]:
    """For `Manifest.starting_weights`. The key holds what trial ids hold of the model."""
    if (found := own_code.starting_weights(context)) is None:
        return {}
    model = context.spec.model.without_paths(manifest.files.get(ORIGINAL)).model_dump(exclude_defaults=True)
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
