"""What an export says of its model, in FILE.json or inside the file, and the settings that follow."""

import codecs
import contextlib
import io
import zipfile
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationError, model_validator

from raysearch.errors import InputError
from raysearch.spec import Spec
from raysearch.spec.final import Corruptions
from raysearch.spec.recipe import Model, RetinaNet
from raysearch.store.interface import CropOffset, Fit, Interface, ModelInput, ModelOutput
from raysearch.store.model_files import DESCRIPTION, PRIVATE, beside
from raysearch.store.seals import checksum
from raysearch.store.splits import Packed, SeenImages
from raysearch.store.user_files import read_file, read_if_there

INSIDE = "raysearch.json"
MAX_BYTES = 2**28
"""One of format 3 lists its training images in 11 bytes each, so this is room for 25 million."""
ROUNDING = 0.005
"""How far a `mean` or `std` that was typed may lie from the description's."""


class SavedInput(BaseModel):
    """A `ModelInput`, under the names that a description has for it."""

    shape: tuple[int, int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resize: int | None = Field(default=None, gt=0)
    fit: Fit = "crop"
    crop_offset: CropOffset = "nearest"
    interpolation: Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"] = "bilinear"
    channels: Literal["grey", "RGB", "BGR"] = "RGB"
    input_size: tuple[int, int] | None = None
    """What a bare network is given, after a resize from `shape`."""
    bit_depth: int | None = Field(default=None, ge=8, le=16)

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.shape[0] not in (1, 3) or not 0 < min(self.shape) <= max(self.shape) <= 2048:
            raise ValueError("shape should be 1 or 3 channels, and up to 2,048 px a side")
        if {len(self.mean), len(self.std)} - {1, 3} or not all(self.std):
            raise ValueError("mean and std should be one or three numbers, and std above 0")
        return self


class Description(BaseModel):
    """The parts that raysearch reads back."""

    classes: tuple[str, ...]
    preprocessing: SavedInput
    trial_id: str | None = None
    sha256: str | None = None
    """Of the file that it lies beside."""
    training_images: Packed | None = None
    """Only format 3 wrote them here, where anyone who has the model can read them."""
    network: dict[str, Any] = Field(default_factory=dict)
    retinanet: RetinaNet | None = None

    @property
    def interface(self) -> Interface:
        saved = self.preprocessing
        side = min(saved.shape[1:])
        taken = ModelInput(
            size=saved.shape[1:],
            channels=saved.shape[0],
            fit=saved.fit,
            crop_fraction=side / (saved.resize or side),
            crop_offset=saved.crop_offset,
            interpolation=saved.interpolation,
            bit_depth=saved.bit_depth,
            bgr=saved.channels == "BGR",
            mean=saved.mean,
            std=saved.std,
        )
        return Interface(taken, ModelOutput("logits", self.classes), ("its description",))


class ComparisonSettings(BaseModel):
    """What a comparison takes from a run, so that it tests models as that run did."""

    data: dict[str, Any]
    corruptions: Corruptions | None
    attacks: list[dict[str, Any]]
    accuracy: str
    sigmas: list[float]


class PrivateFile(BaseModel):
    """FILE.private.json, which tells who the model was trained on, and so is no part of the model."""

    sha256: str
    """Of the file that it lies beside."""
    images: SeenImages
    comparison: ComparisonSettings | None = None
    """For an int8 file: how its export compared it with the float model."""


def description_file(path: str) -> str:
    return beside(path, DESCRIPTION)


def private_file(path: str) -> str:
    return beside(path, PRIVATE)


def read_seen_images(spec: Spec, descriptions: Mapping[str, Description]) -> dict[str, SeenImages]:
    """Of those described models whose images are known."""
    found = {}
    for name, description in descriptions.items():
        if private := read_private_file(str(spec.finished_models[name].path)):
            found[name] = private.images
        elif description.training_images is not None:
            found[name] = SeenImages(trained=description.training_images)
    return found


def read_private_file(path: str) -> PrivateFile | None:
    """None if there is none, or if it is left over from another model of the same name."""
    content = read_if_there(private_file(path))
    if content is None:
        return None
    try:
        private = PrivateFile.model_validate_json(content)
    except ValidationError:
        raise InputError(f"{private_file(path)} is damaged. Export the model again.") from None
    return private if private.sha256 == checksum(read_file(path)) else None


def read_descriptions(spec: Spec) -> dict[str, Description]:
    """Of those `finished_models` that have one."""
    if not spec.conventions.reads_descriptions:
        return {}
    found = {name: read_description(model) for name, model in spec.finished_models.items()}
    return {name: description for name, description in found.items() if description}


def read_description(model: Model) -> Description | None:
    """None if raysearch did not export the model's file."""
    if model.path is None:
        return None
    where = model.path
    content = None
    if model.is_onnx:
        content = _inside_onnx(read_if_there(where) or b"")
    elif model.file:
        content = _inside(read_if_there(where) or b"")
    if content is None and (model.weights or model.is_onnx):
        where = description_file(model.path)
        content = read_if_there(where)
    if content is None or not _is_description(content):
        return None

    description = _parse(content, where)
    if description.sha256 and description.sha256 != checksum(read_file(model.path)):
        raise InputError(
            f"{where} describes other weights than {model.path} now holds. Export the model again, or "
            "remove the description."
        )
    return description


def _is_description(content: bytes) -> bool:
    """Another tool's notes may have the same name."""
    return b'"preprocessing"' in content and b'"normalization"' in content


def _parse(content: bytes, where: str) -> Description:
    try:
        return Description.model_validate_json(content.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        problem = error.errors()[0]
        cause = " ".join(map(str, [*problem["loc"], problem["msg"]]))
    except ValueError as error:
        cause = str(error)
    raise InputError(f"The description in {where} is damaged ({cause}). Export the model again.")


def _inside(archive: bytes) -> bytes | None:
    with contextlib.suppress(Exception), zipfile.ZipFile(io.BytesIO(archive)) as source:  # Loading says why.
        (name,) = (name for name in source.namelist() if name.endswith(f"/{INSIDE}"))
        with source.open(name) as file:
            return file.read(MAX_BYTES)
    return None


def _inside_onnx(content: bytes) -> bytes | None:
    with contextlib.suppress(Exception):  # Loading says why.
        import onnx

        properties = onnx.load_model_from_string(content).metadata_props
        return next(str(entry.value).encode() for entry in properties if entry.key == INSIDE)
    return None


def with_descriptions(spec: Spec) -> Spec:
    """With the settings that they give written out, so that ids and the saved spec hold them."""
    descriptions = read_descriptions(spec)
    models = spec.finished_models
    spec = spec.with_models({name: _described(models[name], descriptions[name]) for name in descriptions})
    description = leading(spec, descriptions)
    if description is None or spec.data.classes is not None:
        return spec
    data = spec.data.model_copy(update={"classes": description.classes})
    return spec.model_copy(update={"data": data})


def leading_descriptions(spec: Spec, descriptions: Mapping[str, Description]) -> list[Description]:
    """Those of `Spec.leading_models`, which the data is fitted to."""
    return [descriptions[name] for name in spec.leading_models if name in descriptions]


def leading(spec: Spec, descriptions: Mapping[str, Description]) -> Description | None:
    """The first of those: the original's or, in an audit, that of the first export."""
    return next(iter(leading_descriptions(spec, descriptions)), None)


def _described(model: Model, description: Description) -> Model:
    """With what the user left out. Raises `InputError` for what the description contradicts."""
    saved = description.preprocessing
    if description.retinanet and model.timm and model.retinanet == RetinaNet():
        model = model.model_copy(update={"retinanet": description.retinanet})
    if saved.input_size and model.weights and not model.input_size:
        model = model.model_copy(update={"input_size": min(saved.input_size)})
    if saved.channels == "BGR" and model.bgr is None:
        model = model.model_copy(update={"bgr": True})
    if model.bgr is not None and model.bgr != (saved.channels == "BGR"):
        raise InputError(
            f"The description of {model.path} says that it takes {saved.channels}. Remove `bgr`."
        )
    if model.mean and model.std:
        pairs = ((model.mean, saved.mean), (model.std, saved.std))
        if not all(np.allclose(given, described, rtol=0, atol=ROUNDING) for given, described in pairs):
            raise InputError(
                f"The description of {model.path} gives it the mean {_rounded(saved.mean)} and the std "
                f"{_rounded(saved.std)}. Remove your own `mean` and `std`, which differ."
            )
        return model
    normalises_itself = model.file or any(description.network.get("image_mean") or ())
    if normalises_itself and not any(saved.mean) and set(saved.std) == {1}:
        return model
    return model.model_copy(update={"mean": saved.mean, "std": saved.std})


def _rounded(values: tuple[float, ...]) -> str:
    return ",".join(f"{value:.3g}" for value in values)
