"""What an export says of its model, in FILE.json or inside the file, and the settings that follow."""

import base64
import contextlib
import io
import zipfile
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError, model_validator

from raysearch.errors import InputError
from raysearch.spec import ORIGINAL, Spec
from raysearch.spec.recipe import Model, RetinaNet
from raysearch.store.folder import read_file, read_if_there, split_options
from raysearch.store.records import checksum

INSIDE = "raysearch.json"
MAX_BYTES = 2**28
"""A description lists its training images in 11 bytes each, so this is room for 25 million."""
ROUNDING = 0.005
"""How far a `mean` or `std` that was typed may lie from the description's."""


class Preprocessing(BaseModel):
    shape: tuple[int, int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resize: int | None = Field(default=None, gt=0)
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
    preprocessing: Preprocessing
    sha256: str | None = None
    """Of the file that it lies beside."""
    training_images: str | None = Field(default=None, pattern="^[A-Za-z0-9+/=]*$")
    """Their identities, packed."""
    network: dict[str, Any] = Field(default_factory=dict)
    retinanet: RetinaNet | None = None


def description_file(path: str) -> str:
    return ".json".join(split_options(path))


def read_descriptions(spec: Spec) -> dict[str, Description]:
    """Of those `finished_models` that have one. A run under the first defaults began without them."""
    found = {
        name: read_description(model) for name, model in spec.finished_models.items() if spec.defaults > 1
    }
    return {name: description for name, description in found.items() if description}


def read_description(model: Model) -> Description | None:
    """None if raysearch did not export the model's file."""
    if model.path is None:
        return None
    where, content = model.path, None
    if model.file:
        content = (_inside_onnx if model.is_onnx else _inside)(read_if_there(where) or b"")
    if content is None and (model.weights or model.is_onnx):
        content = read_if_there(where := description_file(model.path))
    # Another tool's notes may have the same name.
    if content is None or not all(
        f'"{key}"'.encode() in content for key in ("preprocessing", "normalization")
    ):
        return None
    try:
        description = Description.model_validate_json(content.removeprefix(b"\xef\xbb\xbf"))
        unpack_identities(description.training_images)
    except ValueError as error:
        problem = error.errors()[0] if isinstance(error, ValidationError) else {"loc": (), "msg": str(error)}
        cause = " ".join(map(str, [*problem["loc"], problem["msg"]]))
        raise InputError(
            f"The description in {where} is damaged ({cause}). Export the model again."
        ) from None
    if description.sha256 and description.sha256 != checksum(read_file(model.path)):
        raise InputError(
            f"{where} describes other weights than {model.path} now holds. Export the model again, or "
            "remove the description."
        )
    return description


def pack_identities(identities: NDArray[np.uint64]) -> str:
    return base64.b64encode(identities.astype(">u8").tobytes()).decode()


def unpack_identities(packed: str | None) -> NDArray[np.uint64]:
    return np.frombuffer(base64.b64decode(packed or ""), ">u8").astype(np.uint64)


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
        return next(str(each.value).encode() for each in properties if each.key == INSIDE)
    return None


def with_descriptions(spec: Spec) -> Spec:
    """With the settings that they give written out, so that ids and the saved spec hold them."""
    descriptions = read_descriptions(spec)
    spec = spec.with_models({name: _described(spec, name, own) for name, own in descriptions.items()})
    if (lead := leading(spec, descriptions)) and spec.data.classes is None:
        return spec.model_copy(update={"data": spec.data.model_copy(update={"classes": lead.classes})})
    return spec


def leading(spec: Spec, descriptions: Mapping[str, Description]) -> Description | None:
    """The one that the data is fitted to: the original's or, in an audit, the first."""
    if spec.is_audit:
        return next(iter(descriptions.values()), None)
    return descriptions.get(ORIGINAL) if spec.has_original else None


def _described(spec: Spec, name: str, description: Description) -> Model:
    model, own = spec.finished_models[name], description.preprocessing
    if description.retinanet and model.timm and model.retinanet == RetinaNet():
        model = model.model_copy(update={"retinanet": description.retinanet})
    if own.input_size and model.weights and not model.input_size:
        model = model.model_copy(update={"input_size": min(own.input_size)})
    if model.mean and model.std:
        pairs = ((model.mean, own.mean), (model.std, own.std))
        if not all(np.allclose(given, described, rtol=0, atol=ROUNDING) for given, described in pairs):
            raise InputError(
                f"The description of {model.path} gives it the mean {_rounded(own.mean)} and the std "
                f"{_rounded(own.std)}. Remove your own `mean` and `std`, which differ."
            )
        return model
    normalises_itself = model.file or any(description.network.get("image_mean") or ())
    if normalises_itself and not any(own.mean) and set(own.std) == {1}:
        return model
    return model.model_copy(update={"mean": own.mean, "std": own.std})


def _rounded(values: tuple[float, ...]) -> str:
    return ",".join(f"{value:.3g}" for value in values)
